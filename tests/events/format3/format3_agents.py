"""The agents of the format 3 fixtures. The recordings depend on this code: do not change it.

Each side effect appends a line to `ledger.txt` in the directory $FIXTURE_DIRECTORY. A step stays in
flight at `pause` until that directory has a file named `released`.
"""

import asyncio
import operator
import os
import subprocess
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.exceptions import ContextOverflowError
from langgraph.graph import START, StateGraph
from missionlog.actors import CallError, ToolError

SERVICE_PORT = 18316  # fixed, since a URL is part of a recorded request
SERVICE_URL = f"http://127.0.0.1:{SERVICE_PORT}"
PASSWORD = "fixture-dummy-password"


class CardDeclinedError(Exception):
    def __init__(self, code, *, amount):
        super().__init__(f"declined with code {code}")
        self.code, self.amount = code, amount


def get_path(name):
    return Path(os.environ["FIXTURE_DIRECTORY"], name)


def append_to_ledger(line):
    with get_path("ledger.txt").open("a") as ledger:
        ledger.write(f"{line}\n")


async def charge(item):
    append_to_ledger(f"charge {item}")
    return f"receipt {item}"


async def charge_and_raise(item, error_name):
    append_to_ledger(f"charge {item}")
    raise {
        "declined": CardDeclinedError(51, amount=4200),
        "key": KeyError("receipt"),
        "process": subprocess.CalledProcessError(3, ["pay"], stderr=b"no funds"),
        "timeout": TimeoutError("no response"),
    }[error_name]


async def wait_for_file(name):
    while not get_path(name).exists():
        await asyncio.sleep(0.02)


async def pause(ctx):
    await ctx.call("pause", wait_for_file, "released", effect="read")


def get_prefix(ctx):
    return f"{ctx.mission}/{ctx.step}"


async def finish(ctx, *results):
    """Pause, then make a write that the recording of a step in flight does not have."""
    await pause(ctx)
    return [*results, await ctx.call("charge", charge, f"{get_prefix(ctx)}/last")]


async def gathered(ctx):
    async def charge_twice(index):
        item = f"{get_prefix(ctx)}/{index}"
        return [await ctx.call("charge", charge, item + suffix) for suffix in "ab"]

    direct_calls = (ctx.call("charge", charge, f"{get_prefix(ctx)}/{name}") for name in "xy")
    return await finish(ctx, *await asyncio.gather(*map(charge_twice, range(2)), *direct_calls))


async def unordered(ctx):
    async def charge_item(index):
        return [index, await ctx.call("charge", charge, f"{get_prefix(ctx)}/{index}")]

    completions = asyncio.as_completed([charge_item(index) for index in range(6)])
    return await finish(ctx, *sorted([await completion for completion in completions]))


async def catcher(ctx):
    caught = []
    for name in ("declined", "key", "process"):
        try:
            await ctx.call("charge", charge_and_raise, f"{get_prefix(ctx)}/{name}", name)
        except CardDeclinedError as error:
            caught.append([error.code, error.amount])
        except KeyError as error:
            caught.append(error.args[0])
        except subprocess.CalledProcessError as error:
            caught.append(error.returncode)
    return await finish(ctx, *caught)


async def requester(ctx):
    results = []
    for method, status in (("GET", 503), ("POST", 503), ("POST", 500), ("POST", 200)):
        url = f"{SERVICE_URL}/{get_prefix(ctx)}/{status}"
        response = await ctx.http.request(method, url)
        results.append([response.status_code, response.text])
    return await finish(ctx, *results)


async def prompter(ctx):
    results = []
    for prompt in ("overflow", "malformed"):
        try:
            await ctx.model().ainvoke(f"{get_prefix(ctx)}/{prompt}")
        except ContextOverflowError:
            results.append("context overflow")
        except CallError as error:
            results.append(str(error))
    return await finish(ctx, *results)


async def shopper(ctx):
    try:
        await ctx.tool("shop.look", {"item": get_prefix(ctx)})
    except ToolError as error:
        return await finish(ctx, "sold out" in str(error))


async def child(ctx):
    receipt = await ctx.call("charge", charge, ctx.mission)
    if ctx.mission.endswith("paused"):
        await pause(ctx)
    return receipt


async def asker(ctx):
    questions = (ctx.ask("child", f"{get_prefix(ctx)}/{name}") for name in ("quick", "paused"))
    return await finish(ctx, *await asyncio.gather(*questions))


async def secret(ctx):
    async def log_in():
        append_to_ledger(f"login {get_prefix(ctx)}")
        return {"password": PASSWORD}

    async def authenticate(password):
        append_to_ledger(f"authenticate {get_prefix(ctx)} {password}")
        return password == PASSWORD

    password = (await ctx.call("login", log_in))["password"]
    await pause(ctx)
    return [await ctx.call("authenticate", authenticate, password)]


class GraphState(TypedDict):
    results: Annotated[list[str], operator.add]


async def graph(ctx):
    async def think(_):
        return {"results": [(await ctx.model().ainvoke(f"{get_prefix(ctx)}/think")).text]}

    async def pay(_):
        return {"results": [await ctx.call("charge", charge, f"{get_prefix(ctx)}/pay")]}

    async def close(_):
        return {"results": await finish(ctx)}

    builder = StateGraph(GraphState).add_node(think).add_node(pay).add_node(close)
    builder.add_edge(START, "think").add_edge(START, "pay").add_edge(["think", "pay"], "close")
    return sorted((await builder.compile().ainvoke({"results": []}))["results"])


async def after_cli(ctx):
    return await finish(ctx, ctx.inputs["cli"])


async def buyer(ctx):
    return [await ctx.tool("shop.buy", {"item": item}) for item in ("hat", "pen")]


async def doubted(ctx):
    return await ctx.call("charge", charge_and_raise, get_prefix(ctx), "timeout")


async def interrupted(ctx):
    async def charge_without_response():
        await charge(get_prefix(ctx))
        await asyncio.Future()

    return await ctx.call("charge", charge_without_response)


async def retried(ctx):
    """A write raised an unknown exception, and the step's retry waits just before that write."""
    if f"charge {get_prefix(ctx)}\n" in get_path("ledger.txt").read_text():
        await wait_for_file("retry-released")
    await ctx.call("charge", charge_and_raise, get_prefix(ctx), "key")


async def forked(ctx):
    """Its fork stops between two inherited results, since this wait is not journaled."""
    first = await asyncio.gather(*(ctx.call("charge", charge, f"fork/{name}") for name in "ab"))
    await wait_for_file("released")
    second = await ctx.call("charge", charge, "fork/c")
    return [*first, second, await ctx.call("quote", int, "7", effect="read")]
