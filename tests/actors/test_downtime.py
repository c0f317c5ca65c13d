"""Restarts and pauses of the log service, as timeouts and waiting requests see them."""

import asyncio
import time

import pytest
from missionlog.actors import link
from missionlog.events.errors import LogError
from missionlog.events.requests import Follow
from rig import chain, rig


async def test_a_long_poll_fails_only_if_the_log_stays_unreachable(tmp_path, monkeypatch):
    monkeypatch.setattr(link, "PATIENCE", 1.0)
    async with rig(tmp_path) as live:
        while live.link.trouble:
            await asyncio.sleep(0.01)
        answer = live.link.attempt(Follow(10**9, 1))
        await asyncio.sleep(0.8)
        live.scribe.stop()
        await asyncio.sleep(0.3)
        live.restart_scribe()
        await asyncio.sleep(1)
        assert not answer.done()
        live.scribe.stop()
        with pytest.raises(LogError):
            await asyncio.wait_for(answer, 5)


@pytest.mark.parametrize(("is_idle", "expected_status"), [(False, "completed"), (True, "failed")])
async def test_a_pause_extends_only_the_timeouts_that_ran(tmp_path, is_idle, expected_status):
    started = asyncio.Event()

    async def agent(ctx):
        started.set()
        for _ in range(int(ctx.mission)):
            await asyncio.sleep(0.1)

    async with rig(tmp_path, agent=(agent, {"timeout": 1})) as live:
        mission = await live.begin(chain("agent", text="0" if is_idle else "3"))
        await (live.rest(mission) if is_idle else started.wait())
        time.sleep(2)  # all actors share this event loop
        if is_idle:
            mission = await live.begin(chain("agent", text="18"))
        assert (await live.rest(mission))["status"] == expected_status


async def test_a_step_that_blocks_repeatedly_times_out(tmp_path):
    async def agent(ctx):
        for _ in range(40):
            time.sleep(0.55)
            await asyncio.sleep(0.01)

    async with rig(tmp_path, agent=(agent, {"timeout": 1})) as live:
        assert "timeout of 1 s" in (await live.run(chain("agent")))["error"]
