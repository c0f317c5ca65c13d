"""Agents whose missions are replayed and forked. A file `twist` makes them behave otherwise."""

import asyncio
import random
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from langgraph.graph import START, MessagesState, StateGraph
from missionlog.actors import CallError

made = []


def twist(name, usual, other):
    return other if Path("twist").exists() and Path("twist").read_text() == name else usual


async def slowly(value):
    await asyncio.sleep(random.random() / 50)
    made.append(value)
    return value


async def racer(ctx):
    order = []

    async def branch(number):
        await asyncio.sleep(random.random() / 50)
        order.append(await ctx.call("first", slowly, number, effect="read"))
        order.append(await ctx.call("second", slowly, -number, effect="read"))

    await asyncio.gather(*map(branch, range(1, 6)))
    with suppress(TimeoutError):
        await asyncio.wait_for(ctx.call("never", asyncio.sleep, 60, effect="read"), 0.05)
    await ctx.sleep(0.01)
    return [order, await ctx.random(), await ctx.ask("shout", ctx.mission)]


def shout(ctx):
    return f"{ctx.mission} {ctx.instructions}".strip().upper()


async def clerk(ctx):
    login = await ctx.call("login", lambda: {"password": "correct-horse"}, effect="read")
    if twist("extra", False, True):
        await ctx.call("extra", print)
    if twist("skip", True, False):
        await ctx.call("pay", slowly, twist("amount", 4200, 4201))
    note = f"Log in with {login['password']}" + twist("tail", "", ", and more")
    await ctx.call(
        "note", slowly, [note, twist("flag", 1, True)], effect=twist("effect", "read", "write")
    )
    if twist("unawaited", False, True):
        ctx.task = asyncio.create_task(ctx.call("wire", print))
    if twist("host", False, True):
        urlopen(ctx.mission)
    files = {"file": ("a.txt", f"{twist('body', 'Dear sir,', 'Dear sir;')} {login['password']}")}
    await ctx.http.post(ctx.mission, files=files)
    await ctx.save("note.txt", f"{twist('file', 'a', 'b')} {login['password']}")
    return f"{twist('output', 'Sent', 'sent')} with {login['password']}"


async def graph(ctx):
    async def think(state):
        prompt = "A long prompt. " * 300 + twist("prompt", "Be kind.", "Be kind!")
        return {"messages": [await ctx.model().ainvoke([("system", prompt), *state["messages"]])]}

    built = StateGraph(MessagesState).add_node(think).add_edge(START, "think").compile()
    return (await built.ainvoke({"messages": [ctx.mission]}))["messages"][-1].text


async def failer(ctx):
    await ctx.call("pay", slowly, "paid")
    quote = await ctx.call("quote", slowly, 7, effect="read")
    if not Path(ctx.mission).exists():
        raise ValueError(f"{object()} is missing")
    return f"Quoted {quote}"


async def waiter(ctx):
    try:
        await ctx.call("wait", slowly, twist("waiter", "waits", "other"), effect="read")
        await ctx.call("hang", asyncio.sleep, 3_600, effect="read")
    finally:
        await ctx.call("clean up", slowly, "cleaned", effect="idempotent")


async def payer(ctx):
    with suppress(CallError):
        return await ctx.call("pay", slowly, f"paid for {ctx.mission}")
    return "Not paid"


def join(ctx):
    return ctx.inputs


async def saver(ctx):
    await ctx.save("kid.txt", "kid")


async def boss(ctx):
    order = []

    async def look(pause):
        order.append(await ctx.call("look", asyncio.sleep, pause, pause, effect="read"))

    await asyncio.gather(look(0.2), look(0), ctx.ask("saver", "Save."))
    await ctx.call("post", slowly, order)
    return 1 / int(await ctx.call("read", Path(ctx.mission).read_text, effect="read"))


async def fumbler(ctx):
    await ctx.call("pay", lambda: made.append("charged") or {}["receipt"])
