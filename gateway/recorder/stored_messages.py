"""Restores the messages of a recorded exchange exactly, or raises `UnreplayableError`."""

import asyncio

from mitmproxy.http import Headers, Response
from mitmproxy.net import encoding

from ...actors.web.capture import list_codings
from ...actors.web.packing import unpack_headers
from ...events.errors import MissionlogError
from ...events.masking import handles_in
from ...events.requests import Reveal
from ...events.values import Body
from ...events.writer import Writer
from ..traffic.listing import Exchange


class UnreplayableError(MissionlogError):
    """The log does not hold what a request would have to be answered with."""


async def restore_secrets(source: Writer, masked: bytes) -> bytes:
    if handles := handles_in(masked):
        secrets: dict[str, bytes] = await source.submit(Reveal(source.mission, handles))
        if lost := set(handles) - secrets.keys():
            raise UnreplayableError(
                f"The recorded exchange holds {min(lost)}, whose value is not in secrets.sqlite."
            )
    return await source.reveal(masked)


async def restore_headers(
    source: Writer, lines: str, allow_lost_secrets: bool = False
) -> list[tuple[bytes, bytes]]:
    masked = lines.encode("latin-1")
    restored = await (
        source.reveal(masked) if allow_lost_secrets else restore_secrets(source, masked)
    )
    fields = unpack_headers(restored.decode("latin-1"))
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in fields]


async def restore_body(source: Writer, *parts: Body) -> bytes:
    if any(part.cut for part in parts):
        raise UnreplayableError(
            "A body of the recorded exchange is stored cut: it was over the size limit, or its"
            " compression was damaged."
        )
    return await restore_secrets(source, b"".join(await source.bodies(parts)))


def _compress(body: bytes, codings: list[str]) -> bytes:
    for coding in codings:
        body = encoding.encode(body, coding.removeprefix("x-"))
    return body


async def restore_response(source: Writer, exchange: Exchange) -> Response:
    ended = exchange.ended
    if not ended or not ended.status or not ended.body:
        raise UnreplayableError("The response to this request is not recorded.")
    if ended.status == 101:
        raise UnreplayableError("A WebSocket cannot be replayed.")
    fields = await restore_headers(source, ended.headers)
    headers = Headers(fields)
    content_encoding = b",".join(v for n, v in fields if n.lower() == b"content-encoding")
    # A response to HEAD, or a 304, has the headers of a body that was not sent.
    codings = list_codings(content_encoding.decode("latin-1")) if ended.body.size else []
    if ended.encoded_body:
        body = await restore_body(source, ended.encoded_body)
    else:
        body = await restore_body(source, *(part.body for part in exchange.parts), ended.body)
        if codings:
            body = await asyncio.to_thread(_compress, body, codings)
            if "content-length" in headers:
                headers["content-length"] = str(len(body) + bool(ended.error))
        elif len(body) != ended.body.size:
            raise UnreplayableError(
                f"The response had {ended.body.size:,} bytes, and {len(body):,} are stored."
            )
    response = Response.make(ended.status)
    response.headers, response.raw_content = headers, body
    return response
