"""Durable steps per second and the time of one mission, for Missionlog and its peers in one run."""

import argparse
import asyncio
import statistics
import tempfile
import time
from collections import defaultdict

import aiohttp
import orjson
import servers
import uvloop
from workloads import SIZES, STEPS, mission

AT_ONCE = 64
# The name, the pool of each worker, and the number of workers.
PEERS = [
    ("langgraph-sqlite", 1, 2),
    ("langgraph-sqlite", 4, 2),
    ("langgraph-postgres", 1, 2),
    ("langgraph-postgres", 8, 2),
    ("dbos-threads", 20, 2),
    ("dbos-async", 20, 2),
]


async def load(urls, workload, callers, seconds):
    """Returns the time of each mission, and the time of them all. Every answer is checked."""
    body, times = orjson.dumps(mission(workload)), []
    began = time.perf_counter()

    async def call(session, url):
        while (start := time.perf_counter()) < began + seconds:
            async with session.post(url, data=body, headers=servers.HEADERS) as response:
                answer = orjson.loads(await response.read())
            times.append(time.perf_counter() - start)
            assert answer["status"] == "completed", answer
            sizes = [len(answer["results"][step]["content"]) for step in STEPS]
            assert sizes == [SIZES[workload]] * len(STEPS)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(call(session, urls[n % len(urls)]) for n in range(callers)))
    return times, time.perf_counter() - began


def measure(name, urls_of, options):
    figures = {}
    for workload in options.workloads:
        urls = urls_of(workload)
        uvloop.run(load(urls, workload, AT_ONCE, 2))  # starts actors and fills pools
        times, total = uvloop.run(load(urls, workload, AT_ONCE, options.seconds))
        alone, _ = uvloop.run(load(urls, workload, 1, options.seconds / 4))
        figures[workload] = len(times) * len(STEPS) / total, statistics.median(alone) * 1000
    cells = (f"{w} {rate:,.0f} steps/s, {ms:.1f} ms" for w, (rate, ms) in figures.items())
    print(f"{name}: {' | '.join(cells)}", flush=True)
    return figures


def measure_ours(options):
    with tempfile.TemporaryDirectory() as folder, servers.missionlog(folder) as (url, _):
        return measure("missionlog", lambda _: [f"{url}/api/missions?wait=600"], options)


def measure_peer(name, pool, workers, options):
    with (
        tempfile.TemporaryDirectory() if "sqlite" in name else servers.postgres() as database,
        servers.peer(name, database, pool, workers) as urls,
    ):
        label = f"{name}, pool {pool}, {workers} workers"
        return measure(label, lambda workload: [f"{url}/{workload}" for url in urls], options)


def medians(rounds, workload):
    return [
        statistics.median(column) for column in zip(*(one[workload] for one in rounds), strict=True)
    ]


def leaders(theirs, workload):
    """The peer with the most steps per second, and the one that is quickest with one mission."""
    figures = {peer: medians(rounds, workload) for peer, rounds in theirs.items()}
    return max(figures, key=lambda p: figures[p][0]), min(figures, key=lambda p: figures[p][1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", default=list(SIZES), choices=SIZES)
    options = parser.parse_args()
    ours, theirs, peers = [], defaultdict(list), PEERS
    # The systems take turns, since a shared machine's speed drifts. Only leaders run again.
    for _ in range(options.rounds):
        ours.append(measure_ours(options))
        for peer in peers:
            theirs[peer].append(measure_peer(*peer, options))
        peers = sorted({peer for name in options.workloads for peer in leaders(theirs, name)})
    for workload in options.workloads:
        (rate, ms), (most, quickest) = medians(ours, workload), leaders(theirs, workload)
        best_rate, best_ms = (
            medians(theirs[most], workload)[0],
            medians(theirs[quickest], workload)[1],
        )
        print(
            f"{workload}: {rate:,.0f} steps/s, {rate / best_rate:.2f}x {most} at {best_rate:,.0f};"
            f" one mission {ms:.1f} ms, {ms / best_ms:.2f}x {quickest} at {best_ms:.1f}"
        )


if __name__ == "__main__":
    main()
