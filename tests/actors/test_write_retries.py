"""How often the HTTP request inside a `ctx.call` arrives, in a step that has retries."""

import asyncio
import json
import subprocess
import uuid
from contextlib import suppress

import httpx
import openai
import pytest
import requests
from faulty_service import serve_faults
from missionlog.actors import CallError
from rig import chain, contents, rig
from thinkers import thinking
from wired import proxy_of, wired
from write_server import run_write_server

RETRIES = {"retries": 2}


@pytest.fixture
def server():
    with run_write_server() as running:
        yield running


def post_charge(url, key=None, **options):
    response = requests.post(url, b"charge", headers={"Idempotency-Key": key}, **options)
    response.raise_for_status()
    return response.status_code


def parse_wrongly(url):
    return json.loads(requests.post(url).text[1:])


def run_curl(url):
    subprocess.run(["curl", "-sd", "a", "-m", "0.2", url], check=True)


def call_openai(url):
    openai.OpenAI(base_url=url, api_key="dummy").post("/charges", cast_to=object, body={})


@pytest.mark.parametrize(
    ("function", "script", "status", "arrival_count"),
    [
        (post_charge, "503", "waiting", 1),
        (post_charge, "drop", "waiting", 1),
        (parse_wrongly, "200", "waiting", 1),
        (run_curl, "hang", "waiting", 1),
        (call_openai, "504", "waiting", 1),
        (post_charge, "429-200", "completed", 2),
        (lambda url: post_charge(url, "order-7"), "drop-200", "completed", 2),
        (lambda url: post_charge(url, uuid.uuid4().hex), "drop-200", "waiting", 1),
    ],
)
async def test_step_retry(tmp_path, server, function, script, status, arrival_count):
    async def agent(ctx):
        return await ctx.call("charge", function, server.get_url(script))

    async with rig(tmp_path, agent=(agent, RETRIES)) as live:
        assert (await live.run(chain("agent")))["status"] == status
    assert len(server.scripts) == arrival_count


async def test_code_that_catches_the_sdk_error_is_not_held(tmp_path, server):
    async def agent(ctx):
        try:
            await ctx.call("charge", call_openai, server.get_url("500"))
        except openai.APIError:
            return "caught"

    async with rig(tmp_path, agent=(agent, RETRIES)) as live:
        assert contents(await live.run(chain("agent"))) == {"agent": "caught"}
    assert len(server.scripts) == 1


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_recorder_that_cannot_connect_has_sent_nothing(tmp_path, server, scheme):
    urls = [server.refused_url.replace("http", scheme), server.get_url("200")]

    def charge():
        bundle = str(live.settings.home.bundle)
        return post_charge(urls.pop(0), proxies={"all": proxy}, verify=bundle)

    async def agent(ctx):
        return await ctx.call("charge", charge)

    async with wired(tmp_path, agent=(agent, RETRIES)) as live:
        _, proxy = await proxy_of(live)
        assert (await live.run(chain("agent")))["status"] == "completed"
        urls.append(server.get_url("502"))
        assert (await live.run(chain("agent")))["status"] == "waiting"
    assert server.scripts == ["200", "502"]


@pytest.mark.parametrize(
    ("script", "headers", "status", "arrival_count"),
    [
        ("drop", {}, "waiting", 1),
        ("504", {}, "waiting", 1),
        ("429-429-200", {}, "completed", 4),
        ("drop-504-200", {"Idempotency-Key": "order-7"}, "completed", 4),
    ],
)
async def test_retry_loop_over_nested_ctx_http(
    tmp_path, server, script, headers, status, arrival_count
):
    async def agent(ctx):
        async def post_twice():
            with suppress(httpx.HTTPError):
                await ctx.http.post(server.get_url(script), headers=headers)
            (await ctx.http.post(server.get_url(script), headers=headers)).raise_for_status()

        await ctx.call("charge", post_twice)

    async with wired(tmp_path, agent=(agent, RETRIES)) as live:
        assert (await live.run(chain("agent")))["status"] == status
    assert len(server.scripts) == arrival_count


@pytest.mark.parametrize(("effect", "status"), [("write", "waiting"), ("read", "completed")])
async def test_nested_call_before_a_rejection(tmp_path, server, effect, status):
    async def agent(ctx):
        async def log_in_and_charge():
            await ctx.call("log in", post_charge, server.get_url("200"), effect=effect)
            await asyncio.to_thread(post_charge, server.get_url("429-200"))

        await ctx.call("charge", log_in_and_charge)

    async with rig(tmp_path, agent=(agent, RETRIES)) as live:
        assert (await live.run(chain("agent")))["status"] == status


async def test_nested_tool_call(tmp_path, server):
    """The tool's write comes before a refused connection, which alone would allow a retry."""

    async def agent(ctx):
        async def charge_and_notify():
            for _ in range(2):
                with suppress(CallError):
                    await ctx.tool(f"{ctx.mission}.charge")
                    break
            await asyncio.to_thread(post_charge, server.refused_url)

        await ctx.call("charge", charge_and_notify)

    faults = {"dropped": "dropped before head", "failing": "503", "limited": "429"}
    async with serve_faults(faults.values()) as services:
        tools = {
            name: {"url": f"{services[fault].url}/mcp", "approve": "never"}
            for name, fault in faults.items()
        }
        settings = RETRIES | {"tools": ["*"]}
        async with thinking(tmp_path, None, tools, agent=(agent, settings)) as live:
            for name in faults:
                assert (await live.run(chain("agent", text=name)))["status"] == "waiting"
    assert [service.write_count for service in services.values()] == [1, 1, 2]


async def test_caught_exception_is_the_same_after_a_crash(tmp_path):
    observations, has_caught = [], asyncio.Event()

    async def agent(ctx):
        class DeclinedError(Exception):
            pass

        def run_program():
            try:
                subprocess.run("echo no >&2; exit 3", shell=True, check=True, capture_output=True)
            except subprocess.CalledProcessError as error:
                raise DeclinedError((1, 2)) from error

        try:
            await ctx.call("run", run_program)
        except DeclinedError as error:
            observations.append((type(error) is DeclinedError, error.args, error.__cause__.stderr))
        if not has_caught.is_set():
            has_caught.set()
            await asyncio.Future()

    async with rig(tmp_path, agent=agent) as live:
        mission_id = await live.begin(chain("agent"))
        await has_caught.wait()
    async with rig(tmp_path, agent=agent) as live:
        assert (await live.rest(mission_id))["status"] == "completed"
    assert observations == [(True, ((1, 2),), b"no\n")] * 2
