"""`builtin: websearch`: search the web, and read its pages."""

import asyncio
from typing import Annotated, Any, Literal

from mcp.server import MCPServer
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

from ..host import Host
from ..kinds import WebSearchSettings
from .download import download
from .reading import read
from .search import Found, search


class Page(BaseModel):
    url: str  # after redirects
    title: str
    text: str
    total_chars: int
    next_start: int | None  # none at the end
    cut: bool  # the page was longer than may be downloaded


def server(own: WebSearchSettings, host: Host) -> MCPServer[Any]:
    async def web_search(
        query: Annotated[str, Field(pattern=r"\S", max_length=500)],
        max_results: Annotated[int, Field(ge=1, le=20)] = 5,
        # The pattern matters: the language becomes part of an engine's host name.
        region: Annotated[
            str, Field(pattern="^[a-z]{2}-[a-z]{2,3}$", description="Country-language, as kr-ko")
        ] = "us-en",
        within: Literal["day", "week", "month", "year"] | None = None,
    ) -> Found:
        """Search the web. Gives titles, URLs and snippets; read a result with fetch_webpage."""
        proxy = host.proxy()
        trusted = str(host.settings.home.bundle) if proxy else True
        asked = {"max_results": max_results, "region": region, "timelimit": within and within[0]}
        return await asyncio.to_thread(search, query, proxy, trusted, **asked)

    async def fetch_webpage(
        url: Annotated[str, Field(max_length=8_192)],
        max_chars: Annotated[int, Field(ge=1, le=100_000)] = 8_000,
        start: Annotated[int, Field(ge=0, description="To read on: the last next_start")] = 0,
    ) -> Page:
        """Read the main text of a public web page as Markdown, or a plain text or JSON file."""
        got = await download(host.http, url, own.allow, own.timeout / 2)  # half is for reading it
        title, text = await asyncio.to_thread(read, got)
        end = start + max_chars
        return Page(
            url=got.url,
            title=title,
            text=text[start:end],
            total_chars=len(text),
            next_start=end if end < len(text) else None,
            cut=got.cut,
        )

    websearch = MCPServer[Any]("websearch", log_level="CRITICAL")
    hints = ToolAnnotations(read_only_hint=True, open_world_hint=True)
    for tool in (web_search, fetch_webpage):
        websearch.add_tool(tool, annotations=hints)
    return websearch
