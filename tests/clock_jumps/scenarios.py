"""Missions during which the system clock jumps. `test_clock_jumps.py` runs this script."""

import asyncio
import ctypes
import sys
import time
from datetime import datetime
from pathlib import Path

from rig import chain, rig
from thinkers import eventually as wait_until

MAX_SECONDS = 100  # far more than any scenario takes, and far less than a jump


def shift_clock(seconds):
    before = time.time()
    ctypes.c_long.in_dll(ctypes.CDLL(None), "clock_offset_seconds").value += seconds
    assert abs(time.time() - before - seconds) < MAX_SECONDS


async def check_durations(directory, jump_seconds):
    attempt_times = []

    async def agent(ctx):
        attempt_times.append(time.monotonic())
        if len(attempt_times) == 1:
            # The jump comes between the commit of the retry and its delay.
            asyncio.get_running_loop().call_soon(shift_clock, jump_seconds)
            raise ValueError("first attempt")
        sleep = asyncio.create_task(ctx.sleep(1))
        await asyncio.sleep(0)
        shift_clock(jump_seconds)
        await sleep
        await ctx.call("read", str, effect="read")  # the budget is checked here
        return time.monotonic() - attempt_times[1]

    async with rig(directory, agent=(agent, {"retries": 1})) as live:
        body = await live.run(chain("agent", budget={"seconds": MAX_SECONDS}))
        assert body["status"] == "completed", body
        events = await live.events(body["missionId"])
    assert attempt_times[1] - attempt_times[0] >= 0.35
    assert float(body["results"]["agent"]["content"]) >= 0.95
    first, last = (datetime.fromisoformat(events[index]["time"]) for index in (0, -1))
    assert 1.3 <= (last - first).total_seconds() < MAX_SECONDS
    assert 1.3 <= body["spent"]["seconds"] < MAX_SECONDS


async def check_sleep_across_crash(directory, jump_seconds):
    start_times = []

    async def agent(ctx):
        start_times.append(time.monotonic())
        await ctx.sleep(4)
        return time.monotonic() - start_times[0]

    async with rig(directory, agent=agent) as live:
        mission = await live.begin(chain("agent"))
        await wait_until(lambda: live.scribe._log.head(mission).last.type == "CallStarted")
    shift_clock(jump_seconds)
    async with rig(directory, agent=agent) as live:
        body = await live.rest(mission)
    assert 3.95 <= float(body["results"]["agent"]["content"]) < MAX_SECONDS


async def run_scenarios(root, jump_seconds):
    for check in (check_durations, check_sleep_across_crash):
        (directory := root / check.__name__).mkdir()
        await check(directory, jump_seconds)


asyncio.run(run_scenarios(Path(sys.argv[1]), int(sys.argv[2])))
