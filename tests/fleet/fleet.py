"""Agents for the tests on several hosts. They act on the `World` of tests/world.py."""

import asyncio
import os
import re
import socket
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

WORLD = os.environ["WORLD"]
_DIRECT = build_opener(ProxyHandler({}))


def unrecorded(path):
    return _DIRECT.open(f"{WORLD}/{path}", b"", 60).read().decode()


async def whereabouts(ctx):
    print("The key is", os.environ["SHOP_API_KEY"])
    seen = await ctx.http.get(ctx.mission, headers={"X-Key": os.environ["SHOP_API_KEY"]})
    return {
        "host": socket.gethostname(),
        "seen": seen.text,
        "data": Path("data.txt").read_text(),
        "files": sorted(ctx.files),
        "hidden": Path(".env").exists(),
    }


async def payer(ctx):
    """Two writes, one past the recorder and one through it, and a third by another agent."""
    tag = f"{ctx.mission_id}/{ctx.step}"
    await ctx.call("pay", unrecorded, f"{tag}/pay")
    await ctx.call("look", asyncio.sleep, 0.3, effect="read")
    await ctx.http.post(f"{WORLD}/{tag}/ship")
    return await ctx.ask("clerk", tag)


async def clerk(ctx):
    await ctx.call("file", unrecorded, f"{ctx.mission}/file")
    return "done"


async def holder(ctx):
    """It waits in a read until the world lets it go, and then writes."""
    await ctx.call("hold", unrecorded, f"{ctx.mission_id}/hold", effect="read")
    await ctx.call("pay", unrecorded, f"{ctx.mission_id}/pay")
    return socket.gethostname()


async def spin_regex(ctx):
    re.match(r"(a+)+$", "a" * 80 + "b")


async def napper(ctx):
    await asyncio.sleep(float(ctx.mission))
    return socket.gethostname()
