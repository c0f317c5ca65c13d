"""What the log proves about a request whose caller lost its connection to the recorder."""

import asyncio
import secrets
from typing import Any, NamedTuple

import httpx

from ...events.errors import MissionlogError
from ...events.folds import Call
from ...events.heads import LOST_EXCHANGE_PREFIX
from ...events.model import ExchangeEnded, ExchangeStarted
from ...events.requests import Read
from ...events.rows import Row, decode
from ...events.writer import Writer
from .packing import pack_headers, reveal_headers


class LoggedResponse(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes  # decompressed, with its secrets restored


async def _read_exchange_rows(writer: Writer, call: Call) -> list[Row]:
    """Return the rows that the recorder committed for the latest try of `call`."""
    found: list[Row] = []
    after = call.started.seq
    while True:
        request = Read(writer.mission, after=after)
        page: list[Row] = await writer.submit(request)
        found += [r for r in page if r.cause == call.started.seq and r.type.startswith("Exchange")]
        if len(page) < request.limit:
            return [row for row in found if not row.key.startswith(LOST_EXCHANGE_PREFIX)]
        after = page[-1].seq


async def prepare_resend(writer: Writer, call: Call, request: httpx.Request) -> bool:
    """Return True if `request` has not left the recorder, and may be sent to it again.

    The recorder forwards only after the commit of its `ExchangeStarted`. One that is merely slow
    may still attempt that commit, so the log is first limited to one such event for this try.
    """
    if await _read_exchange_rows(writer, call):
        return False
    started = call.started
    envelope: dict[str, Any] = {
        "path": started.path,
        "agent": started.agent,
        "cause": started.seq,
        "key": LOST_EXCHANGE_PREFIX + secrets.token_hex(8),
    }
    headers = pack_headers(writer.masker, request.headers.raw)
    lost = ExchangeStarted(
        **envelope,
        kind="other",
        sender=started.agent,
        receiver=request.url.netloc.decode(),
        call=started.key,
        method=request.method,
        url=writer.masker.mask_text(str(request.url.copy_with(userinfo=b""))),
        version="HTTP/1.1",
        headers=headers,
        body=writer.pack_body(b"", len(request.content), cut=bool(request.content)),
    )
    error = "The connection to the recorder broke before it recorded the request."
    try:
        await asyncio.shield(writer.append(lost, ExchangeEnded(**envelope, error=error)))
    except MissionlogError:
        return False
    return not await _read_exchange_rows(writer, call)


async def find_logged_response(writer: Writer, call: Call) -> LoggedResponse | None:
    """Return the response to the last request of `call`, if the log holds all of it."""
    rows = await _read_exchange_rows(writer, call)
    keys = [row.key for row in rows if row.type == "ExchangeStarted"]
    # An exchange with more events is a subscription, whose last event lacks the earlier parts.
    match [decode(row) for row in rows if keys and row.key == keys[-1]]:
        case [_, ExchangeEnded(status=int(status), body=body, error=None) as ended] if (
            body and not body.cut
        ):
            [masked] = await writer.bodies([body])
            headers = await reveal_headers(writer, ended.headers)
            return LoggedResponse(status, headers, await writer.reveal(masked))
        case _:
            return None
