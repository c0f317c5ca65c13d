"""Memory of missions in flight, queries and restarts on a large log, and the time to start."""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import httpx
import psutil
import servers
import uvloop
from missionlog.events.log import Log
from missionlog.events.requests import Append, Find
from missionlog.events.rows import decode, seal
from workloads import mission

IN_FLIGHT = 10_000
BARE_SERVE = """
import signal, sys, time
from pathlib import Path
from missionlog.actors.home import Home
from missionlog.serve.driver import private

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with private(Home(Path.cwd())):  # a Ray that stays on loopback, and nothing else of Missionlog
    from ray import serve

    serve.start(http_options={"port": int(sys.argv[1])})
    serve.run(serve.deployment(lambda: "ok", name="bare").bind())
    time.sleep(600)
"""


def client(url):
    return httpx.Client(base_url=url, headers=servers.HEADERS, timeout=600, verify=False)


def in_flight():
    async def launch(url, count):
        async def call(session):
            for _ in range(count // 50):
                async with session.post(f"{url}/api/missions", json=mission("slow")) as response:
                    last = await response.json()
            return last["missionId"]

        async with aiohttp.ClientSession(headers=servers.HEADERS) as session:
            latest = await asyncio.gather(*(call(session) for _ in range(50)))
        with client(url) as http:
            for one in latest:
                while "CallStarted" not in http.get(f"/api/mission/{one}/events").text:
                    time.sleep(0.1)

    with tempfile.TemporaryDirectory() as folder, servers.missionlog(folder) as (url, child):

        def memory():
            family = psutil.Process(child.pid).children(recursive=True)
            return sum(process.memory_full_info().pss for process in family)

        uvloop.run(launch(url, 50))
        before = memory()
        uvloop.run(launch(url, IN_FLIGHT))
        each = (memory() - before) / IN_FLIGHT / 1000
        with client(url) as http:
            assert http.get("/api/status").json()["missions"]["running"] == IN_FLIGHT + 50
    print(f"{IN_FLIGHT:,} missions in flight: {each:.0f} KB each")


def grow(home, sample, events):
    """Copies a real mission, 64 interleaved at a time, until the log has this many events."""
    log = Log(home)
    drafts = [seal(decode(row)) for row in log.read(sample)]
    made = []
    for _ in range((events // len(drafts) - log.find(Find())[0]) // 64):
        made += (names := [random.randbytes(12).hex() for _ in range(64)])
        for draft in drafts:
            for name in names:
                log.stage(Append(name, [draft], {}, {}, None, True), False)
        log.commit()
        log.index(only_if_due=True)
    log.close()
    return made


def large_log():
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        with servers.missionlog(folder) as (url, _), client(url) as http:
            sample = http.post("/api/missions?wait=60", json=mission("chain")).json()["missionId"]
        home, names = Path(folder, ".missionlog"), []
        for events in (500_000, 5_000_000):
            names += grow(home, sample, events)
            began = time.perf_counter()
            with servers.missionlog(folder) as (url, _), client(url) as http:
                times = {"restart": time.perf_counter() - began}
                routes = {"list": "/api/missions"}
                routes |= {name: f"/api/mission/{{}}/{name}" for name in ("status", "history")}
                for name, route in routes.items():
                    answers = (http.get(route.format(one)) for one in random.sample(names, 200))
                    spans = (one.raise_for_status().elapsed.total_seconds() for one in answers)
                    times[name] = statistics.median(spans)
            figures.append(times)
    for name, small in figures[0].items():
        large = figures[1][name]
        print(
            f"{name}: {small * 1000:,.1f} ms with 500,000 events,"
            f" {large * 1000:,.1f} ms with 5 million: {large / small:.2f}x"
        )


def start():
    def bare(folder):
        command = [sys.executable, "-c", BARE_SERVE, str(port := servers.free_port())]
        return servers.process(command, port, "/", cwd=folder)

    times = {servers.missionlog: [], bare: []}
    for _ in range(5):
        for server, spans in times.items():
            began = time.perf_counter()
            with tempfile.TemporaryDirectory() as folder, server(folder):
                spans.append(time.perf_counter() - began)
    ours, theirs = map(statistics.median, times.values())
    print(f"up: {ours:.1f} s, a bare Ray Serve app: {theirs:.1f} s: {ours / theirs:.2f}x")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (in_flight, large_log, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()
