"""The routes that list tools and call them."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from ..actors.documents import Document
from ..events import Json
from .secret_access import may_read_secrets
from .tools import Tools
from .wire import (
    Wait,
    answer,
    document_of,
    key_of,
    operations_of,
    takes,
)

router = APIRouter()


class ToolCall(Document):
    tool: str = Field(max_length=1_000, description="server.tool, or a name that one server has")
    arguments: dict[str, Any] = Field(default={})
    approve: bool = False


class ViewCall(Document):
    url: str = Field(min_length=1, description="An MCP server's URL, or its name in the settings")
    tool: str = Field(max_length=1_000)
    arguments: dict[str, Any] = Field(default={})
    view_of: str | None = Field(
        default=None, max_length=100, description="The mission that shows the view"
    )


class ResourceAt(Document):
    url: str = Field(min_length=1)
    uri: str = Field(min_length=1, max_length=4_096)


class Servers(Document):
    mcp_urls: list[str] | None = Field(default=None, max_length=64)


BODIES = (ToolCall, ViewCall, ResourceAt, Servers)


@router.get("/api/health", response_model=Json)
async def health(request: Request) -> Response:
    """Whether each tool server answers now."""
    return answer(await Tools(operations_of(request)).health())


@router.get("/api/tools", response_model=Json)
async def tools(request: Request) -> Response:
    """The tools of every server in the settings."""
    return answer(await Tools(operations_of(request)).listing())


@router.post("/api/tool/call", response_model=Json, openapi_extra=takes(ToolCall))
async def call(request: Request, wait: Wait = 3_600) -> Response:
    """Call a tool, as a mission. `approve` gives the approval that it may need."""
    asked, tools = await document_of(request, ToolCall), Tools(operations_of(request))
    tool = await tools.full_name(asked.tool)
    return answer(
        await tools.call(
            tool,
            asked.arguments,
            wait,
            key_of(request),
            approved=asked.approve,
            reveal=may_read_secrets(request),
        )
    )


@router.get("/api/mcp/tools", response_model=Json)
async def tools_at(
    request: Request, url: Annotated[list[str] | None, Query(max_length=64)] = None
) -> Response:
    """The tools of any MCP servers."""
    return answer(await Tools(operations_of(request)).listing(url))


@router.post("/api/mcp/tools", response_model=Json, openapi_extra=takes(Servers))
async def tools_of(request: Request) -> Response:
    """The same, with the URLs in the body."""
    urls = (await document_of(request, Servers)).mcp_urls
    return answer(await Tools(operations_of(request)).listing(urls))


@router.post("/api/mcp/call", response_model=Json, openapi_extra=takes(ViewCall))
async def call_at(request: Request, wait: Wait = 3_600) -> Response:
    """Call a tool of any MCP server, as a view does. A write waits for approval."""
    asked, tools = await document_of(request, ViewCall), Tools(operations_of(request))
    return answer(
        await tools.call(
            asked.tool,
            asked.arguments,
            wait,
            key_of(request),
            server=asked.url,
            view_of=asked.view_of,
        )
    )


@router.post("/api/mcp/resource", response_model=Json, openapi_extra=takes(ResourceAt))
async def resource(request: Request) -> Response:
    """Read a resource of any MCP server, as a view does."""
    asked = await document_of(request, ResourceAt)
    return answer(await Tools(operations_of(request)).resource(asked.url, asked.uri))
