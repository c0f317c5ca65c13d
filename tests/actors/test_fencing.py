"""What becomes of the steps of a replica that is cut off."""

import asyncio

import pytest
from missionlog.actors.dispatch import GRACE
from missionlog.actors.web.transport import _Trip
from replicas import FIRST, SECOND, TWO, Held, kinds, plugged, tick
from rig import chain, contents, rig
from thinkers import eventually, waiting
from upstream import upstream
from wired import wired

pytestmark = pytest.mark.usefixtures("still_scribe")


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("answered", [False, True])
async def test_a_replica_that_returns_in_time_keeps_its_steps(tmp_path, restart, answered):
    held = Held()
    async with rig(tmp_path, worker=(held.run, TWO)) as live:
        first = await plugged(live, FIRST)
        mission = await held.begin(live)
        await plugged(live, SECOND)
        await first.cut()
        if restart:
            live.restart_scribe()
            await eventually(lambda: SECOND in live.scribe._boxes)
        if answered:
            held.proceed.set()
        await tick(live, GRACE - 1)
        assert await first.plug()
        await tick(live, GRACE)
        held.proceed.set()
        assert contents(await live.rest(mission)) == {"worker": "go"}
        assert not {"StepResumed", "CallDoubted"} & {*await kinds(live, mission)}
    assert held.writes == ["go"]


@pytest.mark.parametrize("restart", [False, True])
async def test_after_the_grace_its_steps_move_and_it_is_fenced_out(tmp_path, restart):
    writes, turns = [], []

    async def worker(ctx):
        turns.append(turn := asyncio.Event())
        await turn.wait()
        await ctx.call("write", lambda: writes.append(turns.index(turn)))

    async with rig(tmp_path, worker=(worker, TWO)) as live:
        first = await plugged(live, FIRST)
        mission = await live.begin(chain("worker"))
        await eventually(lambda: turns)
        await first.cut()
        turns[0].set()
        if restart:
            live.restart_scribe()
            await live.client.missions()
            await plugged(live, SECOND)
        await tick(live, GRACE)  # without a restart, the second replica is started only now
        await eventually(lambda: len(turns) == 2)
        assert not await first.plug()
        turns[1].set()
        assert (await live.rest(mission))["status"] == "completed"
    assert writes == [1]


async def test_a_write_whose_receipt_was_lost_is_not_made_by_the_old_owner(tmp_path, monkeypatch):
    held = Held()
    async with rig(tmp_path, worker=(held.run, TWO)) as live:
        first = await plugged(live, FIRST)
        route = live.scribe._post.route

        def cut_after_the_commit(row, awaited):
            if row.type == "CallStarted" and row.ordinal == 1:
                first.snap()
            route(row, awaited)

        monkeypatch.setattr(live.scribe._post, "route", cut_after_the_commit)
        mission = await live.begin(chain("worker", text="quick"))
        await first.gone()
        await tick(live, GRACE)
        await waiting(live)
        assert not await first.plug()
        assert held.writes == []
        assert contents(await live.settle("retry")) == {"worker": "quick"}
        assert (await kinds(live, mission)).count("CallCompleted") == 1
    assert held.writes == ["quick"]


async def test_an_old_owner_adds_nothing_to_a_history_that_is_handed_over(tmp_path):
    """It returns when its successor has the step, but has not taken the lease yet."""
    held, proceed, runs = Held(), asyncio.Event(), []

    async def worker(ctx):
        runs.append(ctx)
        await proceed.wait()
        return await held.run(ctx)

    async with rig(tmp_path, worker=(worker, TWO)) as live:
        first = await plugged(live, FIRST)
        mission = await live.begin(chain("worker", text="quick"))
        await eventually(lambda: runs)
        second = await plugged(live, SECOND)
        ready = second.agent._recorder = asyncio.Future()  # as on a node that has just joined
        await first.cut()
        proceed.set()
        await tick(live, GRACE)
        await eventually(lambda: second.agent.works)
        assert not await first.plug()
        ready.set_result(None)
        assert contents(await live.rest(mission)) == {"worker": "quick"}
    assert held.writes == ["quick"]


async def test_an_old_owner_does_not_put_out_its_successor_after_a_restart(tmp_path):
    runs, proceed = [], asyncio.Event()

    async def worker(ctx):
        runs.append(ctx)
        await proceed.wait()

    async with rig(tmp_path, worker=worker) as live:
        old = await plugged(live, FIRST)
        mission = await live.begin(chain("worker"))
        await eventually(lambda: runs)
        await old.cut()
        live.restart_scribe()
        new = await plugged(live, FIRST)
        await eventually(lambda: len(runs) == 2)
        assert not await old.plug()
        await live.client.missions()
        assert not new.life.done()
        proceed.set()
        assert (await live.rest(mission))["status"] == "completed"


@pytest.mark.parametrize("nested", [False, True])
async def test_the_recorder_refuses_a_request_of_a_call_in_doubt(tmp_path, monkeypatch, nested):
    """A node that is cut off may still reach a recorder."""
    entered, proceed, ends = asyncio.Event(), asyncio.Event(), asyncio.Queue()

    send = _Trip._try

    async def late(trip, call):
        entered.set()
        await proceed.wait()
        try:
            ends.put_nowait(str(await send(trip, call)))
        except Exception as error:
            ends.put_nowait(str(error))

    async def worker(ctx):
        async def pay():
            await ctx.http.post(f"{shop.url}/pay")

        await (ctx.call("pay", pay) if nested else pay())

    monkeypatch.setattr(_Trip, "_try", late)
    async with upstream() as shop, wired(tmp_path, worker=(worker, TWO)) as live:
        first = await plugged(live, FIRST)
        await live.begin(chain("worker"))
        await entered.wait()
        await first.cut()
        await tick(live, GRACE)
        await waiting(live)
        proceed.set()
        assert "put in doubt" in await ends.get()
        assert shop.received == []
