"""`builtin: docsearch`: searches a folder of documents by keywords and by meaning."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from ....events.errors import MissionlogError
from ..host import Host
from ..kinds import DocSearchSettings
from .answers import Found, Stats
from .index import Index, Progress


async def build(own: DocSearchSettings, host: Host, progress: Progress) -> Stats:
    """Brings the index up to date, however long that takes."""
    async with aclosing(Index(own, host)) as index:
        return await index.build(progress)


@contextmanager
def _reported(context: Context[Any, Any]) -> Generator[Progress]:
    passed: dict[str, int] = {}

    async def progress(stage: str, done: int, total: int) -> None:
        # MCP wants a figure that only grows, so each stage goes on from the one before.
        before = sum(count for name, count in passed.items() if name != stage)
        if done > passed.get(stage, 0):
            passed[stage] = done
            await context.report_progress(before + done, before + total, stage)

    try:
        yield progress
    except MissionlogError as error:
        raise ToolError(str(error)) from None


def server(own: DocSearchSettings, host: Host) -> MCPServer[Any]:
    index = Index(own, host)

    async def search_documents(
        query: Annotated[str, Field(pattern=r"\S", max_length=10_000)],
        context: Context[Any, Any],
        limit: Annotated[int, Field(ge=1, le=100, description="The most hits to give")] = 5,
    ) -> Found:
        """Search the user's documents with a question or keywords, in any language.

        Gives the best passages first, each with its file and its place in that file."""
        with _reported(context) as progress:
            return await index.search(query, limit, progress)

    async def document_stats(context: Context[Any, Any]) -> Stats:
        """Count the documents that can be searched, and say which were not read whole and why."""
        with _reported(context) as progress:
            return await index.stats(progress)

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncGenerator[None]:
        async with aclosing(index):
            yield

    docsearch = MCPServer[Any]("docsearch", log_level="CRITICAL", lifespan=lifespan)
    for tool in (search_documents, document_stats):
        docsearch.add_tool(tool, annotations=ToolAnnotations(read_only_hint=True))
    return docsearch
