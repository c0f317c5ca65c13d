"""`/mcp`: Streamable HTTP, with no sessions, so that a restart costs a client nothing."""

import json
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from importlib.metadata import version
from inspect import cleandoc
from typing import Any

from mcp import MCPError, types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp, Scope

from ...actors.documents import nearest
from ...actors.tools.results import Result
from ...actors.tools.schemas import schema_of
from ...events.content import dump
from ...events.errors import MissionlogError
from ...events.masking import inert
from ..operations import Operations
from ..secret_access import may_read_secrets
from ..wire import MAX_BODY
from .missions import OWN, Output, read_output
from .toolbox import Toolbox, problem

_OWN = [
    types.Tool(
        name=name,
        description=" ".join(cleandoc(own.run.__doc__ or "").split()),
        input_schema=schema_of(own.arguments),
        annotations=types.ToolAnnotations(read_only_hint=own.reads),
    )
    for name, own in OWN.items()
]


def server_for(operations: Operations) -> Server[Any]:
    toolbox, schemas = Toolbox(operations), {tool.name: tool.input_schema for tool in _OWN}

    async def list_tools(context: Any, asked: Any) -> types.ListToolsResult:
        if asked and asked.cursor is not None:
            raise MCPError(types.INVALID_PARAMS, "The list has one page, so it takes no cursor.")
        return types.ListToolsResult(tools=[*_OWN, *await toolbox.listed()])

    async def answer(context: Any, name: str, arguments: dict[str, Any]) -> Result:
        if own := OWN.get(name):
            given = own.arguments.check(arguments, "The arguments")
            if isinstance(given, Output) and given.file is not None:  # a download, so it is exact
                text = dump(await read_output(operations, given, may_read_secrets(context.request)))
            else:
                text = inert(dump(await own.run(operations, given)))
            return {
                "content": [{"type": "text", "text": text}],
                "structuredContent": json.loads(text),
            }
        if name not in toolbox.known:
            await toolbox.listed()
        if not (tool := toolbox.known.get(name)):
            hint = nearest(name, [*OWN, *toolbox.known])
            raise MCPError(types.INVALID_PARAMS, f"There is no tool '{name[:100]}'. {hint}")
        return await toolbox.call(tool, arguments, context.request)

    async def call_tool(context: Any, asked: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            result = await answer(context, asked.name, asked.arguments or {})
        except MissionlogError as error:  # for the model, which can often mend it
            result = problem(operations.masker.fresh().veil(str(error)))
        result.get("_meta", {}).pop("io.modelcontextprotocol/serverInfo", None)  # the tool's own
        return types.CallToolResult.model_validate(result)

    server = Server(
        "Missionlog",
        version=version("missionlog"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        get_tool_input_schema=lambda name: (
            schemas.get(name) or toolbox.known.get(name, {}).get("inputSchema")
        ),
    )
    server.middleware.clear()  # the SDK's own tracing; spans come from the log
    return server


@asynccontextmanager
async def opened(scope: Scope) -> AsyncGenerator[ASGIApp]:
    """The guard has checked the token, the Host and the Origin."""
    sessions = StreamableHTTPSessionManager(
        server_for(scope["app"].state.operations),
        json_response=True,
        stateless=True,
        max_request_body_size=MAX_BODY,
        json_cancel_on_disconnect=True,
    )
    async with sessions.run():
        yield sessions.handle_request
