"""Prints a turn of a chat as it happens: the answer on standard output, the rest beside it."""

import asyncio
import json
import sys
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from ..events import Json
from ..gateway import AsyncClient
from . import live, terminal


def _brief(text: str) -> str:
    line = " ".join(text[:2_000].split())
    return line if len(line) <= 200 else f"{line[:200]}…"


class _Transcript:
    def __init__(self) -> None:
        self._reply, self.said = "", ""  # of the latest reply, if its line is still open

    def end_line(self) -> None:
        if self.said:
            print(flush=True)
        self._reply = self.said = ""

    def show(self, message: Json) -> None:
        kind = message["type"]
        # In a pipe a thought would pass for the answer, so there the answer comes whole.
        if kind == "token" and "/" not in message["path"] and sys.stdout.isatty():
            if message["reply"] != self._reply:
                self.end_line()
            self._reply, self.said = message["reply"], self.said + message["text"]
            print(terminal.harmless(message["text"]), end="", flush=True)
        elif kind == "action":
            self.end_line()
            given = message["arguments"]
            shown = f" {_brief(json.dumps(given, ensure_ascii=False))}"
            if message["tool"] == "run_python" and shown.startswith(' {"code": "'):
                shown = f"\n{given['code']}"
            terminal.note(f"→ {message['tool']}{shown}", "cyan")
        elif kind == "observation":
            terminal.note(f"← {_brief(message['text'])}", "red" if message["failed"] else "dim")


async def follow(client: AsyncClient, mission: str) -> Json:
    transcript = _Transcript()

    async def show() -> None:
        async for message in client.progress(mission):
            transcript.show(message)

    @asynccontextmanager
    async def pause() -> AsyncGenerator[None]:
        await asyncio.sleep(0.1)  # for the lines that lead up to the question
        transcript.end_line()
        yield

    async with live.background(show()) as showing:
        body = await live.attend(client, mission, pause)
        await asyncio.wait([showing], timeout=0.3 if body["status"] == "waiting" else 2)
    answer = body["results"]["answer"]["content"] if body["status"] == "completed" else ""
    said = transcript.said
    transcript.end_line()
    if answer and answer != said:
        terminal.say(answer.removeprefix(said).lstrip("\n"))
    terminal.troubles(body)
    return body
