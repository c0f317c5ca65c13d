"""A crash at every event boundary, a scribe that restarts, and a log that cannot be written."""

import asyncio
import multiprocessing
from collections import Counter

import pytest
from missionlog.events.log import Log
from missionlog.events.requests import Find
from missionlog.events.rows import decode
from missionlog.events.store import Store
from ordering import EVENTS, MISSION, RESULTS, acts, agents, crash
from rig import contents, rig

# The first two events are one append. The default tier has every fifth boundary.
BOUNDARIES = [
    pytest.param(boundary, marks=pytest.mark.fuzz if boundary % 5 else ())
    for boundary in range(2, EVENTS)
]


async def test_the_boundaries_below_are_all_there_are(tmp_path):
    async with rig(tmp_path, **agents(tmp_path)) as live:
        body = await live.run(MISSION)
        assert contents(body) == RESULTS
        assert len(await live.events(body["missionId"])) == EVENTS


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("boundary", BOUNDARIES)
async def test_crash(tmp_path, boundary, late):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(
        [
            "missionlog.actors.conductor",
            "missionlog.actors.scribe",
            "missionlog.gateway.app",
            "pytest",
        ]
    )
    child = processes.Process(target=crash, args=(tmp_path, boundary, late))
    child.start()
    child.join()
    assert child.exitcode == 9
    log = Log(tmp_path / ".missionlog")
    _, [(summary, _)] = log.find(Find())
    events = list(map(decode, log.read(summary.id)))
    log.close()
    assert len(events) == boundary
    finished = [event.result.inline for event in events if event.type == "CallCompleted"]
    before = acts(tmp_path)

    async with rig(tmp_path, **agents(tmp_path)) as live:
        body = await live.rest(summary.id)
        if body["status"] == "waiting":
            assert acts(tmp_path)["pay"] == before["pay"]
            body = await (live.settle("result", "pay") if before["pay"] else live.settle("retry"))
        kinds = Counter(event["type"] for event in await live.events(summary.id))

    assert (body["status"], contents(body)) == ("completed", RESULTS)
    after = acts(tmp_path)
    assert after["pay"] == 1
    assert [after[name] for name in finished] == [before[name] for name in finished]
    assert kinds["StepAssigned"] == kinds["StepCompleted"] == 9


@pytest.mark.fuzz
async def test_a_scribe_that_restarts_again_and_again_loses_and_repeats_nothing(
    tmp_path, monkeypatch
):
    # On a loaded machine the missions outlast this timeout, which may expire during a restart.
    monkeypatch.setattr("missionlog.actors.link.PATIENCE", 180)
    async with rig(tmp_path, **agents(tmp_path)) as live:
        missions = asyncio.gather(*(live.run(MISSION) for _ in range(30)))
        restarts = 0
        while not missions.done():
            await asyncio.wait([missions], timeout=0.03)
            live.restart_scribe()
            restarts += 1
        assert restarts > 2
        assert [contents(body) for body in await missions] == [RESULTS] * 30
        assert (await live.client.missions())["total"] == 30
    assert set(acts(tmp_path).values()) == {30}


async def test_work_stops_while_the_log_cannot_be_written(tmp_path, monkeypatch):
    write, refused = Store.write, asyncio.Semaphore(0)

    def full(store, rows, *more):
        if any(row.type == "CallStarted" for row in rows):
            refused.release()
            raise OSError("No space left on device")
        write(store, rows, *more)

    async with rig(tmp_path, **agents(tmp_path)) as live:
        with monkeypatch.context() as patch:
            patch.setattr(Store, "write", full)
            running = asyncio.create_task(live.run(MISSION))
            for _ in range(3):
                await refused.acquire()
            assert not acts(tmp_path)
            assert "No space left" in str(live.actors["agent/plan/0"].link.trouble)
        assert contents(await running) == RESULTS
    assert set(acts(tmp_path).values()) == {1}
