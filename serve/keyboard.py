"""Reads what the person at the terminal types, while the command goes on following a mission."""

import asyncio
import os
import sys
import termios
from contextlib import suppress

from ..events import Json
from ..gateway import ApiError, AsyncClient
from . import terminal

_SCOPES = {"y": "call", "yes": "call", "m": "mission", "s": "session"}


def present() -> bool:
    """A job in the background has a terminal too, and would be stopped for reading it."""
    with suppress(OSError):
        return sys.stderr.isatty() and os.tcgetpgrp(0) == os.getpgrp()
    return False


async def _line(prompt: str) -> str | None:
    """None at the end of input. Unlike `input`, it can be cancelled."""
    terminal.err.print(prompt, end="", style="bold")
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(0)
    typed = os.read(0, 65_536)
    return typed.decode(errors="replace").strip() if typed else None


async def _answered(client: AsyncClient, approval: Json) -> None:
    seq = int(approval["id"].partition("-")[2])
    async for event in client.follow(approval["missionId"], seq):
        if event["type"] == "ApprovalDecided" and event["cause"] == seq:
            return


async def decide(client: AsyncClient, approval: Json) -> bool:
    """Ask about one approval. False if the person leaves it for later."""
    mission = approval["missionId"]
    in_chat = "session" in (await client.events(mission, limit=1))["events"][0]
    choices = "y: yes, n [REASON]: no, m: allow for this mission" + ", s: session" * in_chat
    terminal.note(f"\n{terminal.approval(approval)}", "yellow")
    termios.tcflush(0, termios.TCIFLUSH)  # what was typed before is no answer to this
    elsewhere = asyncio.create_task(_answered(client, approval))
    try:
        while True:
            typing = asyncio.create_task(_line(f"Approve? ({choices}) "))
            await asyncio.wait([typing, elsewhere], return_when=asyncio.FIRST_COMPLETED)
            if typing.cancel():
                terminal.note("It was answered elsewhere.")
                return True
            if (typed := typing.result()) is None:
                terminal.note("")
                return False
            word, _, reason = typed.partition(" ")
            scope = None if reason else _SCOPES.get(word.lower())
            if word.lower().rstrip(",.:") in ("n", "no"):
                await client.deny(approval["id"], reason[:2_000])
                return True
            if scope and (in_chat or scope != "session"):
                await client.approve(approval["id"], scope)  # pyright: ignore[reportArgumentType]
                return True
    except ApiError as error:
        if error.status != 409:
            raise
        return True
    finally:
        elsewhere.cancel()
