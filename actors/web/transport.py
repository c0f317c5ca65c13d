"""The transport of `ctx.http`: each request is a journaled call that passes the recorder."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import unquote_to_bytes

import httpx

from ...events.branches import start_in_same_branch
from ...events.content import describe, dump
from ...events.folds import Call
from ...events.journal import Journal
from ...events.model import Effect
from ...events.values import Body
from ...events.writer import MAX_VALUE
from ..model_handles import refuse_veiled_handles
from .capture import Capture
from .delivery import RETRYABLE_REJECTIONS, attach_evidence, get_idempotency_header, is_rejection
from .logged_response import find_logged_response, prepare_resend
from .packing import is_event_stream, pack_body, pack_headers, reveal_headers
from .redirects import AppliedWrite, get_redirect, mark_redirect

if TYPE_CHECKING:
    from ..work import Work

UNREADABLE = "The response is damaged, or over the limit of 50 MiB."
_CLOSED = "The code closed the response before its end."
_SAFE = ("GET", "HEAD", "OPTIONS", "TRACE")
_FRAMING = ("content-encoding", "transfer-encoding")
_MAX_RESENDS = 2  # after a lost connection to the recorder
_RESULT = {"status", "headers", "body", "broken"}

type _Head = tuple[int, list[tuple[bytes, bytes]]]


class _ErrorStatus(Exception):
    """A 408, 429 or 5xx response. The journal records a failure, and the code gets the response.

    `args` holds the response as JSON.
    """

    def __str__(self) -> str:
        return f"The server answered {json.loads(self.args[0])['status']}."


_Busy = _ErrorStatus  # the name under which formats up to 3 stored it


class IncompleteResponseError(httpx.ReadError):
    """The response to a write ended before its body was complete."""

    partial_response: str  # as JSON, so that a resumed step reads the same bytes before the error


class _Trip(httpx.AsyncByteStream):
    """One request. The code reads the response live, and sees its end once that is journaled."""

    def __init__(self, work: Work, request: httpx.Request, on_failure: Callable[[], None]) -> None:
        """`on_failure` runs after a transport error, or a 408, 429 or 5xx response."""
        self._work, self._request, self._on_failure = work, request, on_failure
        safe = request.method in _SAFE
        self._effect: Effect = request.extensions.get("effect", "read" if safe else "write")
        self._waits_for_settlement: bool = request.extensions.get("wait_for_settlement", False)
        self._head: asyncio.Future[_Head] = asyncio.Future()
        self._chunks: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._reading: asyncio.Timeout | None = None
        self._is_resent_write = False

    def get_write_fingerprint(self) -> str | None:
        """Return a text that is equal for equal writes, or None for another effect."""
        return describe(self._described()) if self._effect == "write" else None

    async def begin(self, journal: Journal) -> httpx.Response:
        self._call = start_in_same_branch(self._journaled(journal))
        self._call.add_done_callback(lambda _: self._chunks.put_nowait(None))
        try:
            await asyncio.wait([self._head, self._call], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._call.cancel()
            raise
        if not self._head.done():
            await self._call
        status, fields = self._head.result()
        framing = (*_FRAMING, "content-length")  # the code gets the body decoded
        if not any(name.lower() == b"content-encoding" for name, _ in fields):
            framing = _FRAMING
        kept = [field for field in fields if field[0].decode("latin-1").lower() not in framing]
        return httpx.Response(status, headers=kept, stream=self)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (chunk := await self._chunks.get()) is not None:
            yield chunk
        if error := await self._call:
            raise error

    async def aclose(self) -> None:
        if (caller := asyncio.current_task()) and caller.cancelling():
            self._call.cancel()
        elif self._reading and not self._reading.expired():
            self._reading.reschedule(0)
        await asyncio.wait([self._call])
        if not self._call.cancelled():
            self._call.exception()  # the code has had it, or has stopped reading

    def _described(self) -> object:
        """What must not change on a resume. Headers may: they hold dates and generated ids."""
        request = self._request
        if (recorded := request.extensions.get("recorded")) is not None:
            return recorded
        boundary = request.headers.get("content-type", "").partition("boundary=")[2].encode()
        content = request.content.replace(boundary, b"") if boundary else request.content
        if encoding := request.headers.get("content-encoding"):  # gzip holds the time
            content = bytes(Capture.of(content, encoding).data)
        digest = self._work.writer.masker.digest(content)
        return {"method": request.method, "url": str(request.url), "body_digest": digest}

    def _body(self) -> Body | None:
        request, writer = self._request, self._work.writer
        if not request.content:
            return None
        pack_headers(writer.masker, request.headers.raw)  # the body may repeat their secrets
        body = Capture.of(request.content, request.headers.get("content-encoding", ""))
        return pack_body(writer, body, series=str(request.url).partition("?")[0])

    async def _journaled(self, journal: Journal) -> httpx.ReadError | None:
        """Return the error to raise at the end of the body, if the body is incomplete."""
        request, error = self._request, None
        key = request.extensions.get("key")
        if key is not None and (redirect := get_redirect(request)):
            key = f"{key} redirect {redirect.hop_count}"
        try:
            result = await journal.call(
                "http",
                self._described(),
                self._effect,
                self._send,
                key,
                self._body,
                wait_for_settlement=self._waits_for_settlement,
                idempotency_key=get_idempotency_header(request.headers),
            )
        except _ErrorStatus as failure:
            self._on_failure()
            result = json.loads(failure.args[0])
        except IncompleteResponseError as failure:
            self._on_failure()
            result, error = json.loads(failure.partial_response), failure
        except httpx.TransportError:
            self._on_failure()
            raise
        if not isinstance(result, dict) or cast(dict[str, Any], result).keys() != _RESULT:
            # A person settled it, with the body that the answer would have had.
            self._head.set_result((200, [(b"content-type", b"application/json")]))
            return self._chunks.put_nowait(dump(result).encode())
        result = cast(dict[str, Any], result)
        if not self._head.done():
            writer = self._work.writer
            headers = await reveal_headers(writer, result["headers"])
            [body] = await writer.bodies([Body(**result["body"])])
            self._chunks.put_nowait(await writer.reveal(body))
            self._head.set_result((result["status"], headers))
        return error or (httpx.ReadError(result["broken"]) if result["broken"] else None)

    async def _send(self, call: Call | None) -> dict[str, Any]:
        if self._work.writer.masker.veiled_handles:
            data = unquote_to_bytes(self._request.url.raw_path + b"\n" + self._request.content)
            data += b"\n".join(value for _, value in self._request.headers.raw)
            await refuse_veiled_handles(self._work, data, "an HTTP request")
        # A lost connection may be the recorder's crash. A write is resent only if it never left.
        for _ in range(_MAX_RESENDS):
            try:
                return await self._try(call)
            except httpx.ReadError:
                if self._head.done():
                    raise
                if self._effect == "write":
                    if not (call and await prepare_resend(self._work.writer, call, self._request)):
                        raise
                    self._is_resent_write = True
        return await self._try(call)

    async def _try(self, call: Call | None) -> dict[str, Any]:
        work, request = self._work, self._request
        ticket = work.ticket(call)._replace(to=request.extensions.get("to", ""))
        head: _Head | None = None
        body = Capture()
        try:
            async with work.resources.pool.send(request, ticket) as response:
                body = Capture(response.headers.get("content-encoding", ""), MAX_VALUE // 2)
                self._publish_head(head := (response.status, list(response.raw_headers)))
                broken = await self._read(response.content.iter_any(), body)
        except httpx.TransportError as error:
            if isinstance(error, httpx.ConnectError):
                if not self._is_resent_write:
                    raise attach_evidence(error, "not_applied") from None
                # A slow recorder may have forwarded the first copy instead of this one.
                error = httpx.ReadError("The connection to the recorder broke. A resend failed.")
            # The recorder may have died between committing the response and passing it on.
            logged = call and await find_logged_response(work.writer, call)
            if logged and logged.body.startswith(body.data):
                if head is None:
                    self._publish_head(head := (logged.status, logged.headers))
                self._publish_chunk(logged.body[len(body.data) :])
                body, broken = Capture.of(logged.body), None
            elif head is None or self._effect != "write":
                raise attach_evidence(error, "unanswered") from None
            else:
                broken = str(error)
        return self._conclude(head, body, broken, call)

    def _conclude(
        self, head: _Head, body: Capture, broken: str | None, call: Call | None
    ) -> dict[str, Any]:
        """Return the response as the call's result, or raise it as the call's failure."""
        (status, fields), writer = head, self._work.writer
        streamed = is_event_stream(httpx.Headers(fields).get("content-type", ""))
        result = {
            "status": status,
            "headers": pack_headers(writer.masker, fields),
            "body": pack_body(writer, body, streamed).model_dump(exclude_none=True),
            "broken": broken,
        }
        # Inside another call, each 4xx is reported: that call may be retried if it had no effect.
        if status in RETRYABLE_REJECTIONS or (call is None and 400 <= status < 500):
            raise attach_evidence(_ErrorStatus(dump(result)), "not_applied")
        if status >= 500:
            raise attach_evidence(_ErrorStatus(dump(result)), "unknown")
        # As a result, it would not stop an SDK that answers the `ReadError` with another request.
        if self._effect == "write" and broken not in (None, _CLOSED) and not is_rejection(status):
            error = IncompleteResponseError(str(broken))
            error.partial_response = dump(result)
            raise attach_evidence(error, "unanswered")
        return result

    def _publish_head(self, head: _Head) -> None:
        """A call that waits for a settlement may end with another response, so it is not live."""
        if not self._waits_for_settlement:
            self._head.set_result(head)

    def _publish_chunk(self, chunk: bytes) -> None:
        if not self._waits_for_settlement:
            self._chunks.put_nowait(chunk)

    async def _read(self, chunks: AsyncIterator[bytes], body: Capture) -> str | None:
        try:
            async with asyncio.timeout(None) as self._reading:
                async for chunk in chunks:
                    self._publish_chunk(body.feed(chunk))
                    if body.cut:
                        return UNREADABLE
        except TimeoutError:
            if not (self._reading and self._reading.expired()):
                raise
            return _CLOSED
        finally:
            self._reading = None


class Transport(httpx.AsyncBaseTransport):
    def __init__(self, work: Work, journal: Journal) -> None:
        self._work, self._journal = work, journal
        # By fingerprint: redirected writes whose result could not be fetched.
        self._unfetched_writes: dict[str, AppliedWrite] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if request.url.scheme not in ("http", "https"):
            raise httpx.UnsupportedProtocol("The URL must begin with http:// or https://.")
        await request.aread()
        redirect = get_redirect(request)

        def note_failure() -> None:
            if redirect and redirect.write:
                self._unfetched_writes[redirect.write.fingerprint] = redirect.write

        trip = _Trip(self._work, request, note_failure)
        response = self._repeat_redirect(trip) or await trip.begin(self._journal)
        if response.has_redirect_location:
            mark_redirect(request, response, trip.get_write_fingerprint())
        return response

    def _repeat_redirect(self, trip: _Trip) -> httpx.Response | None:
        """Answer the repeat of a write, unsent, if only the request for its result failed."""
        fingerprint = trip.get_write_fingerprint() if self._unfetched_writes else None
        if not fingerprint or not (write := self._unfetched_writes.pop(fingerprint, None)):
            return None
        return httpx.Response(write.status, headers={"Location": write.location})
