"""A user's own LangGraph graph, with `ctx.model()` and `ctx.tools()`."""

import asyncio
import operator
import time
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import BaseModel
from rig import chain, contents
from scripted import Reply, call, scripted
from thinkers import SHOP, eventually, shop_calls, thinking, waiting


@pytest.mark.parametrize("threaded", [False, True])
async def test_an_ordinary_graph_is_durable_and_asks_for_approval(tmp_path, threaded):
    async def agent(ctx):
        tools = await ctx.tools()
        model = ctx.model().bind_tools(tools)

        async def think(state):
            return {"messages": [await model.ainvoke(state["messages"])]}

        def think_in_a_thread(state):
            return {"messages": [model.invoke(state["messages"])]}

        builder = StateGraph(MessagesState).add_node("tools", ToolNode(tools))
        builder.add_node("think", think_in_a_thread if threaded else think)
        builder.add_edge(START, "think").add_edge("tools", "think")
        graph = builder.add_conditional_edges("think", tools_condition).compile()
        given = {"messages": [ctx.mission]}
        state = await (asyncio.to_thread(graph.invoke, given) if threaded else graph.ainvoke(given))
        return state["messages"][-1].text

    buy = Reply(calls=(("shop__buy", {"item": "hat"}), ("shop__buy", {"item": "car"})))
    async with scripted([buy, call("shop__look", item="cap", hold=True), "Done."]) as model:
        async with thinking(tmp_path, model, {"shop": SHOP}, agent=agent) as live:
            mission = await live.begin(chain("agent"))
            for one in await waiting(live, 2):
                decide = (
                    live.client.approve if one["request"]["item"] == "hat" else live.client.deny
                )
                await decide(one["id"])
            await eventually(lambda: len(shop_calls(tmp_path)) == 2)
        (tmp_path / "shop.go").touch()
        async with thinking(tmp_path, model, {"shop": SHOP}, agent=agent) as live:
            assert contents(await live.rest(mission)) == {"agent": "Done."}
    assert (shop_calls(tmp_path), len(model.requests)) == (["buy hat", "look cap", "look cap"], 3)
    assert "denied" in model.requests[2].results[1]


async def test_keys_name_the_node_whichever_finishes_first(tmp_path):
    class State(TypedDict):
        done: Annotated[list, operator.add]

    made, delays, held = [], {"a": 0.1, "b": 0}, asyncio.Event()

    async def agent(ctx):
        builder = StateGraph(State)
        for name in delays:

            def node(state, name=name):
                time.sleep(delays[name])
                return {"done": [name]}

            async def route(state, name=name):
                await ctx.call("pay", made.append, name)
                return "__end__"

            builder.add_node(name, node).add_edge(START, name).add_conditional_edges(name, route)
        await builder.compile().ainvoke({"done": []})
        made.append("over")
        await held.wait()

    async with thinking(tmp_path, agent=agent) as live:
        mission = await live.begin(chain("agent"))
        await eventually(lambda: "over" in made)
    delays.update(a=0, b=0.1)
    held.set()
    async with thinking(tmp_path, agent=agent) as live:
        assert (await live.rest(mission))["error"] is None
    assert made == ["b", "a", "over", "over"]


async def test_structured_output(tmp_path):
    class Verdict(BaseModel):
        good: bool

    async def agent(ctx):
        return await ctx.model().with_structured_output(Verdict).ainvoke("Is it good?")

    async with (
        scripted([call("Verdict", good=True)]) as model,
        thinking(tmp_path, model, agent=agent) as live,
    ):
        assert contents(await live.run(chain("agent"))) == {"agent": '{"good": true}'}
    assert model.requests[0].body["tool_choice"] == "required"
