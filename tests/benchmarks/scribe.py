"""The scribe's ceiling: it has a process to itself, and its senders have sealed their events."""

import asyncio
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import uvloop
from missionlog.actors import channel, settings
from missionlog.actors.link import Link
from missionlog.actors.scribe import Scribe
from missionlog.actors.shells import calm_collector
from missionlog.events.model import (
    CallCompleted,
    CallStarted,
    MissionCancelled,
    MissionRegistered,
)
from missionlog.events.writer import Writer
from workloads import text

MISSIONS, CALLS, AT_ONCE = 4_000, 20, 256


def serve(own):
    calm_collector()
    uvloop.run(channel.listen(own, Scribe(own, lambda order: None, resume=True).accept))


def sealed(own):
    """For each mission, its appends: it is registered, makes its calls, and ends."""
    masker = own.masker()
    for _ in range(MISSIONS):
        appends = []
        writer = Writer(os.urandom(12).hex(), appends.append, masker)
        writer.append(MissionRegistered(title="", text=writer.pack(""), workflow=writer.pack({})))
        for number in range(CALLS):
            about = {"path": "step#1", "agent": "agent", "key": f"{number:016x}", "ordinal": 1}
            terms = {"name": "call", "label": "call", "effect": "write"}
            writer.append(CallStarted(**about, **terms, request=writer.pack([number])))
            writer.append(CallCompleted(**about, result=writer.pack(text(400))))
        writer.append(MissionCancelled())
        yield appends


async def send(own, missions):
    async def one_by_one(link):
        while missions:
            for append in missions.pop():
                await link.submit(append)

    async with Link("sender", channel.dial_home(own.home)).running() as link:
        await link.submit(missions.pop()[0])
        events, began = sum(map(len, missions)), time.perf_counter()
        await asyncio.gather(*(one_by_one(link) for _ in range(AT_ONCE)))
        return events / (time.perf_counter() - began)


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "missionlog.yaml").touch()
        own = settings.load(Path(folder, "missionlog.yaml"))
        own.home.create()
        (own.home.path / "run").write_text(folder)
        missions = list(sealed(own))
        calm_collector()
        scribe = multiprocessing.get_context("spawn").Process(target=serve, args=[own])
        scribe.start()
        try:
            print(f"{uvloop.run(send(own, missions)):,.0f} events/s, each on disk before the next")
        finally:
            scribe.kill()
            scribe.join()


if __name__ == "__main__":
    main()
