"""The arguments of the commands for replay, fork, diff and audit."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from .options import AsJson, Config, MissionId

app = typer.Typer()

Subject = Argument(metavar="ID|BUNDLE", description="A mission's id, or a bundle's file.")


def _audit(config: Path | None, json: bool):
    from .audit import Audit

    return Audit(config, json)


@app.command()
def replay(given: Annotated[str, Subject], config: Config = None, json: AsJson = False) -> None:
    """Run your agents' code against a recording. Nothing is contacted or paid for."""
    _audit(config, json).replay(given)


@app.command()
def fork(
    parent: MissionId,
    at: Annotated[str | None, Option(metavar="STEP", show_default="the failed step")] = None,
    mission: Annotated[str | None, Option(description="Another text for the mission.")] = None,
    instructions: Annotated[str | None, Option(description="Others for that step.")] = None,
    agent: Annotated[str | None, Option(description="Another for that step.")] = None,
    model: Annotated[str | None, Option(description="Another of the settings' models.")] = None,
    call: Annotated[str | None, Option(description="A call, as `state` lists it.")] = None,
    result: Annotated[str | None, Option(metavar="JSON", description="That call's result.")] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Run a mission again from one step, with changes. What came before is reused."""
    changes = {"mission": mission, "instructions": instructions, "agent": agent, "model": model}
    _audit(config, json).fork(parent, result, at=at, call=call, **changes)


@app.command()
def diff(a: MissionId, b: MissionId, config: Config = None, json: AsJson = False) -> None:
    """Compare two missions, step by step and call by call."""
    _audit(config, json).diff(a, b)


@app.command()
def state(
    mission: MissionId,
    at: Annotated[int | None, Option(metavar="SEQ", ge=1, show_default="the last event")] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Show a mission's steps and calls as they stood after an event."""
    _audit(config, json).state(mission, at)


@app.command()
def export(mission: MissionId, file: Path, config: Config = None, json: AsJson = False) -> None:
    """Write a mission to a bundle: one file, with its secrets masked."""
    _audit(config, json).export(mission, file)


@app.command()
def trace(mission: MissionId, config: Config = None, json: AsJson = False) -> None:
    """Send a mission's spans to the OpenTelemetry receiver at OTEL_EXPORTER_OTLP_ENDPOINT."""
    _audit(config, json).trace(mission)


@app.command("import")
def adopt(file: Path, config: Config = None, json: AsJson = False) -> None:
    """Add a bundle's mission to the log."""
    _audit(config, json).adopt(file)


@app.command()
def verify(
    given: Annotated[str | None, Subject] = None,
    seal: Annotated[Path | None, Option(description="A seal that you kept elsewhere.")] = None,
    key: Annotated[str | None, Option(description="The public key that must have signed.")] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Check the chains, content and signatures of the log, a mission or a bundle."""
    _audit(config, json).verify(given, seal, key)


@app.command()
def seal(file: Path, config: Config = None, json: AsJson = False) -> None:
    """Check the log, and write its signed heads to a file to keep elsewhere."""
    _audit(config, json).seal(file)


@app.command()
def sql(
    query: str,
    out: Annotated[Path | None, Option(description="A .csv, .parquet or .json file.")] = None,
    csv: Annotated[bool, Option("--csv", description="Print CSV.")] = False,
    timeout: Annotated[float, Option(description="Seconds.")] = 60,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Query the views events, missions, steps, calls, exchanges and approvals."""
    _audit(config, json).sql(query, out, csv and not json, timeout)


@app.command()
def erase(
    mission: Annotated[str | None, Argument(metavar="ID")] = None,
    before: Annotated[
        str | None, Option(metavar="DATE", description="All that ended before.")
    ] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Remove an ended mission's content and secrets from the disk, for good."""
    _audit(config, json).erase(mission, before)


@app.command()
def backup(file: Path, config: Config = None, json: AsJson = False) -> None:
    """Write the log, with its secrets and keys, to one file."""
    _audit(config, json).backup(file)


@app.command()
def restore(file: Path, config: Config = None, json: AsJson = False) -> None:
    """Fill an empty state folder from a backup."""
    _audit(config, json).restore(file)


@app.command()
def accept_loss(config: Config = None, json: AsJson = False) -> None:
    """Use a state directory that has lost a file or events. Unfinished missions are cancelled."""
    _audit(config, json).accept_loss()
