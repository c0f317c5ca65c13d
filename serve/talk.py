"""What the commands for chat, tools and approvals do."""

import json
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Literal, cast

from ..actors import parsing
from ..actors.tools.results import text_of
from ..events import Json
from ..events.errors import InputError
from ..events.model import Decision, Scope
from ..gateway import ApiError, AsyncClient
from ..gateway.downloads import new_file
from . import access, keyboard, live, terminal, transcript
from .base import EXIT, Base, approval_id, find_held_ids, session_id
from .terminal import out, say, table


def _lines() -> Iterator[str]:
    """Turns, until the input ends."""
    if sys.stdin.isatty():
        import readline  # noqa: F401  # pyright: ignore[reportUnusedImport]  # it lets lines be edited
    with suppress(EOFError):
        while (line := input("> " * (sys.stdin.isatty() and sys.stdout.isatty()))) != "/exit":
            if line.strip():
                yield line


class Talk(Base):
    def approvals(self) -> None:
        body = access.read(self._settings, lambda client: client.approvals())
        if self._json:
            return terminal.as_json(body)
        for one in body["approvals"]:
            since = terminal.when(one["since"])
            say(f"{one['id']}  {one['reason']} since {since}")
            say(f"  {terminal.approval(one)}")
        if not body["approvals"]:
            say("Nothing waits.")

    def _decide(
        self, prefix: str, done: str, act: Callable[[AsyncClient, str], Awaitable[Json]]
    ) -> None:
        approval = access.read(self._settings, lambda client: approval_id(client, prefix))
        body = access.write(self._settings, lambda client: act(client, approval))
        self._print(
            body, lambda: say(f"{done}. To see the outcome: missionlog show {approval[:8]}")
        )

    def approve(self, prefix: str, scope: Scope) -> None:
        self._decide(prefix, "Approved", lambda client, one: client.approve(one, scope))

    def deny(self, prefix: str, reason: str) -> None:
        self._decide(prefix, "Denied", lambda client, one: client.deny(one, reason))

    def settle(
        self, prefixes: list[str], decision: Decision | Literal["recorded"], result: str | None
    ) -> None:
        value = None if result is None else parsing.parse(os.fsencode(result), "--result", False)
        ids = access.read(self._settings, lambda client: find_held_ids(client, prefixes))

        async def settle_each(client: AsyncClient) -> list[Json]:
            settled: list[Json] = []
            for held_id in ids:
                try:
                    settled.append(await client.settle(held_id, decision, value))
                except ApiError as error:
                    if len(ids) == 1:
                        raise
                    terminal.note(f"{held_id} is not settled: {error}", "red")
            return settled

        settled = access.write(self._settings, settle_each)
        count = "" if len(ids) == 1 else f" {len(settled)} of {len(ids)}"
        self._print(
            settled[0] if len(ids) == 1 else {"settled": settled},
            lambda: say(f"Settled{count}. To see the outcome: missionlog show {ids[0][:8]}"),
        )
        raise SystemExit(int(len(settled) < len(ids)))

    def tools(self, servers: list[str]) -> None:
        body = access.write(self._settings, lambda client: client.tools(*servers))
        rows = [
            (
                tool["name"],
                tool["effect"] + ", asks" * tool["needs_approval"],
                tool["description"].strip().partition("\n")[0][:200],
            )
            for tool in body["tools"]
        ]
        grid = table(("Tool", "Effect", "Description"), rows)
        self._print(body, lambda: out.print(grid if rows else "No tools."))
        for server in body["servers"]:
            for warning in server.get("warnings", ()):
                terminal.note(f"{server['name']}: {warning}", "yellow")
        for error in (down := [one["error"] for one in body["servers"] if "error" in one]):
            terminal.note(error, "red")
        raise SystemExit(1 if down else 0)

    def call(self, tool: str, given: str, approve: bool) -> None:
        arguments = parsing.parse(os.fsencode(given), "The arguments", False)
        if not isinstance(arguments, dict):
            raise InputError("""The arguments are a JSON object, such as '{"a": 1}'.""")
        key = os.urandom(16).hex()

        async def act(client: AsyncClient) -> Json:
            body = await client.call(tool, cast(Json, arguments), approve, key)
            if body["status"] == "waiting" and not self._json and keyboard.present():
                await live.attend(client, body["missionId"], nullcontext)
                body = await client.call(tool, cast(Json, arguments), approve, key)
            return body

        body = access.write(self._settings, act)
        if self._json:
            terminal.as_json(body)
        elif body["status"] == "completed":
            say(text_of(body["result"]))
        else:
            doubts = [one for one in body["approvals"] if one["reason"] == "in-doubt"]
            terminal.troubles(body | {"in_doubt": len(doubts)})
        raise SystemExit(EXIT.get(body["status"], 1))

    def secret(self, handle: str, file: Path | None) -> None:
        body = access.read(self._settings, lambda client: client.secret(handle))
        if not file:
            return self._print(body, lambda: print(body["value"]))
        with new_file(file) as new:
            new.write(body["value"].removesuffix("\n").encode() + b"\n")  # ssh needs the line's end
        self._print({"file": str(file)}, lambda: say(f"Wrote {file}"))

    def chat(self, message: str | None, session: str | None, **more: str | None) -> None:
        if session:
            prefix = session
            session = access.read(self._settings, lambda client: session_id(client, prefix))

        async def turn(client: AsyncClient, text: str) -> Json:
            nonlocal session
            body = await client.chat(text, session, wait=3_600 if self._json else 0, **more)
            session = body["session_id"]
            if not self._json:
                return await transcript.follow(client, body["missionId"])
            print(json.dumps(body, ensure_ascii=False), flush=True)
            return body

        def check() -> None:
            if more["agent"] or not session:
                self._settings.check(more["agent"] or "chat")

        status = "completed"
        with access.writable(self._settings, check) as url:
            try:
                if message is None and sys.stdin.isatty():
                    terminal.note("Type a message. Ctrl-D or /exit ends the chat.", "dim")
                for text in _lines() if message is None else [message]:
                    body = access.over_http(self._settings, url, lambda c: turn(c, text))  # noqa: B023
                    if (status := body["status"]) == "waiting":
                        break
            finally:
                if session and not self._json:
                    terminal.note(f"To go on: missionlog chat --session {session[:8]}", "dim")
        raise SystemExit(EXIT.get(status, 1))
