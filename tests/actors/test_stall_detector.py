"""When the log service kills a stalled worker, and which step it blames."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from missionlog.actors.stall_detector import StallDetector
from missionlog.actors.worker_process import Stall, StalledStep
from rig import chain, rig


class StalledWorker:
    """A worker with one step, whose inspections the test supplies."""

    def __init__(self, live, mission):
        self.live, self.mission, self.orders = live, mission, []
        self._detector = StallDetector(live.scribe._log, self.orders.append)
        [self.replica] = live.scribe._post.list_busy_replicas()

    def is_killed_at(self, seconds, remaining_seconds=None, is_attributed=False, silent_ticks=2):
        attempt_seq = self.live.scribe._log.head(self.mission).open["agent#1"].lease
        step = StalledStep(self.mission, attempt_seq, remaining_seconds, False, False)
        steps = [] if remaining_seconds is None else [step]
        self.replica.last_box.silent_ticks = silent_ticks
        self._detector.handle_stall(self.replica, Stall(0, seconds, False, is_attributed, steps))
        return any(order.verb == "kill" for order in self.orders)


@asynccontextmanager
async def start_worker(directory):
    started = asyncio.Event()

    async def agent(ctx):
        started.set()
        await asyncio.Future()

    async with rig(directory, agent=agent) as live:
        mission = await live.begin(chain("agent"))
        await started.wait()
        yield StalledWorker(live, mission)


@pytest.mark.parametrize(("is_attributed", "grace_seconds"), [(True, 1), (False, 11)])
async def test_a_worker_is_killed_only_after_the_grace(tmp_path, is_attributed, grace_seconds):
    async with start_worker(tmp_path) as worker:
        assert not worker.is_killed_at(60, 0.1 - grace_seconds, is_attributed)
        assert worker.is_killed_at(61, -0.1 - grace_seconds, is_attributed)
        assert list(worker.replica.overdue) == [(worker.mission, "agent#1")]


async def test_an_inspection_from_before_the_latest_heartbeat_is_ignored(tmp_path):
    async with start_worker(tmp_path) as worker:
        assert not worker.is_killed_at(60, -30, is_attributed=True, silent_ticks=0)


async def test_a_stall_outside_any_step_blames_none(tmp_path):
    async with start_worker(tmp_path) as worker:
        assert not worker.is_killed_at(2) and not worker.is_killed_at(300)
        assert worker.is_killed_at(310) and worker.replica.overdue == {}


async def test_a_stalled_worker_is_killed_after_its_connection_is_lost(tmp_path):
    async with start_worker(tmp_path) as worker:
        worker.live.scribe._drop(worker.replica.box)
        assert worker.live.scribe._post.list_busy_replicas() == [worker.replica]
        assert worker.is_killed_at(60, -30, is_attributed=True)
