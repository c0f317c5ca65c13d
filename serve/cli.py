"""The `missionlog` command: its arguments. Each command's work is imported when it is used."""

import atexit
import gc
import signal
import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import typer
from typer import Argument, Option

from ..events.errors import InputError, MissionlogError
from . import audit_cli, cloud_cli
from .options import AsJson, Config, MissionId

app = typer.Typer(
    description="Run teams of agents as durable missions.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ApprovalId = Annotated[
    str, Argument(metavar="ID", description="An approval's id, or a unique start.")
]
Port = Annotated[int, Option(ge=0, le=65_535, description="0 takes any free port.")]


@app.callback()
def options(context: typer.Context, config: Config = None, json: AsJson = False) -> None:
    # Both options work before the command's name as well as after it.
    given = {"config": config, "json": json}
    context.default_map = {context.invoked_subcommand or "": {k: v for k, v in given.items() if v}}


def _commands(config: Path | None, json: bool):
    from .commands import Commands

    return Commands(config, json)


def _foreground(config: Path | None, json: bool):
    from .foreground import Foreground

    return Foreground(config, json)


def _talk(config: Path | None, json: bool):
    from .talk import Talk

    return Talk(config, json)


@app.command()
def demo(
    folder: Annotated[
        Path | None, Argument(description="Python code to review.", show_default="httpx")
    ] = None,
    exit: Annotated[bool, Option("--exit", description="Stop when the mission has ended.")] = False,
    port: Annotated[int | None, Option(ge=0, le=65_535, show_default="8000 if free")] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Start everything, review real code, and show some traffic. It needs no key."""
    _foreground(config, json).demo(folder, exit, port)


@app.command()
def up(
    host: str = "127.0.0.1",
    port: Port = 8000,
    no_auth: Annotated[
        bool, Option("--no-auth", description="Ask for no token. Loopback only.")
    ] = False,
    address: Annotated[
        str | None, Option(metavar="RAY", description="Join this Ray cluster: HOST:PORT, or auto.")
    ] = None,
    replicas: Annotated[
        int | None,
        Option(ge=1, le=64, description="Conductors and gateways.", show_default="hosts, up to 3"),
    ] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Serve in the foreground, and resume the missions that were interrupted."""
    _foreground(config, json).up(host, port, not no_auth, address, replicas)


@app.command()
def run(
    mission: Annotated[
        str, Argument(metavar="FILE|TEXT", description="A mission file, or text for --agent.")
    ],
    agent: Annotated[str | None, Option(description="Give the text to this one agent.")] = None,
    file: Annotated[list[Path] | None, Option(description="Attach a file or a folder.")] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Run a mission with live progress, and print its results."""
    _commands(config, json).run(mission, agent, file or [])


@app.command()
def ls(
    status: Annotated[str | None, Option(description="Only missions with this status.")] = None,
    limit: int = 20,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """List missions, newest first."""
    _commands(config, json).ls(status, limit)


@app.command()
def show(mission: MissionId, config: Config = None, json: AsJson = False) -> None:
    """Show a mission's steps and results."""
    _commands(config, json).show(mission)


@app.command()
def report(mission: MissionId, config: Config = None, json: AsJson = False) -> None:
    """Print a mission's Markdown report."""
    _commands(config, json).report(mission)


@app.command()
def files(
    mission: MissionId,
    out: Annotated[
        Path | None, Option(description="Write them to this folder, as STEP/NAME.")
    ] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """List or download the files that a mission's steps saved."""
    _commands(config, json).files(mission, out)


@app.command(context_settings={"allow_interspersed_args": False})
def record(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...")],
    replay: Annotated[
        str | None, Option(metavar="ID", description="Answer from its traffic.")
    ] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Run any program, and keep its HTTP traffic as a mission."""
    _commands(config, json).record(command, replay)


@app.command()
def traffic(
    mission: MissionId,
    sequence: Annotated[bool, Option("--sequence", description="Each message, in order.")] = False,
    har: Annotated[Path | None, Option(description="Write a HAR file.")] = None,
    flows: Annotated[Path | None, Option(description="Write a file for mitmweb -r.")] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """List or export a mission's HTTP exchanges."""
    _commands(config, json).traffic(mission, sequence, har, flows)


@app.command()
def cancel(mission: MissionId, config: Config = None, json: AsJson = False) -> None:
    """End a mission and its running steps."""
    _commands(config, json).cancel(mission)


@app.command()
def status(config: Config = None, json: AsJson = False) -> None:
    """Show the server, its agents, and how many missions are in flight."""
    _commands(config, json).status()


@app.command()
def approvals(config: Config = None, json: AsJson = False) -> None:
    """List what waits for a person."""
    _talk(config, json).approvals()


@app.command()
def approve(
    approval: ApprovalId,
    scope: Annotated[
        Literal["call", "mission", "session"],
        Option("--for", description="Allow the tool for this long."),
    ] = "call",
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Let a tool's call go ahead."""
    _talk(config, json).approve(approval, scope)


@app.command()
def deny(
    approval: ApprovalId,
    reason: Annotated[str, Option(description="What to tell the model.")] = "",
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Refuse a tool's call."""
    _talk(config, json).deny(approval, reason)


@app.command()
def settle(
    ids: Annotated[
        list[str],
        Argument(
            metavar="ID...", description="Entries of `approvals`, or a mission for all of its."
        ),
    ],
    retry: Annotated[
        bool, Option("--retry", description="Send the call: it has not happened.")
    ] = False,
    result: Annotated[
        str | None, Option(metavar="JSON", description="It happened, with this result.")
    ] = None,
    recorded: Annotated[
        bool, Option("--recorded", description="For a divergence: use the recorded call's result.")
    ] = False,
    fail: Annotated[bool, Option("--fail", description="Make the call raise an error.")] = False,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Resolve writes in doubt, and calls that diverged from their step's history."""
    if retry + recorded + fail + (result is not None) != 1:
        raise InputError("Give exactly one of --retry, --result JSON, --recorded and --fail.")
    decision = "retry" if retry else "fail" if fail else "recorded" if recorded else "result"
    _talk(config, json).settle(ids, decision, result)


@app.command()
def tools(
    servers: Annotated[
        list[str] | None, Argument(description="Names or URLs.", show_default="all in the settings")
    ] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """List the tools of MCP servers."""
    _talk(config, json).tools(servers or [])


@app.command()
def call(
    tool: Annotated[str, Argument(description="As server.tool, or a name that one server has.")],
    arguments: Annotated[str, Argument(metavar="JSON")] = "{}",
    yes: Annotated[bool, Option("--yes", description="Approve it, if it needs that.")] = False,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Call one tool, as a mission."""
    _talk(config, json).call(tool, arguments, yes)


@app.command()
def mcp(config: Config = None) -> None:
    """Serve missions and the toolbox to an MCP host, over stdio."""
    from .bridge import bridge

    bridge(config)


@app.command()
def host(
    server: Annotated[str, Argument(description="Its name in the settings, or its builtin.")],
    config: Config = None,
) -> None:
    """Run one built-in tool server alone, over stdio, for another MCP host."""
    from .alone import host

    host(server, config)


@app.command()
def index(config: Config = None, json: AsJson = False) -> None:
    """Bring the indexes of DocSearch up to date now, and not at the next search."""
    from .alone import Indexing

    Indexing(config, json).run()


@app.command()
def secret(
    handle: Annotated[str, Argument(description="Such as secret-0123456789abcdef.")],
    out: Annotated[Path | None, Option(description="Write it to this new, private file.")] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Fetch a secret, such as a VM's private key, from the private store."""
    _talk(config, json).secret(handle, out)


@app.command()
def chat(
    message: Annotated[str | None, Argument(description="Take this one turn, and exit.")] = None,
    session: Annotated[str | None, Option(metavar="ID", description="Go on with it.")] = None,
    agent: Annotated[str | None, Option(show_default="chat")] = None,
    connection: Annotated[str | None, Option(description="A cloud connection to use.")] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Talk to an agent. Each line that you type is a turn."""
    _talk(config, json).chat(message, session, agent=agent, connection=connection)


app.add_typer(audit_cli.app)
app.add_typer(cloud_cli.app, name="cloud")


def main() -> None:
    # A command is mostly imports, which leave little garbage: seek it seldom, and not at the end.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Half of the time that httpx takes to import goes to its own command line, which is optional.
    sys.modules.setdefault("httpx._main", cast(Any, None))
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="backslashreplace")
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if stop != signal.SIGHUP or signal.getsignal(stop) is not signal.SIG_IGN:  # as by nohup
            signal.signal(stop, signal.default_int_handler)
    try:
        app(prog_name="missionlog")
    except MissionlogError as error:
        from . import terminal

        terminal.note(f"Error: {error}", "red")
        if "--json" in sys.argv:
            terminal.as_json({"error": str(error)})
        refused = getattr(error, "status", 0) in (400, 401, 403, 404, 413, 422)
        sys.exit(2 if refused or isinstance(error, InputError) else 1)
