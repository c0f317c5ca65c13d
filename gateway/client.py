"""The Python client, plain and async. Each method returns the JSON of one route."""

import asyncio
import json
import os
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Generator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
from httpx_sse import EventSource, ServerSentEvent

from ..events import Json
from ..events.errors import MissionlogError
from .client_routes import Routes, path_of
from .downloads import new_file

_RECONNECTS = 60  # a second apart, while a stream's server restarts


class ApiError(MissionlogError):
    """The server refused a request, or with `status` 0, could not be reached."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    message = f"{response.url} answered {response.status_code}."
    if "json" in response.headers.get("content-type", ""):
        detail = response.json().get("detail", message)
        message = detail if isinstance(detail, str) else detail[0]["msg"]
    raise ApiError(message, response.status_code)


@contextmanager
def _reaching() -> Generator[None]:
    try:
        yield
    except httpx.TransportError as error:
        reason = str(error) or type(error).__name__
        raise ApiError(f"No answer from {error.request.url}: {reason}") from error


class _Cursor:
    """How far a stream has come, so that a new connection goes on from there."""

    def __init__(self, after: int) -> None:
        self._after, self._failures = after, 0

    def options(self) -> dict[str, Any]:
        return {"params": {"after": self._after}, "headers": {"Accept": "text/event-stream"}}

    def take(self, message: ServerSentEvent) -> Json:
        self._after, self._failures = int(message.id or self._after), 0
        return json.loads(message.data)

    @contextmanager
    def attempt(self) -> Generator[None]:
        """A lost connection ends the block quietly, unless too many have been lost in a row."""
        try:
            with _reaching():
                yield
        except ApiError as error:
            self._failures += 1
            if error.status or self._failures > _RECONNECTS:
                raise


def _connection(url: str | None, token: str | None) -> dict[str, Any]:
    url = url or os.environ.get("MISSIONLOG_URL")
    token = token or os.environ.get("MISSIONLOG_TOKEN")
    if url is None:
        from ..actors import settings  # it takes longer to import than all the rest

        # The state folder's token goes to that folder's server alone.
        home = settings.load().home
        if (url := home.url()) is None:
            raise ApiError(f"No server runs on {home.path}. Start one with `missionlog up`.")
        token = token or home.token()
    address = httpx.URL(url)
    local = address.host in ("127.0.0.1", "localhost", "::1")
    return {
        "base_url": url,
        "headers": {"Authorization": f"Bearer {token}"} if token else {},
        "timeout": httpx.Timeout(None, connect=10),
        "limits": httpx.Limits(max_connections=None),
        # Certificates are slow to load, and plain HTTP needs none.
        "verify": address.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        "trust_env": not local,  # a proxy variable must not take the token off this machine
    }


class Client(Routes[Json]):
    """With no `url`: `MISSIONLOG_URL`, or else the server of the working folder."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._http = httpx.Client(**_connection(url, token))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        with _reaching():
            return _checked(self._http.request(method, path, **options))

    @contextmanager
    def _open(self, method: str, path: str, **options: Any) -> Generator[httpx.Response]:
        with self._http.stream(method, path, **options) as response:
            if not response.is_success:
                response.read()
            yield _checked(response)

    def _json(self, method: str, path: str, **options: Any) -> Json:
        return self._send(method, path, **options).json()

    def _download(self, file: Path, method: str, path: str, **options: Any) -> Json:
        with _reaching(), new_file(file) as opened, self._open(method, path, **options) as response:
            opened.writelines(response.iter_bytes())
        return {"file": str(file)}

    def content(self, blob: str) -> bytes:
        return self._send("GET", f"/api/content/{quote(blob, safe='')}").content

    def follow(self, mission_id: str, after: int = 0) -> Iterator[Json]:
        """Every event as it happens, until the mission is over. It outlasts a restart."""
        return self._stream(path_of(mission_id, "events"), after)

    def progress(self, mission_id: str, after: int = 0) -> Iterator[Json]:
        """Likewise its tokens, thoughts, actions, observations and approvals."""
        return self._stream(path_of(mission_id, "progress"), after)

    def _stream(self, path: str, after: int) -> Iterator[Json]:
        cursor = _Cursor(after)
        while True:
            with cursor.attempt(), self._open("GET", path, **cursor.options()) as response:
                yield from (cursor.take(m) for m in EventSource(response).iter_sse() if m.data)
                return
            time.sleep(1)


class AsyncClient(Routes[Awaitable[Json]]):
    """`Client`, for asyncio. `transport` replaces the network, as with an ASGI app."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._http = httpx.AsyncClient(**_connection(url, token), transport=transport)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    async def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        with _reaching():
            return _checked(await self._http.request(method, path, **options))

    @asynccontextmanager
    async def _open(self, method: str, path: str, **options: Any) -> AsyncGenerator[httpx.Response]:
        async with self._http.stream(method, path, **options) as response:
            if not response.is_success:
                await response.aread()
            yield _checked(response)

    async def _json(self, method: str, path: str, **options: Any) -> Json:
        return (await self._send(method, path, **options)).json()

    async def _download(self, file: Path, method: str, path: str, **options: Any) -> Json:
        with _reaching(), new_file(file) as opened:
            async with self._open(method, path, **options) as response:
                async for chunk in response.aiter_bytes():
                    opened.write(chunk)
        return {"file": str(file)}

    async def content(self, blob: str) -> bytes:
        return (await self._send("GET", f"/api/content/{quote(blob, safe='')}")).content

    async def traffic_pages(
        self, mission_id: str, bodies: bool = True
    ) -> AsyncIterator[list[Json]]:
        after: int | None = 0
        while after is not None:
            page = await self.traffic(mission_id, after, bodies=bodies)
            after = page["next"]
            yield page["exchanges"]

    def follow(self, mission_id: str, after: int = 0) -> AsyncIterator[Json]:
        return self._stream(path_of(mission_id, "events"), after)

    def progress(self, mission_id: str, after: int = 0) -> AsyncIterator[Json]:
        return self._stream(path_of(mission_id, "progress"), after)

    async def _stream(self, path: str, after: int) -> AsyncIterator[Json]:
        cursor = _Cursor(after)
        while True:
            with cursor.attempt():
                async with self._open("GET", path, **cursor.options()) as response:
                    async for message in EventSource(response).aiter_sse():
                        if message.data:
                            yield cursor.take(message)
                    return
            await asyncio.sleep(1)
