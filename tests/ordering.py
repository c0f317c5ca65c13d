"""A mission with a fan-out, a cycle, an ask and a write, and a process that dies in it."""

import asyncio
import os
from collections import Counter

from missionlog.events.store import Store
from rig import edges, rig

MISSION = {
    "mission": "order",
    "workflow": edges(
        "start>plan",
        "plan>pay",
        "plan>draft",
        "draft>critic",
        ("critic>draft", {"when": {"contains": "REVISE"}, "max_visits": 3}),
        ("critic>join", {"when": "otherwise"}),
        "pay>join",
        "join>end",
    ),
}
RESULTS = {
    "plan": "plan",
    "pay": "pay",
    "draft": "left2+right2",
    "critic": "fine",
    "join": "critic=fine pay=pay",
}
EVENTS = 37


def agents(folder):
    def act(name):
        with (folder / "acts").open("a") as acts:
            print(name, file=acts)
        return name

    async def plan(ctx):
        return await ctx.call("plan", act, "plan", effect="read")

    async def pay(ctx):
        return await ctx.call("pay", act, "pay", effect="write")

    async def draft(ctx):
        names = (f"{side}{ctx.visit}" for side in ("left", "right"))
        return "+".join(await asyncio.gather(*(ctx.call(n, act, n, effect="read") for n in names)))

    async def critic(ctx):
        return await ctx.ask("judge", ctx.inputs["draft"])

    async def judge(ctx):
        return "REVISE" if "1" in ctx.mission else "fine"

    async def join(ctx):
        return " ".join(f"{step}={text}" for step, text in sorted(ctx.inputs.items()))

    return {agent.__name__: agent for agent in (plan, pay, draft, critic, judge, join)}


def crash(folder, boundary, late):
    """Die with `boundary` events on disk: at once, or `late`, when they have been acted on."""
    write = Store.write

    def write_until_the_crash(store, rows, blobs, seals):
        if kept := [row for row in rows if row.position <= boundary]:
            write(store, kept, blobs, seals)
        if rows[-1].position >= boundary + late:
            os._exit(9)

    async def run():
        async with rig(folder, **agents(folder)) as live:
            await live.run(MISSION)

    Store.write = write_until_the_crash
    asyncio.run(run())


def acts(folder):
    return Counter((folder / "acts").read_text().split() if (folder / "acts").exists() else ())
