"""Agents for the tests that run real processes. They leave their traces in the working folder."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import urlopen


def act(mission, name, hold=False):
    with Path(f"{mission}.acts").open("a") as acts:
        print(name, file=acts)
    while hold and not Path(f"{mission}.go").exists():
        time.sleep(0.02)
    return name


async def shout(ctx):
    await ctx.save("loud.txt", ctx.mission.upper())
    return ctx.mission.upper()


async def shop(ctx):
    paid = await ctx.call("pay", act, ctx.mission_id, "pay")
    return paid + await ctx.call("look", act, ctx.mission_id, "look", True, effect="read")


async def wire(ctx):
    return await ctx.call("wire", act, ctx.mission_id, "wire", True)


def raise_timeout(index):
    raise TimeoutError


async def catch_timeouts(ctx):
    calls = (ctx.call("send", raise_timeout, index) for index in range(3))
    await asyncio.gather(*calls, return_exceptions=True)


async def hog(ctx):
    act(ctx.mission_id, "hog", True)  # blocks the event loop


async def fatal(ctx):
    if ctx.mission == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    await ctx.call("look", act, ctx.mission_id, "look", True, effect="read")


async def native(ctx):
    """It prints much while it holds the GIL, and dies the first time."""
    if not Path("native.crashed").exists():
        Path("native.crashed").touch()
        text = b"a line from native code\n" * 50_000 + b"its last words\n"
        ctypes.PyDLL(None).write(1, text, len(text))
        os.kill(os.getpid(), signal.SIGKILL)


async def poster(ctx):
    for number in range(20):
        tag = f"{ctx.mission_id} {number}"
        await ctx.http.post(ctx.mission, content=tag, extensions={"effect": "idempotent"})


def bystander(ctx):
    """HTTP that knows nothing of Missionlog: in this process, and in a child."""
    urlopen(ctx.mission, b"in the agent").read()
    child = f"import urllib.request as r; r.urlopen({ctx.mission!r}, b'in a child')"
    subprocess.run([sys.executable, "-c", child], env=ctx.environment, check=True)
