"""The relay, outside agents and their callbacks, and commands from another hub."""

import asyncio
import json

import httpx
import pytest
from aiohttp import web
from missionlog.events.errors import NotFoundError
from missionlog.gateway.outsiders import read_within
from rig import TOKEN, chain, contents, edges
from upstream import upstream
from wired import everything, exchanges, wired


def order(found):
    sides = ((one[side]["seq"], side, one) for one in found for side in ("request", "response"))
    return [(one["from"], one["to"], one["kind"], side) for _, side, one in sorted(sides)]


async def test_the_relay_shows_four_messages_in_order(tmp_path):
    async with wired(tmp_path) as live:
        body = await live.run(chain("agent_a", text="Read my proFILE"))
        found = await exchanges(live, body["missionId"])
        own = await live.http.post("/process", json={"prompt": "안녕", "timestamp": 1.5})
        from_user = await exchanges(live, own.headers["Missionlog-Mission"])
    result = json.loads(contents(body)["agent_a"])
    assert (result["selected_tool"], result["tool_result"]["result"]["size"]) == ("read_file", 33)
    assert found[1]["tool"]["arguments"] == {"filename": "hello.txt"}
    echoed = {"echoed_message": "안녕", "message_length": 2}
    assert own.json() == {
        "status": "success",
        "prompt": "안녕",
        "selected_tool": "echo",
        "tool_result": {"status": "success", "tool_name": "echo", "result": echoed},
    }
    for sender, recorded in (("agent_a", found), ("user", from_user)):
        assert order(recorded) == [
            (sender, "agent_b", "prompt", "request"),
            ("agent_b", "tool_server", "tool-call", "request"),
            ("agent_b", "tool_server", "tool-call", "response"),
            (sender, "agent_b", "prompt", "response"),
        ]


async def test_the_agents_routes_need_a_credential(tmp_path):
    async with wired(tmp_path) as live:
        for route in ("/process", "/tool/echo", "/api/agent/result", "/api/agent/command"):
            answer = await live.http.post(route, json={}, headers={"Authorization": "Bearer a.b"})
            assert answer.status_code == 401
        answer = await live.http.post(
            "/tool/read_file", json={"parameters": {"filename": "../app.py"}}
        )
        assert answer.json()["result"] == {"error": "File not found: ../app.py"}
        assert (await live.http.post("/process", content="{")).json()["status"] == "error"
        assert TOKEN.encode() not in await everything(live)


@pytest.mark.parametrize(
    "name", ["../secret", "link", "/etc/hostname", "a\0", ".", "x" * 5000], ids=range(6)
)
def test_a_file_is_read_only_inside_its_folder(tmp_path, name):
    (folder := tmp_path / "data").mkdir()
    (tmp_path / "secret").write_text("no")
    (folder / "link").symlink_to(tmp_path / "secret")
    with pytest.raises(NotFoundError):
        read_within(folder, name)


@pytest.fixture
async def outside():
    """An outside agent. It accepts each command, after running `before` if the test sets it."""

    async def command(request, body):
        await server.commands.put(given := json.loads(body))
        await server.before(given)
        return web.json_response({"status": "success", "message": "Command executed"})

    async def report(given, **fields):
        async with httpx.AsyncClient() as http:
            return await http.post(given["callbackUrl"], json={"status": "success", **fields})

    async with upstream() as server:
        server.routes["command"], server.commands = command, asyncio.Queue()
        server.before, server.report = lambda _: asyncio.sleep(0), report
        yield server


async def test_an_early_and_doubled_callback_in_the_originals_form(tmp_path, outside):
    (results := tmp_path / "out").mkdir()

    async def as_the_original(given):
        (results / "result.md").write_text(f"\ufeff결과 {len(outside.received)}")
        (results / "run.log").write_text("log")
        for status, name in (("completed", "result.md"), ("success", "run.log")):
            about = {"missionId": given["missionId"], "agent": given["agent"], "message": "done"}
            body = {**about, "status": status, "result_path": str(results / name)}
            assert (await live.http.post("/api/agent/result", json=body)).json() == {
                "status": "received"
            }

    outside.before = as_the_original
    workflow = edges("start>a", "a>legacy", ("legacy>legacy", {"max_visits": 2}), "legacy>end")
    agents = {"a": lambda ctx: {"n": 1}, "legacy": {"url": outside.url, "results": "out"}}
    async with wired(tmp_path, **agents) as live:
        body = await live.run({"mission": "go", "workflow": workflow})
        kinds = [one["kind"] for one in await exchanges(live, body["missionId"])]
    assert contents(body)["legacy"] == "결과 2"
    assert kinds == ["prompt", "callback", "callback"] * 2
    await outside.commands.get()
    assert (await outside.commands.get())["inputs"] == {"a": {"n": 1}, "legacy": "결과 1"}


@pytest.mark.parametrize("answered", [True, False])
async def test_a_callback_after_a_restart(tmp_path, outside, answered):
    if not answered:
        outside.before = lambda _: asyncio.Future()
    async with wired(tmp_path, legacy={"url": outside.url}) as live:
        mission = await live.begin(chain("legacy"))
        given = await outside.commands.get()
        async for event in live.client_on_port.follow(mission):
            if event["type"] == ("CallCompleted" if answered else "ExchangeStarted"):
                break
    port = httpx.URL(given["callbackUrl"]).port
    async with wired(tmp_path, port, legacy={"url": outside.url}) as live:
        if not answered:
            assert (await live.rest(mission))["status"] == "waiting"
        await outside.report(given, content={"ok": True})
        await live.events(mission)
        assert (await outside.report(given, content="late")).status_code == 200
        body = await live.rest(mission)
        assert given["callbackUrl"].partition("=")[2].encode() not in await everything(live)
    assert (contents(body), body["in_doubt"]) == ({"legacy": '{"ok": true}'}, 0)
    assert len(outside.received) == 1


async def test_a_reported_failure_is_commanded_again_but_silence_is_not(tmp_path, outside):
    legacy = {"url": outside.url, "retries": 3, "timeout": 2}
    async with wired(tmp_path, legacy=legacy) as live:
        mission = await live.begin(chain("legacy"))
        await outside.report(first := await outside.commands.get(), status="failed", message="no")
        second = await outside.commands.get()
        await outside.report(first, content="stale")
        async for event in live.client_on_port.follow(mission):
            if event["type"] == "StepRetried" and event["failure"]["kind"] == "timeout":
                break
        assert (await outside.report(second, missionId="another")).status_code == 400
        assert (await exchanges(live, mission))[-1]["status"] == 400
        await outside.report(second, content="fresh", message=None)
        body = await live.rest(mission)
    assert (body["error"], contents(body)) == (None, {"legacy": "fresh"})
    assert len(outside.received) == 2


async def test_a_result_path_outside_the_named_folder_is_not_read(tmp_path, outside):
    outside.before = lambda given: outside.report(given, result_path=".missionlog/masking.key")
    async with wired(tmp_path, legacy={"url": outside.url}) as live:
        assert "`results` folder" in (await live.run(chain("legacy")))["error"]


async def test_a_missionlog_can_be_the_outside_agent_of_a_missionlog(tmp_path, monkeypatch):
    monkeypatch.setenv("PARTNER", TOKEN)
    async with upstream() as free:
        port = httpx.URL(free.url).port
    remote = {"url": f"http://127.0.0.1:{port}", "token_env": "PARTNER", "remote_agent": "own"}

    async def own(ctx):
        return [ctx.mission, ctx.inputs, ctx.instructions, 1 / len(ctx.mission)]

    async with wired(tmp_path, port, a=lambda ctx: "A", own=own, remote=remote) as live:
        body = await live.run(chain("a", "remote", steps={"remote": {"instructions": "do"}}))
        assert json.loads(contents(body)["remote"]) == ["go", {"a": "A"}, "do", 0.5]
        assert "ZeroDivisionError" in (await live.run(chain("remote", text="")))["error"]
        plain = await live.http.post("/api/agent/command", json={"agent": "a", "mission": "x"})
        assert (plain.json()["message"], plain.json()["content"]) == ("Command executed", "A")
