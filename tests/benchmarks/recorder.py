"""The recorder beside `mitmdump -w`, and its disk beside LangGraph's `DeltaChannel`."""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TypedDict

import aiohttp
import httpx
import orjson
import servers
import uvloop
from missionlog.events.log import Log
from missionlog.events.model import MissionRegistered
from missionlog.events.requests import Append
from missionlog.events.rows import seal
from missionlog.events.values import Value
from workloads import prose

CALLERS, CONVERSATIONS, WORDS = 32, 20, 310  # a message of 310 words has about 2 KB
HEADERS = {"Authorization": "Bearer a-key-that-must-be-masked", "Content-Type": "application/json"}


def echo():
    port = servers.free_port()
    return servers.process([sys.executable, "echo.py", str(port)], port, cwd=servers.HERE)


@contextmanager
def ours(folder):
    with servers.missionlog(folder) as (url, _):
        body = {"command": "benchmark"}
        begun = httpx.post(f"{url}/api/recordings", json=body, headers=servers.HEADERS, timeout=60)
        yield begun.json()["environment"]["http_proxy"]


@contextmanager
def mitmdump(folder, upstream):
    port = servers.free_port()
    command = [Path(sys.executable).with_name("mitmdump"), "-q", "-w", f"{folder}/flows"]
    command += ["--listen-host", "127.0.0.1", "-p", str(port), "--set", f"confdir={folder}"]
    # Without streaming it would hold each answer back until its end.
    command += ["-s", servers.HERE / "streaming.py", "--set", "store_streamed_bodies=true"]
    with servers.process(
        command, port, ready=lambda url: httpx.get(f"{upstream}/x", proxy=url)
    ) as (url, _):
        yield url


async def rate(url, proxy, seconds):
    done, began = 0, time.perf_counter()

    async def call(session):
        nonlocal done
        while time.perf_counter() < began + seconds:
            body = orjson.dumps({"prompt": f"{done} " + "a question " * 45})
            async with session.post(f"{url}/ask", data=body) as response:
                assert len(await response.read()) > 500 and response.status == 200
            done += 1

    async with aiohttp.ClientSession(proxy=proxy, headers=HEADERS) as session:
        await asyncio.gather(*(call(session) for _ in range(CALLERS)))
    return done / (time.perf_counter() - began)


async def first_token(url, proxy):
    times, body = [], orjson.dumps({"model": "gpt-4o", "messages": [{"content": "Hello"}]})
    async with aiohttp.ClientSession(proxy=proxy, headers=HEADERS) as session:
        for _ in range(60):
            began = time.perf_counter()
            route = f"{url}/v1/chat/completions?seed=0&words=2&pause=0.01"
            async with session.post(route, data=body) as response:
                await response.content.readany()
                times.append(time.perf_counter() - began)
                await response.read()
    return statistics.median(times) * 1000


def one_commit():
    """Of one small event, after a pause as long as that between the streams above."""
    text, times = Value(format="text", inline="x" * 400), []
    with tempfile.TemporaryDirectory() as folder:
        log = Log(Path(folder))
        for number in range(60):
            draft = seal(MissionRegistered(title="", text=text, workflow=text))
            log.stage(Append(str(number), [draft], {}, {}, None, True), False)
            time.sleep(0.02)
            began = time.perf_counter()
            log.commit()
            times.append(time.perf_counter() - began)
        log.close()
    return statistics.median(times) * 1000


def speed():
    with (
        tempfile.TemporaryDirectory() as folder,
        echo() as (url, _),
        ours(folder) as recorder,
        mitmdump(folder, url) as peer,
    ):
        rates = {recorder: [], peer: []}
        delays = {recorder: [], peer: [], None: []}
        for _ in range(5):
            for proxy, figures in rates.items():
                figures.append(uvloop.run(rate(url, proxy, 3)))
            for proxy, figures in delays.items():
                figures.append(uvloop.run(first_token(url, proxy)))
    mine, theirs = map(statistics.median, rates.values())
    print(f"Throughput: {mine:,.0f} requests/s, mitmdump -w {theirs:,.0f}: {mine / theirs:.2f}x")
    mine, theirs, direct = map(statistics.median, delays.values())
    mine, theirs, commit = mine - direct, theirs - direct, one_commit()
    print(
        f"Added to the first token: {mine:.2f} ms, mitmdump -w {theirs:.2f} ms, one commit"
        f" {commit:.2f} ms: {mine / (theirs + commit):.2f}x their sum"
    )


def size(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()) / 1e6


async def converse(url, proxy, turns):
    async def one(session, name):
        messages = []
        for turn in range(turns):
            messages.append({"role": "user", "content": prose(f"{name}-{turn}?", WORDS)})
            body = orjson.dumps({"model": "gpt-4o", "stream": True, "messages": messages})
            route = f"{url}/v1/chat/completions?seed={name}-{turn}&words={WORDS}"
            async with session.post(route, data=body) as response:
                assert (await response.read()).endswith(b"[DONE]\n\n")
            messages.append({"role": "assistant", "content": prose(f"{name}-{turn}", WORDS)})

    async with aiohttp.ClientSession(proxy=proxy, headers=HEADERS) as session:
        await asyncio.gather(*(one(session, name) for name in range(CONVERSATIONS)))


def delta_channel(folder, turns):
    from langchain_core.messages import AIMessage, HumanMessage
    from langgraph.channels import DeltaChannel
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import StateGraph

    def extend(messages, writes):
        return [*messages, *(message for write in writes for message in write)]

    def model(state, config):
        seed = f"{config['configurable']['thread_id']}-{len(state['messages']) // 2}"
        return {"messages": [AIMessage(prose(seed, WORDS))]}

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(extend)]

    builder = StateGraph(State).add_node(model).set_entry_point("model")
    with SqliteSaver.from_conn_string(f"{folder}/peer.sqlite") as saver:
        graph = builder.compile(checkpointer=saver)
        for turn in range(turns):
            for name in range(CONVERSATIONS):
                question = {"messages": [HumanMessage(prose(f"{name}-{turn}?", WORDS))]}
                graph.invoke(question, {"configurable": {"thread_id": name}}, durability="sync")


def disk():
    sizes = {}
    for turns in (100, 200):
        with tempfile.TemporaryDirectory() as folder, echo() as (url, _):
            with ours(folder) as proxy:
                uvloop.run(converse(url, proxy, turns))
                running = size(f"{folder}/.missionlog")
            sizes[turns] = size(f"{folder}/.missionlog")
        print(f"{turns} turns: {sizes[turns]:.1f} MB after a stop, {running:.1f} MB before it")
    with tempfile.TemporaryDirectory() as folder:
        delta_channel(folder, 200)
        print(f"DeltaChannel: {size(folder):.1f} MB; ours is {sizes[200] / size(folder):.2f}x")
    print(f"Twice the turns take {sizes[200] / sizes[100]:.2f}x the disk")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, disk)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()
