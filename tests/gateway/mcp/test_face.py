"""`/mcp`, with the official Python client in both eras of the protocol."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import httpx2
import pytest
from faulty_service import serve_faults
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from missionlog.gateway.mcp import toolbox
from rig import TOKEN, edges
from thinkers import SAMPLES, SHOP, eventually, shop_calls, thinking, waiting

_MCP = "io.modelcontextprotocol"
HEADERS = {"Authorization": f"Bearer {TOKEN}"}


@asynccontextmanager
async def connected(live, mode="auto"):
    async with httpx2.AsyncClient(headers=HEADERS, trust_env=False, timeout=60) as http:
        transport = streamable_http_client(f"{live.settings.site.gateway}/mcp", http_client=http)
        async with Client(transport, mode=mode) as client:
            yield client


async def body_of(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def writer(ctx):
    await ctx.save("copy.txt", ctx.files["a.txt"])
    return "é" * 30_000


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_starts_follows_and_reads_a_mission(tmp_path, mode):
    async with thinking(tmp_path, writer=writer) as live, connected(live, mode) as client:
        assert "writer" in [one["name"] for one in (await body_of(client, "list_agents"))["agents"]]
        start = {"mission": "go", "workflow": edges("start>writer", "writer>end"), "key": "k"}
        begun = await body_of(client, "start_mission", **start, files={"a.txt": "한글"}, wait=0)
        named, kinds = {"mission_id": begun["missionId"]}, []
        while page := (await body_of(client, "get_events", **named, after=len(kinds), wait=30))[
            "events"
        ]:
            kinds += [event["type"] for event in page]
        assert kinds == [event["type"] for event in await live.events(begun["missionId"])]
        done = await body_of(client, "get_mission", **named)
        first = done["results"]["writer"]
        rest = await body_of(
            client, "read_output", **named, step="writer", offset=first["next_offset"]
        )
        assert first["content"] + rest["content"] == "é" * 30_000 and "next_offset" not in rest
        assert done["files"] == [{"step": "writer", "name": "copy.txt", "size": 6}]
        saved = await body_of(client, "read_output", **named, step="writer", file="copy.txt")
        assert saved == {"content": "한글"}
        await body_of(client, "start_mission", **start, files={"a.txt": "한글"})
        assert (await body_of(client, "list_missions"))["total"] == 1


async def test_a_mission_outlasts_its_client_and_can_be_cancelled(tmp_path):
    async with thinking(tmp_path, idler=lambda ctx: ctx.sleep(600)) as live:
        async with connected(live) as client:
            begun = await body_of(client, "start_mission", mission="", agent="idler", wait=0.1)
        async with connected(live) as client:
            named = {"mission_id": begun["missionId"]}
            assert (await body_of(client, "get_mission", **named, wait=0))["status"] == "running"
            assert (await body_of(client, "cancel_mission", **named))["status"] == "cancelled"


async def test_a_toolbox_call_is_a_mission_and_only_a_person_approves_it(tmp_path):
    tools = {"shop": SHOP, "samples": SAMPLES}
    async with thinking(tmp_path, tools=tools) as live, connected(live) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        hints = [listed[name].annotations.read_only_hint for name in ("shop__look", "shop__buy")]
        assert hints == [True, False] and not any("approv" in name for name in listed)
        looked = await client.call_tool("shop__look", {"item": "tea"})
        assert looked.content[0].text == "tea is in stock"
        assert (await live.client.missions())["total"] == 1

        claims = {"approve": True, "approved": True}
        held = await client.call_tool("shop__buy", {"item": "tea"}, meta=claims)
        assert held.is_error and "/ui/approvals" in held.content[0].text
        again = asyncio.create_task(client.call_tool("shop__buy", {"item": "tea"}))
        [approval] = await waiting(live)
        assert shop_calls(tmp_path) == ["look tea"]
        await live.client.approve(approval["id"])
        assert (await again).structured_content == {"receipt": "tea"}
        assert shop_calls(tmp_path) == ["look tea", "buy tea"]

        assert (await client.call_tool("shop__buy", {"item": "tea"})).is_error  # a new call
        [second] = await waiting(live)
        await live.client.deny(second["id"], "Enough tea")
        assert (
            "Enough tea" in (await client.call_tool("shop__buy", {"item": "tea"})).content[0].text
        )
        assert shop_calls(tmp_path) == ["look tea", "buy tea"]


@pytest.mark.fuzz
async def test_a_repeat_after_a_restart_joins_the_earlier_write(tmp_path):
    async with thinking(tmp_path, tools={"shop": SHOP}) as live, connected(live) as client:
        assert (await client.call_tool("shop__buy", {"item": "tea"})).is_error
        [approval] = await waiting(live)
        await live.client.approve(approval["id"])
        await live.rest(approval["missionId"])
    async with thinking(tmp_path, tools={"shop": SHOP}) as live, connected(live) as client:
        assert await body_of(client, "shop__buy", item="tea") == {"receipt": "tea"}
    assert shop_calls(tmp_path) == ["buy tea"]


@pytest.mark.parametrize("version", ["2026-07-28", "2025-11-25"])
async def test_a_write_is_not_repeated_for_a_client_that_left_or_cancelled(
    tmp_path, monkeypatch, version
):
    meta = {f"{_MCP}/protocolVersion": version, f"{_MCP}/clientCapabilities": {}}
    params = {"name": "shop__buy", "arguments": {"item": "tea", "then": "hang"}}
    params |= {"_meta": meta} if version > "2026" else {}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    routing = {"MCP-Protocol-Version": version, "Mcp-Method": "tools/call", "Mcp-Name": "shop__buy"}
    async with (
        thinking(tmp_path, tools={"shop": SHOP | {"approve": "never"}}) as live,
        httpx.AsyncClient(headers=HEADERS | routing, trust_env=False, timeout=60) as http,
    ):

        async def buy():
            answer = await http.post(f"{live.settings.site.gateway}/mcp", json=body)
            return answer.json()["result"]["content"][0]["text"]

        leaving = asyncio.create_task(buy())
        await eventually(lambda: shop_calls(tmp_path))
        leaving.cancel()
        await asyncio.wait([leaving])
        await live.client_on_port.health()  # by now the gateway has seen the connection close
        monkeypatch.setattr(toolbox, "PATIENCE", 0.5)
        for _ in range(2):
            assert "still running" in await buy()
        [mission] = (await live.client.missions())["missions"]
        await live.client.cancel(mission["missionId"])
        for _ in range(2):
            assert "may have happened" in await buy()
        assert shop_calls(tmp_path) == ["buy tea"]


@pytest.mark.parametrize("fault", ["503", "-32603", "stream, then restart"])
async def test_a_client_cannot_repeat_a_write_whose_outcome_is_unknown(
    tmp_path, monkeypatch, fault
):
    async with serve_faults([fault]) as services:
        tools = {"bank": {"url": f"{services[fault].url}/mcp", "approve": "never"}}
        async with thinking(tmp_path, tools=tools) as live, connected(live) as client:
            for _ in range(2):
                result = await client.call_tool("bank__charge", {})
                assert "may have happened" in result.content[0].text
                monkeypatch.setattr(toolbox, "PATIENCE", 0.2)
    assert services[fault].write_count == 1


async def test_finished_writes_do_not_crowd_out_one_whose_caller_left(tmp_path, monkeypatch):
    monkeypatch.setattr(toolbox, "_REMEMBERED", 2)
    hanging = {"item": "tea", "then": "hang"}
    async with (
        thinking(tmp_path, tools={"shop": SHOP | {"approve": "never"}}) as live,
        connected(live) as client,
    ):
        for item in ("a", "b", "c"):
            with monkeypatch.context() as hurried:
                hurried.setattr(toolbox, "PATIENCE", 0.2)
                assert (await client.call_tool("shop__buy", hanging)).is_error
            for size in "123":
                await body_of(client, "shop__buy", item=item + size)
        assert shop_calls(tmp_path).count("buy tea") == 1


async def test_bad_input_gets_the_protocols_errors(tmp_path):
    async with thinking(tmp_path) as live, connected(live) as client:
        with pytest.raises(MCPError, match="Did you mean 'samples__add'") as refused:
            await client.call_tool("samples.add", {})
        assert refused.value.code == -32602
        for tool, arguments, message in [
            ("samples__add", {"a": 1}, "needs the argument 'b'"),
            ("start_mission", {"mission": "x"}, "either agent or workflow"),
            ("start_mission", {"mission": "x", "agent": "agent_c"}, "Unknown agent"),
            ("start_mission", {"mission": "x", "agent": "agent_a", "files": {"../a": ""}}, "name"),
            ("start_mission", {"mission": "x", "agent": "missionlog.record"}, "Unknown agent"),
            ("get_mission", {"mission_id": "none"}, "not found"),
            ("get_events", {"mission_id": "none", "after": -1}, "after"),
        ]:
            result = await client.call_tool(tool, arguments)
            assert result.is_error and message in result.content[0].text
        url = f"{live.settings.site.gateway}/mcp"
        async with httpx.AsyncClient(trust_env=False) as http:
            plain = {"Accept": "application/json", "Content-Type": "application/json"}
            assert (await http.post(url, content="{}", headers=plain)).status_code == 401
            broken = await http.post(url, content="{", headers=plain | HEADERS)
            assert broken.json()["error"]["code"] == -32700
