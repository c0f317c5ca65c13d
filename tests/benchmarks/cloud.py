"""Regions side by side, and what a price list of 100 MB does to other missions."""

import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from missionlog.examples.cloud.standin import PASSWORD, USERNAME
from missionlog.gateway import Client
from servers import TOKEN, free_port, missionlog, process

STAND_IN = """
import sys, threading
from missionlog.examples.cloud.standin import serving
with serving(int(sys.argv[1])) as cloud:
    cloud.delay, cloud.price_padding = float(sys.argv[2]), int(sys.argv[3])
    threading.Event().wait()
"""
RELAY = {"workflow": [{"from": "start", "to": "agent_a"}, {"from": "agent_a", "to": "end"}]}


def timed(act):
    began = time.perf_counter()
    act()
    return time.perf_counter() - began


def measure(delay, padding, act):
    command = [sys.executable, "-c", STAND_IN, str(port := free_port()), str(delay), str(padding)]
    with process(command, port, "/spider/healthcheck") as (url, _):
        tools = {"cloud": {"builtin": "cloudhawk", "url": f"{url}/spider"}}
        with (
            tempfile.TemporaryDirectory() as folder,
            missionlog(folder, {"tools": tools}) as (ours, _),
            Client(ours, TOKEN) as client,
        ):
            client.connections(), client.tools()
            act(client)


def regions(client):
    one = timed(lambda: client.compare("aws:ap-northeast-2"))
    three = timed(lambda: client.compare("aws:us-east-1", "azure:westus", "gcp:us-central1"))
    print(f"0.5 s a request: one region {one:.2f} s, three {three:.2f} s ({three / one:.2f}x)")


def prices(client):
    def relay():
        return timed(lambda: client.launch(RELAY | {"mission": "hello"}, wait=60))

    quiet, busy = [relay() for _ in range(40)][10:], []
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(timed, lambda: client.compare("aws:us-east-1"))
        while not asking.done():
            busy.append(relay())
    print(f"100 MB of prices: {asking.result():.1f} s")
    for name, times in ("before", quiet), ("meanwhile", busy):
        middle, worst = statistics.median(times) * 1e3, max(times) * 1e3
        print(f"A relay mission {name}: median {middle:.0f} ms, worst {worst:.0f} ms")


if __name__ == "__main__":
    os.environ |= {"SPIDER_USERNAME": USERNAME, "SPIDER_PASSWORD": PASSWORD}
    measure(0.5, 0, regions)
    measure(0, 100_000_000, prices)
