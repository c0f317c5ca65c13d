"""Refuses requests at once while the gateway is full, or the disk is."""

import asyncio
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..events.errors import DiskFullError, MissionlogError, OverloadedError
from .wire import answer

MAX_OPEN = 20_000  # requests, with those that wait and stream
MAX_HELD = 512 << 20  # bytes of large bodies that have no answer yet
_SMALL = 64 << 10  # a body up to this size does not count, so large ones cannot starve it
_GLANCE = 1.0  # seconds; a request that is answered sooner is not worth watching
_CALLBACK = "/api/agent/result"  # it ends work and may not be sent again, so only its size counts


class Turnstile:
    def __init__(self, app: ASGIApp, trouble: Callable[[], MissionlogError | None]) -> None:
        self._app, self._trouble = app, trouble
        self._open = self._held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == "/health":
            return await self._app(scope, receive, send)
        usual = scope["path"] != _CALLBACK
        if usual and isinstance(trouble := self._trouble(), DiskFullError):
            return await _refusal(503, str(trouble))(scope, receive, send)
        if usual and self._open >= MAX_OPEN:
            message = f"{MAX_OPEN:,} requests are open. Try again soon."
            return await _refusal(429, message)(scope, receive, send)
        size = held = 0

        async def counted() -> Message:
            nonlocal size, held
            message = await receive()
            if (size := size + len(message.get("body", b""))) > _SMALL and size > held:
                self._held, held = self._held + size - held, size
                if self._held > max(MAX_HELD, held):
                    raise OverloadedError("Too many large requests are open. Try again soon.")
            return message

        self._open += 1
        try:
            if b"wait=" in scope["query_string"] and _only_waits(scope["path"]):
                await self._while_wanted(scope, counted, send)
            else:
                await self._app(scope, counted, send)
        finally:
            self._open, self._held = self._open - 1, self._held - held

    async def _while_wanted(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A wait can last a day, and must not keep its place once its caller has left."""
        loop, wanted = asyncio.get_running_loop(), asyncio.timeout(None)
        watchers: list[asyncio.TimerHandle | asyncio.Task[None]] = []

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            wanted.reschedule(0)

        def arm() -> None:
            watchers.append(
                loop.call_later(_GLANCE, lambda: watchers.append(loop.create_task(watch())))
            )

        async def read() -> Message:
            if not (message := await receive()).get("more_body"):
                arm()
            return message

        if scope["method"] == "GET":
            arm()
        try:
            async with wanted:
                await self._app(scope, read, send)
        except TimeoutError:
            if not wanted.expired():
                raise
        finally:
            for watcher in watchers:
                watcher.cancel()


def _only_waits(path: str) -> bool:
    """Other routes may still have something to do for their mission."""
    return path == "/api/missions" or path.endswith("/results")


def _refusal(status: int, detail: str) -> ASGIApp:
    return answer({"detail": detail}, status, {"Retry-After": "5"})
