"""A query to the search engines, through ddgs."""

from functools import partial
from typing import Any

from ddgs.base import BaseSearchEngine
from ddgs.ddgs import DDGS
from ddgs.exceptions import DDGSException
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

_PATIENCE = 10  # seconds for each request
_LIMITED = (202, 403, 418, 429)  # how engines turn away a caller that asks too much
_ENCYCLOPEDIAS = {"wikipedia", "grokipedia"}  # that they have nothing says little about the web


class Hit(BaseModel):
    title: str
    url: str
    snippet: str


class Found(BaseModel):
    results: list[Hit]
    failed: dict[str, str]  # engines, each with the reason


class _Watched(DDGS):
    """ddgs says "No results found" also when every engine has refused, so this notes who did."""

    def __init__(self, proxy: str | None, trusted: str | bool) -> None:
        super().__init__(proxy, _PATIENCE, verify=trusted)
        self.answered: set[str] = set()
        self.failed: dict[str, str] = {}

    def _get_engines(self, category: str, backend: str) -> list[BaseSearchEngine[Any]]:
        engines = super()._get_engines(category, backend)
        for engine in engines:
            client: Any = engine.http_client
            client.request = partial(self._request, engine.name, client.request)
            engine.search = partial(self._search, engine.name, engine.search)
        return engines

    def _request(self, engine: str, request: Any, *arguments: Any, **options: Any) -> Any:
        response = request(*arguments, **options)
        if (status := response.status_code) != 200:
            self.failed[engine] = f"{'rate limit' if status in _LIMITED else 'error'} ({status})"
        return response

    def _search(self, engine: str, search: Any, *arguments: Any, **options: Any) -> Any:
        try:
            hits = search(*arguments, **options)
        except Exception as error:  # its text is left out, as it may quote the proxy's credential
            reached = not isinstance(error, DDGSException)
            self.failed.setdefault(engine, "unreadable answer" if reached else "no answer")
            return None
        if engine not in self.failed:
            self.answered.add(engine)
        return hits


def search(query: str, proxy: str | None, trusted: str | bool, **options: Any) -> Found:
    engines = _Watched(proxy, trusted)
    try:
        hits = engines.text(query, **options)
    except DDGSException:
        hits = []
    failed = dict(sorted(engines.failed.items()))
    if not hits and engines.answered <= _ENCYCLOPEDIAS:
        reasons = ", ".join(f"{engine}: {reason}" for engine, reason in failed.items())
        raise ToolError(f"No search engine took the query ({reasons}). Try again in a minute.")
    results = [Hit(title=h["title"][:300], url=h["href"], snippet=h["body"][:500]) for h in hits]
    return Found(results=results, failed=failed)
