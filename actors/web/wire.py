"""The way to the recorder for the SDKs of models and MCP, whose requests lie inside a call."""

import asyncio
from collections.abc import AsyncIterator, Generator
from contextlib import AsyncExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, cast

import aiohttp
import httpx
import httpx2

from .delivery import is_rejection
from .pool import Pool
from .tickets import Ticket

LIMIT = 64 << 20  # of an answer


@dataclass
class Passage:
    """A call's ticket, and how its latest request went. The SDKs each tell only part of that."""

    ticket: Ticket
    patience: float | None = None  # seconds of silence
    status: int = 0
    headers: httpx2.Headers = field(default_factory=httpx2.Headers)
    refusal: bytes = b""  # the body that came with an error status
    broken: httpx2.TransportError | None = None
    # POSTs that a server may have processed. A later request, such as a GET that resumes a
    # stream, replaces `status` and `broken`, and does not lower this count.
    delivered_post_count: int = 0

    @property
    def is_undelivered(self) -> bool:
        """Whether a request was tried, and each POST was rejected or never sent."""
        return bool(self.status or self.broken) and not self.delivered_post_count

    @contextmanager
    def taken(self) -> Generator[Passage]:
        token = passage.set(self)
        try:
            yield self
        finally:
            passage.reset(token)


passage: ContextVar[Passage] = ContextVar("passage")


class OverLimit(httpx2.ReadError):
    def __init__(self) -> None:
        super().__init__("The answer is over the limit of 64 MiB.")


@contextmanager
def _noting(trip: Passage) -> Generator[None]:
    try:
        yield
    except OverLimit as error:
        trip.broken = error
        raise
    except TimeoutError:
        trip.broken = httpx2.ReadTimeout(f"Nothing came for {trip.patience:g} s.")
        raise trip.broken from None
    except (httpx.TransportError, aiohttp.ClientError) as error:
        kind = httpx2.ConnectError if isinstance(error, httpx.ConnectError) else httpx2.ReadError
        trip.broken = kind(str(error))
        raise trip.broken from None


class _Body(httpx2.AsyncByteStream):
    def __init__(
        self, response: aiohttp.ClientResponse, exits: AsyncExitStack, trip: Passage, endless: bool
    ) -> None:
        self._content, self._exits = response.content, exits
        self._trip, self._endless = trip, endless

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _noting(self._trip):
            while chunk := await self._content.readany():
                if self._content.total_bytes > LIMIT and not self._endless:
                    raise OverLimit
                yield chunk

    async def aclose(self) -> None:
        async with self._exits:
            task = asyncio.current_task()
            if not (self._content.is_eof() or self._endless or (task and task.cancelling())):
                # An SDK stops at the last event. To close then would record a broken exchange.
                with suppress(TimeoutError, aiohttp.ClientError):
                    await asyncio.wait_for(self._content.wait_eof(), 1)


class Wire(httpx2.AsyncBaseTransport):
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await self.send(request, passage.get())

    async def send(
        self, request: httpx2.Request, trip: Passage, endless: bool = False
    ) -> httpx2.Response:
        await request.aread()
        request.headers["Accept-Encoding"] = "identity"  # so that the limit holds for memory
        request.extensions = {**request.extensions, "timeout": {"read": trip.patience}}
        trip.status, trip.refusal, trip.broken = 0, b"", None
        exits = AsyncExitStack()
        is_post = request.method == "POST"
        trip.delivered_post_count += is_post  # until the outcome proves otherwise
        try:
            with _noting(trip):
                sending = self._pool.send(cast(Any, request), trip.ticket)
                answer = await exits.enter_async_context(sending)
        except httpx2.ConnectError:
            trip.delivered_post_count -= is_post
            raise
        trip.delivered_post_count -= is_post and is_rejection(answer.status)
        body = _Body(answer, exits, trip, endless)
        response = httpx2.Response(answer.status, headers=answer.raw_headers, stream=body)
        trip.status, trip.headers = response.status_code, response.headers
        if response.is_error and not endless:
            trip.refusal = await response.aread()
        return response


def client(wire: Wire, **options: Any) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=wire, timeout=None, trust_env=False, **options)
