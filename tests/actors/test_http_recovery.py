"""`ctx.http` after error statuses, redirects, and a connection to the recorder that breaks."""

import asyncio
import gzip
import json
from contextlib import asynccontextmanager

import httpx
import pytest
from aiohttp import web
from missionlog.actors.web import transport
from missionlog.gateway.recorder.addon import refusal
from rig import chain, contents
from upstream import upstream
from wired import wired
from yarl import URL

BODY = json.dumps({"receipt": "r-17", "password": "hunter2-hunter2", "pad": "x" * 40}).encode()
COMPRESSED = gzip.compress(BODY)
STATUS_LINE = b"HTTP/1.1 200 OK\r\n"
RESPONSES = {
    "length": STATUS_LINE + b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY),
    "chunked": STATUS_LINE
    + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY),
    "until close": b"HTTP/1.0 200 OK\r\n\r\n" + BODY,
    "gzip": STATUS_LINE
    + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s" % (len(COMPRESSED), COMPRESSED),
}


@asynccontextmanager
async def serve_tcp(handle):
    async def handle_and_close(reader, writer):
        try:
            await handle(await reader.readuntil(b"\r\n\r\n"), writer)
        finally:
            writer.close()

    server = await asyncio.start_server(handle_and_close, "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()


def route_through(ctx, relay_url):
    ctx.work.resources.pool._session._default_proxy = URL(relay_url)


async def read_from_recorder(live, request, last_bytes):
    """Return the recorder's response to `request` up to `last_bytes`, and the open connection."""
    reader, writer = await asyncio.open_connection("127.0.0.1", live.settings.site.recorder)
    writer.write(request)
    return await reader.readuntil(last_bytes), writer


@pytest.mark.parametrize("framing", RESPONSES)
async def test_a_logged_response_reaches_the_code_whole_wherever_it_is_cut(tmp_path, framing):
    requests, cut_lengths = [], range(0, len(RESPONSES[framing]) + 40, 7)
    last_bytes = {"length": BODY, "gzip": COMPRESSED}.get(framing, b"\r\n0\r\n\r\n")

    async def respond(request, writer):
        requests.append(request)
        writer.write(RESPONSES[framing])

    async def relay(request, writer):
        # The end of a response leaves the recorder only after its commit.
        response, connection = await read_from_recorder(live, request, last_bytes)
        writer.write(response[: cut_lengths[len(requests) - 1]])
        connection.close()

    async def agent(ctx):
        route_through(ctx, relay_url)
        for length in cut_lengths:
            response = await ctx.http.post(f"{url}/{length}")
            assert (response.status_code, response.content) == (200, BODY)

    async with (
        serve_tcp(respond) as url,
        serve_tcp(relay) as relay_url,
        wired(tmp_path, agent=agent) as live,
    ):
        body = await live.run(chain("agent"))
    assert (body["status"], body["error"], len(requests)) == ("completed", None, len(cut_lengths))


@pytest.mark.parametrize("framing", ["length", "chunked", "until close"])
async def test_a_write_is_held_if_its_response_is_cut_before_the_commit(tmp_path, framing):
    requests = []

    async def respond(request, writer):
        requests.append(request)
        writer.write(RESPONSES[framing].partition(b"r-17")[0])
        await asyncio.Future()

    async def relay(request, writer):
        response, connection = await read_from_recorder(live, request, b"receipt")
        writer.write(response)
        connection.close()

    async def agent(ctx):
        route_through(ctx, relay_url)
        return (await ctx.http.post(url)).text

    async with (
        serve_tcp(respond) as url,
        serve_tcp(relay) as relay_url,
        wired(tmp_path, agent=(agent, {"retries": 2})) as live,
    ):
        assert (await live.run(chain("agent")))["status"] == "waiting"
        assert contents(await live.settle("result", {"id": 7})) == {"agent": '{"id": 7}'}
    assert len(requests) == 1


@pytest.mark.parametrize("stored_name", ["_ErrorStatus", "_Busy"])
async def test_a_5xx_and_a_broken_body_reach_the_code_again_on_a_resume(
    tmp_path, monkeypatch, stored_name
):
    stored_class = type(stored_name, (Exception,), {"__module__": transport.__name__})
    monkeypatch.setattr(transport, "_ErrorStatus", stored_class)
    observations, has_finished = [], asyncio.Event()

    async def agent(ctx):
        response, text = await ctx.http.post(server.url, content=b"busy"), ""
        with pytest.raises(httpx.ReadError):
            async with ctx.http.stream("POST", f"{server.url}/broken") as stream:
                async for piece in stream.aiter_text():
                    text += piece
        observations.append((response.status_code, response.text, stream.status_code, text))
        if not has_finished.is_set():
            has_finished.set()
            await asyncio.Future()

    async with upstream() as server:
        server.statuses, server.chunks = [503], [b"half"]
        async with wired(tmp_path, agent=agent) as live:
            mission = await live.begin(chain("agent"))
            await has_finished.wait()
        monkeypatch.undo()
        async with wired(tmp_path, agent=agent) as live:
            assert (await live.rest(mission))["status"] == "completed"
    assert (observations, len(server.received)) == ([(503, "busy", 200, "half")] * 2, 2)


async def test_a_server_that_relays_a_recorders_502_proves_nothing(tmp_path):
    async def relay_refusal(request, body):
        response = refusal(502, "the connection was refused.")
        return web.Response(status=502, body=response.content, headers=dict(response.headers))

    async def agent(ctx):
        (await ctx.http.post(f"{server.url}/order")).raise_for_status()

    async with upstream() as server, wired(tmp_path, agent=(agent, {"retries": 2})) as live:
        server.routes["order"] = relay_refusal
        assert (await live.run(chain("agent")))["status"] == "waiting"
    assert len(server.received) == 1


async def test_the_pool_does_not_resend_a_put_on_a_reused_connection(tmp_path):
    async def agent(ctx):
        await ctx.http.get(server.url)
        await ctx.http.put(f"{server.url}/drop")

    async with upstream() as server, wired(tmp_path, agent=agent) as live:
        assert (await live.run(chain("agent")))["status"] == "waiting"
    assert [request.method for request, _ in server.received] == ["GET", "PUT"]


@pytest.mark.parametrize(("status", "methods"), [(303, "POST GET GET"), (307, "POST " * 4)])
async def test_only_a_write_that_a_redirect_rejected_is_resent(tmp_path, status, methods):
    async def redirect(request, body):
        return web.Response(status=status, headers={"Location": "/receipt"})

    async def agent(ctx):
        for _ in range(2):
            response = await ctx.http.post(f"{server.url}/order", follow_redirects=True)
        return response.status_code

    async with upstream() as server, wired(tmp_path, agent=agent) as live:
        server.routes["order"], server.statuses = redirect, [429]
        assert contents(await live.run(chain("agent"))) == {"agent": "200"}
    assert [request.method for request, _ in server.received] == methods.split()


async def test_a_request_with_a_key_follows_a_redirect(tmp_path):
    async def redirect(request, body):
        return web.Response(status=303, headers={"Location": "/receipt"})

    async def agent(ctx):
        options = {"follow_redirects": True, "extensions": {"key": "order 7"}}
        return [(await ctx.http.post(f"{server.url}/order", **options)).status_code for _ in "ab"]

    async with upstream() as server, wired(tmp_path, agent=agent) as live:
        server.routes["order"] = redirect
        assert contents(await live.run(chain("agent"))) == {"agent": "[200, 200]"}
    assert len(server.received) == 2


async def test_a_refusal_inside_a_call_does_not_cover_its_earlier_write(tmp_path):
    async def charge_and_notify(ctx):
        await ctx.http.post(server.url)
        await ctx.http.post(closed_url)

    async def agent(ctx):
        await ctx.call("charge", lambda: charge_and_notify(ctx))

    async with serve_tcp(None) as closed_url:
        pass
    async with upstream() as server, wired(tmp_path, agent=(agent, {"retries": 2})) as live:
        assert (await live.run(chain("agent")))["status"] == "waiting"
    assert len(server.received) == 1


@pytest.mark.parametrize(
    ("first_copy", "expected_status"),
    [
        ("lost", "completed"),
        ("after resend", "completed"),
        ("before resend", "completed"),
        ("unanswered", "waiting"),
    ],
)
async def test_an_unrecorded_write_is_resent_and_arrives_once(
    tmp_path, first_copy, expected_status
):
    copies, received = [], []

    async def respond(request, writer):
        received.append(request)
        if first_copy != "unanswered":
            writer.write(STATUS_LINE + b"Content-Length: 0\r\n\r\n")

    async def forward(request):
        try:
            response, connection = await read_from_recorder(live, request, b"\r\n\r\n")
        except asyncio.IncompleteReadError:
            return b""
        connection.close()
        return response

    async def relay(request, writer):
        copies.append(request)
        if len(copies) == 1:
            return
        if first_copy in ("before resend", "unanswered"):
            await forward(copies[0])
        response = await forward(request)
        if first_copy == "after resend":
            assert b" 503 " in await forward(copies[0])
        writer.write(response)

    async def agent(ctx):
        route_through(ctx, relay_url)
        assert (await ctx.http.post(url)).status_code == 200

    retry_count = 2 if first_copy == "unanswered" else 0
    async with (
        serve_tcp(respond) as url,
        serve_tcp(relay) as relay_url,
        wired(tmp_path, agent=(agent, {"retries": retry_count})) as live,
    ):
        mission = await live.begin(chain("agent"))
        assert (await live.rest(mission))["status"] == expected_status
        assert len((await live.client.traffic(mission))["exchanges"]) == 2
    assert (len(copies), len(received)) == (2, 1)
