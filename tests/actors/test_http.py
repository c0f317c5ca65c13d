"""`ctx.http`: requests as journaled calls."""

import asyncio
import json

import httpx
import pytest
from missionlog.serve.server import reserved
from rig import attached, chain, contents
from thinkers import eventually
from upstream import upstream
from wired import everything, exchanges, wired


@pytest.fixture
async def server():
    async with upstream() as running:
        yield running


async def test_after_a_crash_requests_are_answered_from_the_log(tmp_path, server):
    seen, reached = [], asyncio.Event()

    async def agent(ctx):
        login = {"password": "hunter2-hunter2"}
        answers = await asyncio.gather(
            ctx.http.post(f"{server.url}/echo?encoding=gzip&cookie=id={'c' * 20}", json=login),
            ctx.http.post(server.url, files={"file": b"\xff" * 9000}),
            ctx.http.get(f"{server.url}/stream"),
        )
        seen.append([(a.status_code, a.content, a.headers["content-type"]) for a in answers])
        assert answers[0].json() == login and "id" in answers[0].cookies
        if not reached.is_set():
            reached.set()
            await asyncio.Future()

    async with wired(tmp_path, agent=agent) as live:
        mission = await live.begin(chain("agent"))
        await reached.wait()
    async with wired(tmp_path, agent=agent) as live:
        assert (await live.rest(mission))["error"] is None
        calls = [event for event in await live.events(mission) if event["type"] == "CallStarted"]
        recorded = await exchanges(live, mission)
    assert seen == [seen[0]] * 2 and len(server.received) == 3
    assert [call["effect"] for call in calls] == ["write", "write", "read"]
    assert {(one["step"], one["call"]) for one in recorded} == {("agent", c["key"]) for c in calls}


async def test_a_stream_reaches_the_code_live_and_may_be_left_early(tmp_path, server):
    server.chunks = [b"first", None]

    async def agent(ctx):
        async with ctx.http.stream("POST", f"{server.url}/stream") as response:
            return await anext(response.aiter_text())

    async with wired(tmp_path, agent=agent) as live:
        body = await live.run(chain("agent"))
    assert (contents(body), body["in_doubt"]) == ({"agent": "first"}, 0)


async def test_a_write_with_no_answer_is_in_doubt_and_can_be_settled(tmp_path, server):
    async def agent(ctx):
        return (await ctx.http.put(f"{server.url}/drop", json={"cents": 42})).json()

    async with wired(tmp_path, agent=(agent, {"retries": 2})) as live:
        assert (await live.run(chain("agent")))["status"] == "waiting"
        [approval] = (await live.client.approvals())["approvals"]
        assert json.loads(approval["body"]["inline"]) == {"cents": 42}
        assert contents(await live.settle("result", {"id": 7})) == {"agent": '{"id": 7}'}
    assert len(server.received) == 1


async def test_a_write_that_was_never_sent_leaves_no_doubt(tmp_path):
    async def agent(ctx):
        with pytest.raises(httpx.ConnectError, match="did not send"):
            await ctx.http.post(f"http://127.0.0.1:{port}")

    with reserved("127.0.0.1", 0) as port:
        async with wired(tmp_path, agent=agent) as live:
            body = await live.run(chain("agent"))
    assert (body["status"], body["in_doubt"]) == ("completed", 0)


@pytest.mark.parametrize(
    ("method", "status", "sent"), [("GET", 500, 2), ("POST", 429, 2), ("POST", 500, 1)]
)
async def test_a_retry_sends_again_only_what_is_safe(tmp_path, server, method, status, sent):
    server.statuses = [status]

    async def agent(ctx):
        (await ctx.http.request(method, server.url)).raise_for_status()

    async with wired(tmp_path, agent=(agent, {"retries": 1})) as live:
        body = await live.run(chain("agent"))
    assert (len(server.received), body["status"]) == (sent, "completed" if sent == 2 else "waiting")


async def test_a_file_for_an_outside_agent_shows_no_secret_in_base64(tmp_path):
    [file] = files = attached({"keys.json": '{"password": "hunter2hunter2"}'})
    async with upstream() as server, wired(tmp_path, legacy={"url": server.url}) as live:
        mission = await live.begin(chain("legacy", files=files))
        await eventually(lambda: server.received)
        assert file["base64"] in str(server.received)
        assert await exchanges(live, mission)
        assert file["base64"].encode() not in await everything(live)
