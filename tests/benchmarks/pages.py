"""How the pages' speed depends on the size of a mission and of the log, and what they cost."""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
from missionlog.gateway import Client
from servers import HEADERS, HERE, TOKEN, missionlog
from workloads import STEPS

sys.path.append(str(HERE.parent))
from browsing import chromium, signed_in
from rig import chain

ROUND = 10  # seconds
AGENT = """
async def counter(ctx):
    for number in range(int(ctx.mission)):
        await ctx.call("count", str, number, effect="read")
"""


def timed(act):
    began = time.perf_counter()
    act()
    return time.perf_counter() - began


def shows(page, text):
    script = "text => document.querySelector('.page').innerText.includes(text)"
    page.wait_for_function(
        f"() => !!document.querySelector('.page') && ({script})({json.dumps(text)})"
    )


def opening(page, path, text):
    return timed(lambda: (page.goto(path), shows(page, text)))


def sliding(page, at):
    slider = page.locator("#time input[type=range]")
    return timed(lambda: (slider.fill(str(at)), shows(page, f"Event {at:,} of")))


def sizes(client, page):
    opened, slid = {100: [], 10_000: []}, {100: [], 10_000: []}
    for _ in range(3):
        for events in opened:  # a new mission each time, which no cache holds
            mission = client.launch(chain("counter", text=str(events // 2)), wait=120)["missionId"]
            opened[events].append(opening(page, f"/ui/mission?id={mission}", "Timeline"))
            slid[events] += [sliding(page, events * tenth // 10) for tenth in (9, 2, 7, 4, 8)]
    for name, times in ("Opening", opened), ("The slider", slid):
        small, large = map(statistics.median, times.values())
        print(f"{name}: {small:.2f} s at 100 events, {large:.2f} s at 10,000: {large / small:.2f}x")


def lists(url, client, page):
    async def fill(count):
        async with aiohttp.ClientSession(headers=HEADERS) as http:

            async def register(numbers):
                for number in numbers:
                    body = chain("counter", text=f"Job number {number}")
                    (await http.post(f"{url}/api/mission/register", json=body)).release()

            numbers = iter(range(client.missions()["total"], count))
            await asyncio.gather(*(register(numbers) for _ in range(64)))

    for count in (1_000, 100_000):
        with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop
            pool.submit(asyncio.run, fill(count)).result()
        page_time = statistics.median(opening(page, "/ui/", "1 to 20 of") for _ in range(5))
        asks = [{}, {"search": "number 77"}]
        times = [
            statistics.median(timed(lambda a=a: client.missions(limit=20, **a)) for _ in range(30))
            for a in asks
        ]
        query, search = (f"{one * 1e3:.0f} ms" for one in times)
        print(f"{count:,} missions: the page {page_time:.2f} s, its query {query}, search {search}")


async def steps_a_second(url, polls=()):
    """The chain of `throughput.py`, while the requests of some pages are made again."""
    done, body = 0, chain(*STEPS, steps={step: {"agent": "small"} for step in STEPS})
    async with aiohttp.ClientSession(
        headers=HEADERS, connector=aiohttp.TCPConnector(limit=0)
    ) as http:
        began = time.perf_counter()

        async def caller():
            nonlocal done
            while time.perf_counter() < began + ROUND:
                answer = await (await http.post(f"{url}/api/missions?wait=60", json=body)).json()
                done += answer["status"] == "completed"

        async def poll(after, address, data):
            await asyncio.sleep(after)
            async with http.post(address, data=data, raise_for_status=True) as answer:
                await answer.read()

        await asyncio.gather(*(caller() for _ in range(64)), *(poll(*one) for one in polls))
    return done * len(STEPS) / (time.perf_counter() - began)


def polls_of(page):
    began, seen = time.perf_counter(), []

    def note(request):
        if request.method == "POST":
            seen.append((time.perf_counter() - began, request.url, request.post_data))

    page.context.on("request", note)
    page.wait_for_timeout(ROUND * 1000)
    page.context.remove_listener("request", note)
    return seen


def crowd(url, client, page):
    def rate(polls=()):
        with ThreadPoolExecutor() as pool:
            return pool.submit(asyncio.run, steps_a_second(url, polls)).result()

    waiting = client.register(chain("counter"))["missionId"]  # its page keeps asking
    paths = ["", f"mission?id={waiting}", "overview", "approvals", "chat"] * 2
    page.goto("about:blank")
    rate()
    rates = {"no page": [], "ten pages": [], "their requests, with no browser": []}
    alone, watched, asked = rates.values()
    for _ in range(3):
        alone.append(rate())
        tabs = [page.context.new_page() for _ in paths]
        for tab, path in zip(tabs, paths, strict=True):
            tab.goto(f"/ui/{path}")
        page.wait_for_timeout(3_000)
        polls = polls_of(page)
        watched.append(rate())
        for tab in tabs:
            tab.close()
        page.wait_for_timeout(1_000)
        asked.append(rate(polls))
    for name, found in rates.items():
        middle = statistics.median(found)
        print(f"Steps/s with {name}: {middle:,.0f}, {middle / statistics.median(alone):.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        Path(folder, "counting.py").write_text(AGENT)
        agents = {"counter": "counting:counter", "small": "workloads:chain"}
        agents = {name: {"kind": "python", "entry": entry} for name, entry in agents.items()}
        with (
            missionlog(folder, {"agents": agents}) as (url, _),
            Client(url, TOKEN) as client,
            signed_in(browser, url, TOKEN, bypass_csp=True) as page,
        ):
            wanted = sys.argv[1:] or ["sizes", "lists", "crowd"]
            if "sizes" in wanted:
                sizes(client, page)
            if "lists" in wanted:
                lists(url, client, page)
            if "crowd" in wanted:
                crowd(url, client, page)
