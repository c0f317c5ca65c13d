"""On hosts of its own: `scaling`, `recovery`, the long run of `faults`, or a `soak`. Needs root."""

import argparse
import asyncio
import statistics
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from missionlog.gateway import AsyncClient

sys.path.insert(0, str(Path(__file__).parents[1]))
from faults import Run
from hosts import SWITCH, TOKEN, fleet, switch
from project import until
from rig import chain
from world import world

_START = """
import time, ray
ray.init("auto", logging_level="error", runtime_env={"env_vars": {"PYTHONHASHSEED": "0"}})
@ray.remote(resources={"worker": 0.1})
class Empty:
    def ready(self): pass
for _ in range(7):
    began = time.perf_counter()
    ray.get((actor := Empty.remote()).ready.remote())
    print("took", time.perf_counter() - began)
    ray.kill(actor)
    time.sleep(1)
"""


async def load(cluster, mission, callers, seconds):
    """Completed missions per second."""
    began, done = time.perf_counter(), []

    async def call(client):
        while time.perf_counter() < began + seconds:
            done.append((await client.launch(mission, wait=600))["status"])

    async with AsyncClient(cluster.url, TOKEN) as client:
        await asyncio.gather(*(call(client) for _ in range(callers)))
    assert set(done) == {"completed"}
    return len(done) / (time.perf_counter() - began)


def scaling(outside, options):
    rates, mission = {}, chain("a", "b", text="0.25", steps={s: {"agent": "napper"} for s in "ab"})
    for size in (1, 3):
        with fleet(size, outside.url) as cluster:
            cluster.up()
            asyncio.run(load(cluster, mission, 64, 8))
            rates[size] = 2 * asyncio.run(load(cluster, mission, 64, 20))
    print(f"Steps/s: {rates[1]:.1f} on 1 node, {rates[3]:.1f} on 3: {rates[3] / rates[1]:.2f}x")


def recovery(outside, options):
    with fleet(2, outside.url) as cluster:
        printed = cluster.head.run(sys.executable, "-c", _START).splitlines()
        bare = statistics.median(float(line[5:]) for line in printed if line.startswith("took"))
        cluster.up()
        times = []
        for _ in range(7):
            hold = f"{cluster.client.launch(chain('holder'))['missionId']}/hold"
            until(lambda hold=hold: hold in outside.received)
            time.sleep(1)
            [agent] = [p for p in cluster.workers[0].processes() if "AgentShell" in p.name()]
            began = time.perf_counter()
            agent.kill()
            until(lambda hold=hold: outside.count()[hold] == 2)
            times.append(time.perf_counter() - began)
            outside.released[hold.partition("/")[0]].set()
    ours = statistics.median(times)
    print(f"Work goes on after {ours:.2f} s; an empty actor takes {bare:.2f} s: {ours / bare:.2f}x")


def faults(outside, options):
    with fleet(3, outside.url) as cluster:
        cluster.up()
        run = Run(cluster, outside, missions=1_000, faults=50, seed=options.seed)
        run.suffer()
        doubts = run.settle()
        run.audit()
    print(dict(Counter(fault.kind for fault in run.faults)))
    print(
        f"{len(run.missions):,} missions, {len(outside.received):,} writes, {doubts} doubts: good"
    )


def _usage(cluster):
    memory, descriptors, processes = Counter(), 0, 0
    for process in (process for host in cluster.hosts for process in host.processes()):
        with suppress(psutil.Error):
            memory[process.name()] += process.memory_full_info().pss >> 20
            descriptors, processes = descriptors + process.num_fds(), processes + 1
    return (
        f"{memory.total():,} MB, {descriptors:,} descriptors, {processes} processes; {dict(memory)}"
    )


def soak(outside, options):
    with fleet(3, outside.url) as cluster:
        cluster.up()
        for minute in range(1, options.minutes + 1):
            rate = asyncio.run(load(cluster, chain("payer"), 24, 60))
            outside.received.clear()
            print(f"Minute {minute}: {rate * 60:,.0f} missions, {_usage(cluster)}", flush=True)


def main():
    parts = {part.__name__: part for part in (scaling, recovery, faults, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=int, default=20)
    options = parser.parse_args()
    with switch(), world(SWITCH) as outside:
        parts[options.part](outside, options)


if __name__ == "__main__":
    main()
