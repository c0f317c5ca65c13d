"""A gateway on another node passes on the requests that need the state folder."""

from collections.abc import Iterable

import httpx
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from ..events.errors import LogError

_HOP = {b"connection", b"keep-alive", b"transfer-encoding", b"date", b"expect"}


def _end_to_end(fields: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in fields if name.lower() not in _HOP]


class Forwarder:
    def __init__(self, url: str) -> None:
        self._url = httpx.URL(url)
        self._transport = httpx.AsyncHTTPTransport(
            limits=httpx.Limits(max_keepalive_connections=20)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = Request(scope, receive)
        target = scope["raw_path"] + (scope["query_string"] and b"?" + scope["query_string"])
        has_body = {"content-length", "transfer-encoding"}.intersection(given.headers)
        request = httpx.Request(
            given.method,
            self._url,
            headers=_end_to_end(given.headers.raw),
            content=given.stream() if has_body else None,
            extensions={"target": target, "timeout": {"connect": 10}},
        )
        try:
            answer = await self._transport.handle_async_request(request)
        except httpx.TransportError:
            raise LogError("The gateway beside the log does not answer.") from None
        try:
            response = StreamingResponse(answer.aiter_raw(), answer.status_code)
            response.raw_headers = _end_to_end(answer.headers.raw)
            await response(scope, receive, send)
        finally:
            await answer.aclose()
