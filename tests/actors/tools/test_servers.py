"""Real MCP servers: each transport, and servers that hang, die or flood."""

import json
import os
import signal
import sys
from contextlib import AsyncExitStack

import psutil
import pytest
from aiohttp import web
from missionlog.actors import CallError, ToolError
from rig import chain, contents
from scripted import call, scripted
from thinkers import SAMPLES, SHOP, free_port, listening, node_program, shop_calls, thinking
from upstream import upstream
from wired import everything, exchanges


def text(body):
    assert body["status"] == "completed", body
    return body["result"]["content"][0]["text"]


@pytest.mark.vendor_cli
@pytest.mark.parametrize(
    ("mode", "path"), [("stdio", ""), ("streamableHttp", "/mcp"), ("sse", "/sse")]
)
async def test_the_everything_server_over_each_transport_and_after_its_restart(
    tmp_path, mode, path
):
    program, port = node_program("mcp-server-everything"), free_port()
    server = {"url": f"http://127.0.0.1:{port}{path}"} if path else {"command": [program, mode]}

    async def agent(ctx):
        await ctx.call("log in", lambda: {"password": "correct-horse"}, effect="read")
        echoed = await ctx.tool("all.echo", {"message": "correct-horse"})
        return [echoed.upper(), await ctx.tool("all.get-sum", {"a": 42, "b": 58})]

    async with thinking(tmp_path, tools={"all": server}, agent=agent) as live:
        for _ in range(2):
            async with AsyncExitStack() as stack:
                if path:
                    await stack.enter_async_context(listening(tmp_path, port, program, mode))
                listed = await live.client.tools()
                body = await live.run(chain("agent"))
                assert json.loads(contents(body)["agent"]) == [
                    "ECHO: CORRECT-HORSE",
                    "The sum of 42 and 58 is 100.",
                ], body
                assert "all.get-sum" in [tool["name"] for tool in listed["tools"]]
                recorded = await exchanges(live, body["missionId"])
        assert b"correct-horse" not in await everything(live)
    calls = [one for one in recorded if one["kind"] == "tool-call" and one["status"] < 300]
    assert [(one["to"], one["error"]) for one in calls] == [("all", None)] * 2 * bool(path)


@pytest.mark.vendor_cli
async def test_the_filesystem_server_and_an_mcp_app(tmp_path):
    (tmp_path / "a.txt").write_text("안녕")
    tools = {
        "files": {"command": [node_program("mcp-server-filesystem"), str(tmp_path)]},
        "clock": {"command": [node_program("mcp-server-basic-vanillajs"), "--stdio"]},
    }
    script = [call("clock__get-time"), "Done."]
    async with scripted(script) as model, thinking(tmp_path, model, tools) as live:
        effects = {tool["name"]: tool["effect"] for tool in (await live.client.tools())["tools"]}
        assert text(await live.client.call("files.read_text_file", {"path": "a.txt"})) == "안녕"
        writing = await live.client.call("files.write_file", {"path": "b.txt", "content": "b"})
        assert (writing["status"], (tmp_path / "b.txt").exists()) == ("waiting", False)
        [approval] = (turn := await live.client.chat("Time?"))["approvals"]
        await live.client.approve(approval["id"])
        *_, seen, _ = [
            one async for one in live.client.progress(turn["missionId"]) if "reply" not in one
        ]
    named = ("read_text_file", "write_file", "move_file")
    assert [effects[f"files.{name}"] for name in named] == ["read", "idempotent", "write"]
    [view] = seen["views"]
    assert view["resource"]["mimeType"] == "text/html;profile=mcp-app"
    assert "<html" in view["resource"]["text"] and "<html" not in model.requests[1].text


@pytest.mark.fuzz
async def test_the_new_revision_over_http_and_fifty_megabytes(tmp_path):
    port = free_port()
    async with listening(tmp_path, port, *SHOP["command"], str(port)) as url:
        tools = {"far": {"url": f"{url}/mcp"}, "near": SHOP}

        async def agent(ctx):
            return [len(await ctx.tool(f"{name}.flood", {"size": 50_000_000})) for name in tools]

        async with thinking(tmp_path, tools=tools, agent=agent) as live:
            body = await live.run(chain("agent"))
            assert contents(body) == {"agent": "[50000000, 50000000]"}, body
            last = (await live.client.traffic(body["missionId"], bodies=False))["exchanges"][-1]
            assert "2026-07-28" in str(last["request"]["headers"])
            for name in tools:
                over = await live.client.call(f"{name}.flood", {"size": 70_000_000})
                assert "over the limit of 64 MiB" in over["error"]


async def test_a_write_is_in_doubt_if_its_server_dies_or_hangs_and_the_server_comes_back(tmp_path):
    tools = {"shop": {**SHOP, "approve": "never", "timeout": 2}}
    async with thinking(tmp_path, tools=tools) as live:
        for then in ("die", "hang"):
            body = await live.client.call("shop.buy", {"item": then, "then": then})
            assert [one["reason"] for one in body["approvals"]] == ["in-doubt"]
            assert (await live.settle("result", {"receipt": 1}))["status"] == "completed"
        refused = await live.client.call("shop.buy", {"item": "hat", "then": "refuse"})
        assert (refused["status"], "hat is sold out" in refused["error"]) == ("failed", True)
        about = json.loads(text(await live.client.call("shop.about")))
        os.kill(about["pid"], signal.SIGKILL)
        await live.actors["agent/missionlog.call/0"].resources.toolbox.servers["shop"].session.task
        assert (await live.client.call("shop.buy", {"item": "cap"}))["status"] == "completed"
    assert shop_calls(tmp_path) == ["buy die", "buy hang", "buy hat", "buy cap"]


@pytest.mark.parametrize("then", ["die", "refuse"])
async def test_code_gets_a_stdio_failure_and_only_its_repeat_is_held(tmp_path, then):
    errors = []

    async def agent(ctx):
        for _ in range(2):
            with pytest.raises(CallError) as raised:
                await ctx.tool("shop.buy", {"item": "hat", "then": then})
            errors.append(raised.value)

    tools = {"shop": {**SHOP, "approve": "never"}}
    async with thinking(tmp_path, tools=tools, agent=(agent, {"tools": ["shop"]})) as live:
        assert (await live.run(chain("agent")))["status"] == "waiting"
        assert len(errors) == 1
    assert shop_calls(tmp_path) == ["buy hat"]


async def test_a_frozen_server_is_replaced_and_a_child_gets_only_its_own_variables(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("missionlog.actors.tools.server._PULSE", 0.1)
    monkeypatch.setenv("OTHER_API_KEY", "not-for-the-shop")
    tools = {"shop": {**SHOP, "timeout": 1, "env": {"OWN": "${HOME}"}}}
    async with thinking(tmp_path, tools=tools) as live:
        about = json.loads(text(await live.client.call("shop.about")))
        assert "did not answer in 1 s" in (await live.client.call("shop.freeze"))["error"]
        await live.actors["agent/missionlog.call/0"].resources.toolbox.servers["shop"].session.task
        assert text(await live.client.call("shop.look", {"item": "a"})) == "a is in stock"
    assert not psutil.pid_exists(about["pid"])
    assert {"OWN", "OTHER_API_KEY"} & set(about["environment"]) == {"OWN"}


async def test_paging_headers_and_health(tmp_path, monkeypatch):
    monkeypatch.setenv("WIKI_PASS", "opens-the-wiki")

    async def rpc(request, body):
        if request.headers.get("x-pass") != "opens-the-wiki":
            return web.Response(status=401)
        asked = json.loads(body)
        if asked["method"] == "tools/call":
            late = {"jsonrpc": "2.0", "id": asked["id"], "error": {"code": -1, "message": "Late"}}
            return web.json_response(late, status=504)
        cursor = asked.get("params", {}).get("cursor")
        page = {"tools": [{"name": f"tool.{cursor}", "inputSchema": {"type": "object"}}]}
        opening = {"capabilities": {}, "serverInfo": {"name": "old", "version": "1"}}
        result = {
            "initialize": {"protocolVersion": "2024-11-05", **opening},
            "tools/list": page
            | {None: {"nextCursor": ""}, "": {"nextCursor": "z"}}.get(cursor, {}),
        }.get(asked["method"])
        if result is None:
            return web.Response(status=400 if "id" in asked else 202)
        return web.json_response({"jsonrpc": "2.0", "id": asked["id"], "result": result})

    async with upstream() as server:
        server.routes["mcp"], url = rpc, f"{server.url}/mcp"
        tools = {
            "wiki": {"url": url, "headers": {"X-Pass": "${WIKI_PASS}"}, "effects": {"*.z": "read"}},
            "locked": {"url": url},
            "unset": {"url": url, "headers": {"X-Pass": "${NOT_SET}"}},
            "away": {"url": f"http://127.0.0.1:{free_port()}/mcp"},
            "absent": {"command": ["no-such-program"]},
            "broken": {"command": [sys.executable, "-c", "1 / 0"]},
        }
        async with thinking(tmp_path, tools=tools) as live:
            listed = (await live.http.get("/api/tools")).json()["tools"]
            health = (await live.http.get("/api/health")).json()
            assert (
                sum(b'"initialize"' in b and "x-pass" in r.headers for r, b in server.received) == 1
            )
            doubt = await live.client.call("wiki.tool.None", approve=True)
            assert [one["reason"] for one in doubt["approvals"]] == ["in-doubt"]
            assert b"opens-the-wiki" not in await everything(live)
    assert [(tool["name"], tool["effect"]) for tool in listed] == [
        ("wiki.tool.None", "write"),
        ("wiki.tool.", "write"),
        ("wiki.tool.z", "read"),
    ]
    causes = ["", "answered 401", "NOT_SET", "did not send", "no-such-program", "tool-broken.log"]
    assert health["status"] == "degraded"
    for cause, one in zip(causes, health["servers"], strict=True):
        assert cause in one.get("error", "") and one["status"] == ("down" if cause else "up"), one


async def test_grants(tmp_path):
    async def agent(ctx):
        refused = []
        for name in ("one.add", "one.echo", "two.greet", "two.add", "three.add"):
            try:
                await ctx.tool(name, {"a": 1, "b": 2, "message": "m", "name": "n"})
            except ToolError:
                refused.append(name)
        return [refused, [tool.name for tool in await ctx.tools()]]

    grants = {"tools": ["one", "two.gr*"], "hide": ["one.show_*", "one.echo"]}
    tools = dict.fromkeys(("one", "two", "three"), SAMPLES)
    async with thinking(tmp_path, tools=tools, agent=(agent, grants)) as live:
        assert json.loads(contents(await live.run(chain("agent")))["agent"]) == [
            ["one.echo", "two.add", "three.add"],
            ["one__add", "one__greet", "two__greet"],
        ]
