"""Follows a mission in the terminal until it ends or needs a person."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from datetime import datetime
from typing import Any

from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from ..events import Json
from ..gateway import ApiError, AsyncClient
from . import keyboard, terminal

_ENDS = {"StepCompleted": "completed", "StepFailed": "failed", "StepCancelled": "cancelled"}


async def _show(client: AsyncClient, mission: str, bar: Progress) -> None:
    running: dict[str, tuple[TaskID, str, datetime]] = {}
    console = terminal.err
    with bar:
        async for event in client.follow(mission):
            kind, path, time = event["type"], event["path"], datetime.fromisoformat(event["time"])
            if kind == "StepAssigned":
                name = event["step"] + (f" (visit {event['visit']})" if event["visit"] > 1 else "")
                name += f" asks {event['agent']}" if "/" in path else ""
                running[path] = bar.add_task(name, total=None), name, time
                if not console.is_terminal:
                    _line("running", name)
            elif kind in _ENDS:
                task, name, began = running.pop(path)
                bar.remove_task(task)
                _line(_ENDS[kind], f"{name}  {terminal.took((time - began).total_seconds())}")
            elif kind == "ActionChosen":
                _line("calling", f"{running[path][1]}: {event['tool']}")
            elif kind == "StepRetried":
                _line("retrying", f"{running[path][1]}: {event['failure']['message']}")


def _line(status: str, text: str) -> None:
    padding = " " * (10 - len(status))
    line = Text.assemble(terminal.coloured(status), padding, terminal.harmless(text))
    terminal.err.print(line, soft_wrap=True)


async def _rest(client: AsyncClient, mission: str) -> Json:
    failures = 0
    while True:
        try:
            if (body := await client.results(mission, wait=3_600))["status"] != "running":
                return body
            failures = 0
        except ApiError as error:  # the mission outlasts a restart, so this does too
            if error.status not in (0, 500, 503) or (failures := failures + 1) > 60:
                raise
            await asyncio.sleep(1)


async def attend(
    client: AsyncClient, mission: str, pause: Callable[[], AbstractAsyncContextManager[object]]
) -> Json:
    """The mission's results, once it ends or needs more than the person at this terminal gives."""
    while (body := await _rest(client, mission))["status"] == "waiting" and keyboard.present():
        waiting = (await client.approvals(mission))["approvals"]
        if asked := [one for one in waiting if one["reason"] == "approval"]:
            async with pause():
                if not await keyboard.decide(client, asked[0]):
                    break
        elif waiting:
            break
    return body


@asynccontextmanager
async def background(showing: Coroutine[Any, Any, None]) -> AsyncGenerator[asyncio.Task[None]]:
    task = asyncio.create_task(showing)
    try:
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError, ApiError):
            await task


async def launch(client: AsyncClient, mission: Json, quiet: bool) -> Json:
    return await follow(client, (await client.launch(mission))["missionId"], quiet)


async def follow(client: AsyncClient, mission: str, quiet: bool) -> Json:
    """Returns the mission's results."""
    if quiet:
        return await _rest(client, mission)
    terminal.note(f"Mission {mission}", "bold")
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = terminal.err
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)

    @asynccontextmanager
    async def pause() -> AsyncGenerator[None]:
        await asyncio.sleep(0.1)  # for the lines that lead up to the question
        bar.stop()
        yield
        bar.start()

    async with background(_show(client, mission, bar)) as showing:
        body = await attend(client, mission, pause)
        await asyncio.wait([showing], timeout=0.3 if body["status"] == "waiting" else 2)
    return body
