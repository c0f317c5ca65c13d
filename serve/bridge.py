"""`missionlog mcp`: a server's `/mcp` over stdio, for hosts that start their servers themselves."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server import Server
from mcp.server.stdio import stdio_server

from ..actors import settings
from ..gateway.guard import is_loopback
from . import access


async def _serve(own: settings.Settings, url: str) -> None:
    remote = bool(os.environ.get("MISSIONLOG_URL"))
    token = os.environ.get("MISSIONLOG_TOKEN", "") if remote else own.home.token()
    statuses: list[int] = []

    async def note(response: httpx2.Response) -> None:
        statuses[:] = [response.status_code]

    http = httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=httpx2.Timeout(None, connect=10),
        trust_env=not is_loopback(httpx2.URL(url).host),
        event_hooks={"response": [note]},
    )

    async def ask[T](act: Callable[[Client], Awaitable[T]]) -> T:
        now = url if remote else own.home.url() or url  # it may have restarted on another port
        transport = streamable_http_client(f"{now.rstrip('/')}/mcp", http_client=http)
        statuses.clear()
        refusal = None
        with suppress(httpx2.TransportError, ExceptionGroup):
            async with Client(transport, mode="2026-07-28", validate_tool_results=False) as client:
                try:
                    return await act(client)
                except MCPError as error:
                    refusal = error
        if statuses == [401]:
            raise MCPError(types.INTERNAL_ERROR, f"{now} wants its token in MISSIONLOG_TOKEN.")
        if refusal and statuses:
            raise refusal
        raise MCPError(types.INTERNAL_ERROR, f"No answer from {now}. Is Missionlog running?")

    async def list_tools(context: Any, asked: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=(await ask(lambda c: c.list_tools())).tools)

    async def call_tool(context: Any, asked: types.CallToolRequestParams) -> types.CallToolResult:
        return await ask(lambda client: client.call_tool(asked.name, asked.arguments))

    handlers: Any = {"on_list_tools": list_tools, "on_call_tool": call_tool}
    server: Server[Any] = Server("Missionlog", version=version("missionlog"), **handlers)
    async with http, stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def bridge(config: Path | None) -> None:
    own = settings.load(config)
    with suppress(KeyboardInterrupt), access.writable(own) as url:
        asyncio.run(_serve(own, url))
