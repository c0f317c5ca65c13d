"""A call that is not read-only waits for a person."""

import asyncio
import json
from contextlib import suppress

import pytest
from missionlog.actors import DeniedError
from missionlog.gateway import ApiError
from rig import chain, contents
from scripted import Reply, call, scripted
from thinkers import SAMPLES, SHOP, shop_calls, thinking, waiting

TOOLS = {"shop": SHOP}
ASKING = {"s": {**SAMPLES, "approve": "always"}}


async def test_parallel_approvals_outlast_a_restart_and_never_mix(tmp_path):
    three = Reply(calls=tuple(("shop__buy", {"item": item}) for item in ("hat", "car", "pen")))
    async with scripted([three, "Done."]) as model:
        async with thinking(tmp_path, model, TOOLS) as live:
            mission = await live.begin(chain("chat"))
            before = await waiting(live, 3)
        async with thinking(tmp_path, model, TOOLS) as live:
            assert await waiting(live, 3) == before and shop_calls(tmp_path) == []
            ids = {one["request"]["item"]: one["id"] for one in before}
            await live.client.approve(ids["pen"])
            await live.client.deny(ids["car"], "Too dear.")
            again = await live.http.post(
                f"/api/approvals/{ids['car']}", json={"decision": "approve"}
            )
            wrong = await live.http.post(f"/api/approvals/{ids['hat']}", json={"decision": "retry"})
            assert (again.status_code, wrong.status_code) == (409, 400)
            assert (await live.rest(mission))["status"] == "waiting"
            await live.client.approve(ids["hat"])
            assert contents(await live.rest(mission)) == {"chat": "Done."}
    hat, car, pen = model.requests[1].results
    assert ("hat" in hat, "denied" in car and "Too dear." in car, "pen" in pen) == (True,) * 3
    assert (sorted(shop_calls(tmp_path)), len(model.requests)) == (["buy hat", "buy pen"], 2)


async def test_an_approval_holds_only_for_its_arguments(tmp_path):
    words = iter(["approved", "another"])

    async def agent(ctx):
        return await ctx.tool("s.echo", {"message": next(words)})

    async with thinking(tmp_path, tools=ASKING, agent=agent) as live:
        mission = (await live.run(chain("agent")))["missionId"]
    async with thinking(tmp_path, tools=ASKING, agent=agent) as live:
        [held] = [one for one in await waiting(live, 2) if one["reason"] == "diverged"]
        with pytest.raises(ApiError, match="no result that can be reused"):
            await live.client.settle(held["id"], "recorded")
        await live.client.settle(held["id"], "fail")
        events = await live.events(mission)
        assert "diverged from its history" in (await live.rest(mission))["error"]
        assert (await live.client.approvals())["approvals"] == []
    assert "s.echo" not in [event.get("name") for event in events]


async def test_a_tool_is_allowed_for_a_mission_with_the_agents_that_it_asks(tmp_path):
    async def inner(ctx):
        return await ctx.tool("s.echo", {"message": ctx.mission})

    async def agent(ctx):
        first = await asyncio.gather(ctx.ask("inner", "a"), ctx.tool("s.echo", {"message": "b"}))
        with suppress(DeniedError):
            await ctx.tool("s.greet", {"name": "not allowed"})
        return [*first, await ctx.ask("inner", "c")]

    async with thinking(tmp_path, tools=ASKING, agent=agent, inner=inner) as live:
        mission = await live.begin(chain("agent"))
        await live.client.approve((await waiting(live, 2))[0]["id"], "mission")
        [other] = await waiting(live)
        await live.client.deny(other["id"])
        assert json.loads(contents(await live.rest(mission))["agent"]) == ["a", "b", "c"]
        decided = [e for e in await live.events(mission) if e["type"] == "ApprovalDecided"]
        assert [event["scope"] for event in decided] == ["mission", "mission", "call"]
        assert (await live.run(chain("inner")))["status"] == "waiting"


async def test_waiting_takes_no_seat_and_no_time(tmp_path):
    async def agent(ctx):
        return await ctx.ask("inner", "go")

    async def inner(ctx):
        return await ctx.tool("s.echo", {"message": "m"})

    tight = {"timeout": 4, "concurrency": 1}
    async with thinking(tmp_path, tools=ASKING, agent=(agent, tight), inner=(inner, tight)) as live:
        await live.client.tools()
        missions = [await live.begin(chain("agent", budget={"seconds": 4})) for _ in range(3)]
        approvals = await waiting(live, 3)
        await asyncio.sleep(4.1)
        for one in approvals:
            await live.client.approve(one["id"])
        assert [contents(await live.rest(one)) for one in missions] == [{"agent": "m"}] * 3


async def test_an_approval_that_nothing_waits_for_is_withdrawn(tmp_path):
    proceed = asyncio.Event()

    async def agent(ctx):
        calling = asyncio.create_task(ctx.tool("s.echo", {"message": "m"}))
        await proceed.wait()
        calling.cancel()
        await asyncio.Future()

    script = [call("s__echo", message="m")]
    async with scripted(script) as model, thinking(tmp_path, model, ASKING, agent=agent) as live:
        given_up, cancelled = await live.begin(chain("agent")), await live.begin(chain("chat"))
        approvals = await waiting(live, 2)
        proceed.set()
        await live.client.cancel(cancelled)
        while (await live.client.status(given_up))["status"] != "running":
            await asyncio.sleep(0.01)
        assert (await live.client.approvals())["approvals"] == []
        for one in approvals:
            late = await live.http.post(f"/api/approvals/{one['id']}", json={"decision": "approve"})
            assert late.status_code == 409


async def test_a_tool_that_is_hidden_while_it_waits_does_not_run(tmp_path):
    agent = {"kind": "react", "tools": ["shop"]}
    async with scripted([call("shop__buy", item="hat"), "Done."]) as model:
        async with thinking(tmp_path, model, TOOLS, {"a": agent}) as live:
            mission = (await live.run(chain("a")))["missionId"]
        async with thinking(tmp_path, model, TOOLS, {"a": agent | {"hide": ["shop.buy"]}}) as live:
            await live.client.approve((await waiting(live))[0]["id"])
            await live.rest(mission)
    assert ("no longer" in model.requests[1].results[0], shop_calls(tmp_path)) == (True, [])
