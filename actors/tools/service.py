"""A JSON service behind a built-in server, and which of its failures leave a write in doubt."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, cast

import httpx2
import ijson

from ...events.errors import ToolError, UnansweredError
from ..web.delivery import attach_evidence, is_rejection

MAX_ANSWER = 64 << 20
MAX_LIST = 1 << 30  # of a catalogue, which is read as it comes
_SILENCE = 840  # seconds; looking a VM up waits for its creation


@dataclass(frozen=True)
class Service:
    name: str
    url: str
    http: httpx2.AsyncClient
    headers: dict[str, str]
    credentials: str  # the variables that a 401 is about

    @asynccontextmanager
    async def _open(self, method: str, path: str, **more: Any) -> AsyncGenerator[httpx2.Response]:
        timeout = httpx2.Timeout(None, read=_SILENCE if method == "GET" else None)
        try:
            async with self.http.stream(
                method, self.url + path, headers=self.headers, timeout=timeout, **more
            ) as response:
                if not response.is_success:
                    raise self._build_error(
                        method, response.status_code, await self._body(response)
                    )
                yield response
        except httpx2.ConnectError as error:
            message = f"{self.name} at {self.url} cannot be reached: {error}"
            raise attach_evidence(ToolError(message), "not_applied") from None
        except httpx2.RequestError as error:
            raise UnansweredError(f"{self.name} gave no answer: {error}") from None
        except ValueError, cast(Any, ijson).JSONError:
            raise UnansweredError(f"{self.name} at {self.url} did not answer in JSON.") from None

    def _build_error(self, method: str, status: int, body: bytes) -> Exception:
        message, has_own_text = f"{self.name} at {self.url} answered {status}.", False
        with suppress(ValueError, LookupError, TypeError):
            message = f"{self.name} answered: {json.loads(body)['message'][:2_000]}"
            has_own_text = True
        if status in (401, 403):
            message = f"{self.name} refused the sign-in. Check {self.credentials}."
        if is_rejection(status):
            return attach_evidence(ToolError(message), "not_applied")
        # Any other response may be a proxy's, sent while the service is still working.
        if (status == 500 and has_own_text) or (
            method == "GET" and (status < 500 or status == 503)
        ):
            return attach_evidence(ToolError(message), "unknown")
        return UnansweredError(message)

    async def _chunks(self, response: httpx2.Response, limit: int) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in response.aiter_bytes(1 << 16):
            if (size := size + len(chunk)) > limit:
                raise UnansweredError(f"{self.name} sent over the limit of {limit >> 20:,} MiB.")
            yield chunk
            await asyncio.sleep(0)  # other steps share this loop

    async def _body(self, response: httpx2.Response) -> bytes:
        return b"".join([chunk async for chunk in self._chunks(response, MAX_ANSWER)])

    async def ask(self, method: str, path: str, **more: Any) -> dict[str, Any]:
        async with self._open(method, path, **more) as response:
            if not isinstance(answer := json.loads(await self._body(response)), dict):
                raise ValueError
            return cast(dict[str, Any], answer)

    async def each(self, path: str, key: str, **query: str) -> AsyncIterator[dict[str, Any]]:
        """The items of a list that may be too large to hold."""
        parser: Any = ijson
        async with self._open("GET", path, params=query) as response:
            chunks = parser.from_iter(self._chunks(response, MAX_LIST))
            async for item in parser.items(chunks, f"{key}.item", use_float=True):
                yield item
