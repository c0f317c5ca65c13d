"""What the commands for replay, fork, diff and audit do."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from ..actors import parsing
from ..actors.replay.process import account, replay
from ..events import Json, bundles
from ..events.errors import InputError, TooLargeError
from ..gateway import AsyncClient
from ..gateway.downloads import new_file
from ..gateway.tracing import variables
from . import access, live, terminal
from .base import EXIT, Base, mission_id
from .terminal import coloured, out, say, table


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > bundles.LIMIT:
            raise TooLargeError(f"{path} is over the limit of 1 GiB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _is_file(given: str) -> bool:
    return Path(given).is_file() or not given.isalnum()


def _figures(one: Json | None) -> str:
    if not one:
        return ""
    spent = f"{one['tokens']:,} tokens, ${one['usd']:.4f}"
    return f"{one['status']}, {spent}, {terminal.took(one['seconds'])}"


class Audit(Base):
    def replay(self, given: str) -> None:
        if _is_file(given):
            report = asyncio.run(replay(bundles.read(_read(Path(given))), self._settings))
        else:
            report = self._look(given, AsyncClient.replay)
        self._print(report, lambda: say(account(report)))
        raise SystemExit(0 if report["identical"] else 1)

    def fork(self, prefix: str, result: str | None, **changes: Any) -> None:
        if (changes["call"] is None) != (result is None):
            raise InputError("--call and --result go together.")
        if result is not None:
            changes["result"] = parsing.parse(os.fsencode(result), "--result", False)
        parent = access.read(self._settings, lambda client: mission_id(client, prefix))

        async def act(client: AsyncClient) -> Json:
            begun = await client.fork(parent, **changes)
            return begun | await live.follow(client, begun["missionId"], self._json)

        body = access.write(self._settings, act)
        self._print(body, lambda: terminal.results(body))
        raise SystemExit(EXIT.get(body["status"], 1))

    def diff(self, first: str, second: str) -> None:
        async def look(client: AsyncClient, mission: str) -> Json:
            return await client.diff(mission, await mission_id(client, second))

        def show() -> None:
            rows = [
                (s["path"], "same" if s["same"] else "differs", _figures(s["a"]), _figures(s["b"]))
                for s in body["steps"]
            ]
            out.print(
                table(
                    ("Step", "", "A", "B"),
                    [*rows, ("All", "", _figures(body["a"]), _figures(body["b"]))],
                )
            )
            if found := body["divergence"]:
                call = f", call {found['call']}" if found["call"] else ""
                location = f"step {found['path']}{call}" if found["path"] else "the mission"
                say(f"\nFirst divergence: {location}: {found['change']}\n{found['diff']}")
            for part in (body, *body["steps"]):
                path, output = part.get("path"), part.get("output_diff")
                outputs = [{"change": "output", "diff": output}] if output else []
                for one in (*part["differences"], *outputs):
                    if (path, one["change"]) != (found["path"], found["change"]):
                        title = one["change"][0].upper() + one["change"][1:]
                        say(f"\n{title} of {path or 'the mission'}\n{one['diff']}")

        body = self._look(first, look)
        self._print(body, show)
        raise SystemExit(0 if body["identical"] else 1)

    def state(self, prefix: str, at: int | None) -> None:
        def show() -> None:
            say(f"After event {body['seq']}, at {terminal.when(body['time'])}: {body['status']}")
            rows = [
                row
                for step in body["steps"]
                for row in [
                    (step["step"] + " (ask)" * step["asked"], "", coloured(step["status"])),
                    *(
                        ("", call["label"].lstrip("="), coloured(call["status"]))
                        for call in step["calls"]
                    ),
                ]
            ]
            out.print(table(("Step", "Call", "Status"), rows))

        body = self._look(prefix, lambda client, mission: client.state(mission, at))
        self._print(body, show)

    def _wrote(self, file: Path, what: str, **more: Any) -> None:
        self._print({"file": str(file), **more}, lambda: say(f"Wrote {what} to {file}."))

    def export(self, prefix: str, file: Path) -> None:
        self._look(prefix, lambda client, mission: client.export(mission, file))
        self._wrote(file, "the bundle")

    def trace(self, prefix: str) -> None:
        """This process sends them, so its variables hold and the server needs none."""
        if not (target := variables.target()):
            raise InputError(
                "Export is off. Set OTEL_EXPORTER_OTLP_ENDPOINT, as to http://localhost:4318."
            )
        from ..gateway.tracing.sender import Sender
        from ..gateway.tracing.spans import name_service, parse, spans_in, trace_id

        async def fetch(client: AsyncClient, mission: str) -> tuple[str, bytes]:
            with tempfile.TemporaryDirectory() as folder:
                await client.trace(mission, file := Path(folder, "spans"), target.content)
                return mission, file.read_bytes()

        mission, data = self._look(prefix, fetch)
        name_service(request := parse(data))
        count, trace = len(spans_in(request)), trace_id(mission).hex()
        rejected = asyncio.run(Sender(target).send(request))
        body = {"missionId": mission, "traceId": trace, "spans": count, "rejected": rejected}
        more = f" It rejected {rejected:,}." * bool(rejected)
        self._print(body, lambda: say(f"Sent {count:,} spans of trace {trace} to {target}.{more}"))
        raise SystemExit(1 if rejected else 0)

    def adopt(self, file: Path) -> None:
        data = _read(file)
        body = access.read(self._settings, lambda client: client.import_bundle(data))
        done = "is imported" if body["imported"] else "is here already"
        self._print(body, lambda: say(f"Mission {body['missionId']} {done}."))

    def _verdict(self, body: Json) -> None:
        flaw = body["flaw"]
        good = (
            f"Intact: {body['missions']:,} missions, {body['events']:,} events. Key: {body['key']}"
        )
        self._print(body, lambda: say(str(bundles.Flaw(**flaw)) if flaw else good))
        raise SystemExit(1 if flaw else 0)

    def verify(self, given: str | None, seal: Path | None, key: str | None) -> None:
        kept = seal and _read(seal).decode("utf-8-sig", "replace")
        if given and _is_file(given):
            if seal:
                raise InputError(
                    "A bundle carries its own seal. Give --key to say whose it must be."
                )
            return self._verdict(bundles.verify(_read(Path(given)), key))
        if given:
            return self._verdict(
                self._look(given, lambda client, one: client.verify(one, kept, key))
            )
        self._verdict(access.read(self._settings, lambda client: client.verify(None, kept, key)))

    def seal(self, file: Path) -> None:
        body = access.read(self._settings, lambda client: client.seal())
        if body["intact"]:
            with new_file(file) as opened:
                opened.write(body.pop("seal").encode())
        self._verdict(body)

    def sql(self, query: str, file: Path | None, as_csv: bool, timeout: float) -> None:
        if file:
            access.read(self._settings, lambda client: client.sql_to(query, file, timeout))
            return self._wrote(file, "the answer")
        if as_csv:
            with tempfile.TemporaryDirectory() as folder:
                draft = Path(folder, "answer.csv")
                access.read(self._settings, lambda client: client.sql_to(query, draft, timeout))
                text = draft.read_bytes().decode("utf-8-sig")
            return print(terminal.harmless(text) if sys.stdout.isatty() else text, end="")
        body = access.read(self._settings, lambda client: client.sql(query, timeout))
        rows = (
            ["" if cell is None else str(cell)[:200] for cell in row]
            for row in body["rows"][:1_000]
        )
        self._print(body, lambda: out.print(table(map(terminal.harmless, body["columns"]), rows)))
        if len(body["rows"]) > 1_000 and not self._json:
            terminal.note(f"1,000 of {len(body['rows']):,} rows. --out writes them all.")

    def erase(self, prefix: str | None, before: str | None) -> None:
        if (prefix is None) == (before is None):
            raise InputError("Give a mission's ID, or --before DATE.")
        if prefix is None:
            body = access.read(self._settings, lambda client: client.erase_before(str(before)))
        else:
            body = self._look(prefix, AsyncClient.erase)
        kept = f" These keep some of the content: {', '.join(body['shared_with'])}" * bool(
            body["shared_with"]
        )
        self._print(body, lambda: say(f"Erased {len(body['erased']):,} missions.{kept}"))

    def backup(self, file: Path) -> None:
        access.read(self._settings, lambda client: client.backup(file))
        self._wrote(file, "the log, its secrets and its keys")

    def restore(self, file: Path) -> None:
        from ..events.audit import backups

        (home := self._settings.home).create()
        cancelled = backups.restore(file, home.path)
        more = f" These were in flight, and are cancelled: {', '.join(cancelled)}" * bool(cancelled)
        self._print({"cancelled": cancelled}, lambda: say(f"Restored to {home.path}.{more}"))

    def accept_loss(self) -> None:
        from ..events.audit.accepting import accept_loss

        if (home := self._settings.home).owned():
            raise InputError(f"A server runs on {home.path}. Stop it before you accept a loss.")
        home.create()
        losses, cancelled = accept_loss(home.path)
        lines = [f"Accepted: {loss}" for loss in losses] or [f"{home.path} has lost nothing."]
        if cancelled:
            lines.append(f"These had not ended, and are cancelled: {', '.join(cancelled)}")
        body = {"losses": [loss._asdict() for loss in losses], "cancelled": cancelled}
        self._print(body, lambda: say("\n".join(lines)))
