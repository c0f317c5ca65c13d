"""Which step gets a place, on which replica, and when replicas start and stop."""

import asyncio
from types import SimpleNamespace

import pytest
from missionlog.actors import work
from missionlog.actors.dispatch import GRACE, IDLE
from missionlog.actors.protocol import Order
from missionlog.actors.settings import Site
from replicas import FIRST, ONE, SECOND, TWO, Cable, Held, kinds, plugged, queued, tick
from rig import chain, contents, rig
from thinkers import SAMPLES, eventually, thinking, waiting

pytestmark = pytest.mark.usefixtures("still_scribe")


async def test_a_small_mission_gets_its_turn_beside_a_wide_one(tmp_path):
    order, proceed = [], asyncio.Event()

    async def worker(ctx):
        order.append(ctx.mission)
        await proceed.wait()

    async def fan(ctx):
        await asyncio.gather(*(ctx.ask("worker", "wide") for _ in range(50)))

    async with rig(tmp_path, fan=fan, worker=(worker, {"concurrency": 2})) as live:
        wide = await live.begin(chain("fan"))
        await queued(live, 48)
        small = await live.begin(chain("worker", text="small"))
        await queued(live, 49)
        assert len(live.actors[FIRST].works) <= 2
        proceed.set()
        assert [(await live.rest(one))["status"] for one in (small, wide)] == ["completed"] * 2
    assert (order.index("small"), len(order)) == (3, 51)


async def test_an_agent_with_one_place_can_ask_itself(tmp_path):
    async def worker(ctx):
        if not (depth := int(ctx.mission)):
            return 1
        return sum(await asyncio.gather(*(ctx.ask("worker", str(depth - 1)) for _ in "ab")))

    async with rig(tmp_path, worker=(worker, ONE)) as live:
        bodies = await asyncio.gather(*(live.run(chain("worker", text="3")) for _ in range(3)))
        assert [str(contents(body)["worker"]) for body in bodies] == ["8"] * 3


async def test_a_step_that_waits_for_approval_frees_its_place(tmp_path):
    async def worker(ctx):
        return ctx.mission == "go" and await ctx.tool("s.echo", {"message": "hello"})

    tools = {"s": {**SAMPLES, "approve": "always"}}
    async with thinking(tmp_path, tools=tools, worker=(worker, ONE)) as live:
        first = await live.begin(chain("worker"))
        [approval] = await waiting(live)
        assert (await live.run(chain("worker", text="quick")))["status"] == "completed"
        await live.client.approve(approval["id"])
        assert (await live.rest(first))["status"] == "completed"


async def test_a_step_that_waits_for_its_retry_frees_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr(work, "random", SimpleNamespace(uniform=lambda *_: 10_000))
    tries = []

    async def worker(ctx):
        tries.append(ctx.mission)
        assert ctx.mission == "quick"

    async with rig(tmp_path, worker=(worker, ONE | {"retries": 1})) as live:
        await live.begin(chain("worker"))
        await eventually(lambda: tries)
        assert (await live.run(chain("worker", text="quick")))["status"] == "completed"
    assert tries == ["go", "quick"]


async def test_a_queued_step_is_cancelled_without_a_free_place(tmp_path):
    held = Held()
    async with rig(tmp_path, worker=(held.run, ONE)) as live:
        await held.begin(live)
        mission = await live.begin(chain("worker", text="never"))
        await queued(live, 1)
        await live.client.cancel(mission)
        assert (await kinds(live, mission))[-1] == "StepCancelled"
        await queued(live, 0)
    assert held.writes == ["go"]


@pytest.mark.parametrize("restart", [False, True])
async def test_so_is_a_step_whose_replica_is_gone(tmp_path, restart):
    held = Held()
    async with rig(tmp_path, worker=(held.run, ONE | TWO)) as live:
        first = await plugged(live, FIRST)
        mission = await held.begin(live)
        await held.begin(live, "other")
        await first.cut()
        await live.client.cancel(mission)
        if restart:
            live.restart_scribe()
            await eventually(lambda: SECOND in live.scribe._boxes)
        await tick(live, GRACE)
        assert (await kinds(live, mission))[-1] == "StepCancelled"
    assert held.writes == ["go", "other"]


async def test_a_backlog_goes_to_a_replica_that_connects_later(tmp_path):
    held = Held()
    async with rig(tmp_path, worker=(held.run, TWO | {"concurrency": 2})) as live:
        late = Cable(live, SECOND)
        missions = [await live.begin(chain("worker", text=str(n))) for n in range(5)]
        await eventually(lambda: len(held.writes) == 2)
        await queued(live, 3)
        assert await late.plug()
        await eventually(lambda: len(held.writes) == 4)
        assert len(late.agent.works) == 2
        held.proceed.set()
        assert {(await live.rest(one))["status"] for one in missions} == {"completed"}
    assert sorted(held.writes) == list("01234")


@pytest.mark.parametrize("clustered", [False, True])
async def test_idle_replicas_are_stopped_on_a_cluster_and_started_again(tmp_path, clustered):
    held, orders = Held(), []
    site = Site(scribe=("127.0.0.1", 1) if clustered else None)
    async with rig(tmp_path, site, worker=(held.run, TWO | ONE)) as live:

        def order(given):
            orders.append(given)
            live.start(given)

        live.scribe.open()
        live.scribe._post._order = order
        second = await plugged(live, SECOND)
        missions = [await held.begin(live, text) for text in "ab"]
        await tick(live, IDLE)
        held.proceed.set()
        for mission in missions:
            await live.events(mission)
        await tick(live, IDLE - 1)
        assert "stop" not in [one.verb for one in orders]
        await tick(live, 1)
        stopped = [one.address for one in orders if one.verb == "stop"]
        assert stopped == ([SECOND] if clustered else [])  # the first asks nothing of a cluster
        if clustered:
            await second.cut()
            del live.actors[SECOND], orders[:]
            held.proceed.clear()
            for text in "cd":
                await held.begin(live, text)
            assert Order("start", SECOND) in orders


async def test_a_replica_that_stays_away_is_asked_for_again(tmp_path):
    """It may have connected once more, just before Ray stopped it."""
    held, orders = Held(), []
    async with rig(tmp_path, worker=held.run) as live:
        live.scribe.open()
        live.scribe._post._order = lambda order: (orders.append(order), live.start(order))
        await (await plugged(live, FIRST)).cut()
        await tick(live, GRACE)
        assert Order("start", FIRST) not in orders
        await live.begin(chain("worker"))
        await queued(live, 1)
        await tick(live, 1)
        assert Order("start", FIRST) in orders
