"""Fetches a URL that a model chose, within limits on address, time, redirects and size."""

import asyncio
import re
from contextlib import aclosing
from dataclasses import dataclass
from importlib.metadata import version

import httpx2
from mcp.server.mcpserver.exceptions import ToolError

from ...web.capture import Capture

MAX_BYTES = 5 << 20  # as sent, and again once unpacked
MAX_REDIRECTS = 10
_TEXTUAL = re.compile(r"text/.*|application/(.+\+)?(json|xml|yaml|x-ndjson|javascript)|")
_HEADERS = {
    "User-Agent": f"Mozilla/5.0 (compatible; Missionlog/{version('missionlog')})",
    "Accept": "text/html, application/xhtml+xml, text/*;q=0.9, application/json;q=0.9, */*;q=0.1",
    "Accept-Encoding": "identity",
}


@dataclass(frozen=True)
class Download:
    url: str
    content_type: str
    body: bytes
    cut: bool


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _request(url: httpx2.URL, allow: tuple[str, ...]) -> httpx2.Request:
    """Not built by the client, which would add the cookies of other missions."""
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise ToolError("Only an http:// or https:// URL with no password in it can be fetched.")
    if not 0 < (80 if url.port is None else url.port) < 65_536:
        raise ToolError(f"There is no port {url.port}.")
    extensions = {"ticket": {"guard": allow}, "timeout": httpx2.Timeout(None).as_dict()}
    return httpx2.Request("GET", url, headers=_HEADERS, extensions=extensions)


async def _body(response: httpx2.Response) -> tuple[bytes, bool]:
    # Unpacked here, since httpx2 would unpack a chunk whole, whatever its size then.
    body = Capture(response.headers.get("content-encoding", ""), MAX_BYTES)
    async for chunk in response.aiter_raw():
        body.feed(chunk)
        if body.cut or body.size > MAX_BYTES:
            return bytes(body.data[:MAX_BYTES]), True
    return bytes(body.data), False


async def _follow(http: httpx2.AsyncClient, url: httpx2.URL, allow: tuple[str, ...]) -> Download:
    for _ in range(MAX_REDIRECTS + 1):
        try:
            async with aclosing(await http.send(_request(url, allow), stream=True)) as response:
                http.cookies.clear()
                content_type = response.headers.get("content-type", "")
                if response.is_success and not _TEXTUAL.fullmatch(kind := media_type(content_type)):
                    raise ToolError(f"{url} is {kind[:100]}. Only HTML, text and JSON can be read.")
                body, cut = await _body(response)  # of a redirect too, so that its exchange ends
        except httpx2.RequestError as error:
            raise ToolError(f"{url} cannot be fetched. {error}") from None
        if response.is_success:
            return Download(str(url), content_type, body, cut)
        if not response.has_redirect_location:
            raise ToolError(f"{url} answered {response.status_code}.")
        url = url.join(response.headers["location"])
    raise ToolError(f"There were over {MAX_REDIRECTS} redirects, the last to {url}.")


async def download(
    http: httpx2.AsyncClient, url: str, allow: tuple[str, ...], seconds: float
) -> Download:
    try:
        async with asyncio.timeout(seconds):
            return await _follow(http, httpx2.URL(url.strip()), allow)
    except TimeoutError:
        raise ToolError(f"{url} did not arrive in {seconds:g} s.") from None
    except (httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"The URL, or one that it redirects to, is not valid: {error}") from None
