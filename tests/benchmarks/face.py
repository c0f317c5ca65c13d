"""Tool calls per second through `/mcp`, beside an empty route of the same gateway."""

import asyncio
import statistics
import tempfile
import time

import aiohttp
import orjson
import servers
import uvloop

CALLERS, SECONDS, ROUNDS = 32, 4, 3
_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


def mcp(tool, **arguments):
    params = {"name": tool, "arguments": arguments, "_meta": _META}
    routing = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": tool}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return "/mcp", body, routing | {"Accept": "application/json, text/event-stream"}


_SUM = {"a": 42, "b": 58}
LOADS = {  # each with what its answer must hold
    "An empty route": (("/health", None, {}), b"healthy"),
    "/mcp, with no call on the log": (mcp("list_agents"), b"agent_a"),
    "/mcp": (mcp("samples__add", **_SUM), b'"text":"100"'),
    "REST": (("/api/tool/call", {"tool": "samples.add", "arguments": _SUM}, {}), b'"text":"100"'),
}


async def rate(url, request, expected):
    path, body, headers = request
    options = {"headers": servers.HEADERS | headers, "data": body and orjson.dumps(body)}
    began, count = time.perf_counter(), 0

    async def call(session):
        nonlocal count
        while time.perf_counter() < began + SECONDS:
            async with session.request("POST" if body else "GET", url + path, **options) as answer:
                assert expected in (said := await answer.read()), said
            count += 1

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(call(session) for _ in range(CALLERS)))
    return count / (time.perf_counter() - began)


def main():
    with tempfile.TemporaryDirectory() as folder, servers.missionlog(folder) as (url, _):
        _, *rounds = (  # the first warms up
            [uvloop.run(rate(url, *load)) for load in LOADS.values()] for _ in range(ROUNDS + 1)
        )
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, median in zip(LOADS, medians, strict=True):
        print(f"{name}: {median:,.0f}/s, {median / medians[0]:.2f}x")


if __name__ == "__main__":
    main()
