"""Rounds of a `react` agent beside LangChain's agent: 64 conversations at once, and round 200."""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import pairwise

import aiohttp
import httpx
import servers
import uvloop
from missionlog.actors.mission import for_one
from recorder import mitmdump

AT_ONCE, BOTH = 64, (True, False)
# The checkpointer, the pool of each of two workers, whether it streams, whether it has the proxy
PEERS = [
    (*saver, streams, True)
    for saver in (("langgraph-sqlite", 4), ("langgraph-postgres", 8))
    for streams in BOTH
]


async def load(urls, rounds, callers, seconds):
    """Rounds per second. Every conversation is checked."""
    done, began = [], time.perf_counter()

    async def call(session, url):
        while not done or time.perf_counter() < began + seconds:
            async with session.post(url, json=for_one(f"agent{rounds}", "Go")) as response:
                answer = await response.json()
            assert (answer["status"], answer["spent"]["calls"]) == ("completed", 2 * rounds - 1)
            done.append(rounds)

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, headers=servers.HEADERS) as session:
        await asyncio.gather(*(call(session, urls[n % len(urls)]) for n in range(callers)))
    return sum(done) / (time.perf_counter() - began)


def measure(name, urls_of, model, seconds):
    uvloop.run(load(urls_of(10), 10, 8, 2))
    rate = uvloop.run(load(urls_of(10), 10, AT_ONCE, seconds))
    uvloop.run(load(urls_of(200), 200, 1, 0))
    times = httpx.get(f"{model}/times").json()
    late = statistics.median(b - a for a, b in pairwise(times)) * 1000
    print(f"{name}: {rate:,.0f} rounds/s, round 200 {late:.1f} ms", flush=True)
    return rate, late


def measure_ours(model, seconds):
    agent = {"kind": "react", "tools": ["samples.echo"], "compaction": False, "rounds": 200}
    file = {
        "models": {f"m{n}": {"model": "gpt-4o", "base_url": f"{model}/{n}"} for n in (10, 200)},
        "agents": {f"agent{n}": {**agent, "model": f"m{n}"} for n in (10, 200)},
    }
    with tempfile.TemporaryDirectory() as folder, servers.missionlog(folder, file) as (url, _):
        return measure("missionlog", lambda _: [f"{url}/api/missions?wait=600"], model, seconds)


def measure_peer(peer, model, seconds):
    name, pool, streams, proxied = peer
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        database = folder if "sqlite" in name else stack.enter_context(servers.postgres())
        more = {"PEER_MODEL": model, "PEER_STREAMS": "1" * streams, "no_proxy": "", "NO_PROXY": ""}
        more["http_proxy"] = stack.enter_context(mitmdump(folder, model)) if proxied else ""
        urls = stack.enter_context(servers.peer(name, database, pool, 2, "agent_peer", **more))
        return measure(peer, lambda rounds: [f"{url}/{rounds}" for url in urls], model, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    port, ours, theirs, peers = servers.free_port(), [], defaultdict(list), PEERS
    with servers.process([sys.executable, "model.py", str(port)], port, cwd=servers.HERE) as (
        url,
        _,
    ):
        # The systems take turns, and only the better checkpointer runs again.
        for _ in range(options.rounds):
            ours.append(measure_ours(url, options.seconds))
            for peer in peers:
                theirs[peer].append(measure_peer(peer, url, options.seconds))
            best = max(theirs, key=lambda peer: theirs[peer][0][0] * peer[3])[:2]
            peers = [(*best, streams, proxied) for proxied in BOTH for streams in BOTH]
    rate, late = map(statistics.median, zip(*ours, strict=True))
    print(f"Medians. missionlog: {rate:,.0f} rounds/s, round 200 {late:.1f} ms")
    for peer, figures in theirs.items():
        its_rate, its_late = map(statistics.median, zip(*figures, strict=True))
        print(
            f"{peer}: {its_rate:,.0f} rounds/s, ours {rate / its_rate:.2f}x;"
            f" round 200 {its_late:.1f} ms, ours {late / its_late:.2f}x"
        )


if __name__ == "__main__":
    main()
