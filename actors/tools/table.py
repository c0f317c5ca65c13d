"""An MCP server made from a table of tools, whose answers are JSON."""

import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from mcp import MCPError, types
from mcp.server import Server

from ...events import Json
from ...events.content import dump
from ...events.errors import MissionlogError, ToolError, UnansweredError
from ...events.vault import Vault
from ..documents import Document, nearest
from ..web.delivery import get_evidence
from .catalog import CHECK, NOT_APPLIED
from .host import Host
from .schemas import schema_of


class Entry(NamedTuple):
    name: str
    description: str
    arguments: type[Document]
    run: Callable[[Any], Awaitable[Json]]
    changes: bool = False
    destroys: bool = False
    # After a call that got no answer: what it would have given, or None if it did not happen.
    check: Callable[[Any], Awaitable[Json | None]] | None = None


def _listed(entry: Entry) -> types.Tool:
    return types.Tool(
        name=entry.name,
        description=entry.description,
        input_schema=schema_of(entry.arguments),
        annotations=types.ToolAnnotations(
            read_only_hint=not entry.changes, destructive_hint=entry.destroys
        ),
        _meta={CHECK: True} if entry.check else None,
    )


def serving(name: str, entries: Sequence[Entry], host: Host) -> Server[Any]:
    table, base = {entry.name: entry for entry in entries}, host.settings.masker()
    listing = types.ListToolsResult(tools=list(map(_listed, entries)))

    def result(answer: Json) -> types.CallToolResult:
        """The text has handles for secrets. A step stores the secrets when it journals the rest."""
        masker = base.fresh()
        text = masker.veil_json(dump(answer).encode())
        if masker.found and not host.resources:
            with closing(Vault(host.settings.home.path)) as vault:
                vault.keep([("", *secret) for secret in masker.found.items()])
            answer = json.loads(text)
        content: list[Any] = [types.TextContent(text=text)]
        return types.CallToolResult(content=content, structured_content=answer)

    async def list_tools(context: Any, asked: Any) -> types.ListToolsResult:
        return listing

    async def call_tool(context: Any, asked: types.CallToolRequestParams) -> types.CallToolResult:
        has_started = False
        try:
            if not (entry := table.get(asked.name)):
                raise ToolError(f"There is no such tool. {nearest(asked.name, table)}")
            arguments = entry.arguments.check(asked.arguments or {}, "The arguments")
            if entry.check and CHECK in (asked.meta or {}):
                found = await entry.check(arguments)
                return types.CallToolResult(content=[]) if found is None else result(found)
            has_started = True
            return result(await entry.run(arguments))
        except UnansweredError as error:
            raise MCPError(types.CONNECTION_CLOSED, str(error)) from None
        except MissionlogError as error:
            text = base.fresh().veil(str(error))
            is_unchanged = not has_started or get_evidence(error) == "not_applied"
            return types.CallToolResult(
                content=[types.TextContent(text=text)],
                is_error=True,
                _meta={NOT_APPLIED: True} if is_unchanged else None,
            )

    return Server(name, on_list_tools=list_tools, on_call_tool=call_tool)
