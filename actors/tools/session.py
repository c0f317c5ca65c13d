"""One connection to an MCP server, over whichever transport and revision it speaks."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import Client
from mcp.client.extension import advertise
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Implementation

from ...events.errors import InputError
from ...events.failures import summarise
from ..logbook import Logbook
from ..programs import expanded, inherited, located
from ..web import wire
from ..web.environment import variables
from ..web.tickets import Ticket
from ..web.wire import LIMIT, OverLimit, Passage, Wire, passage
from . import stdio
from .host import Host, built_in
from .settings import ToolSettings
from .tool_list import remove_invalid_tools

if TYPE_CHECKING:
    from ..resources import Resources

_APPS = advertise("io.modelcontextprotocol/ui", {"mimeTypes": ["text/html;profile=mcp-app"]})
_MAX_WARNINGS = 100
_WE = Implementation(name="missionlog", version=version("missionlog"))


class _Streamable(Wire):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # The stream that belongs to no call is optional, and would be an exchange without end.
        if request.method == "GET" and "last-event-id" not in request.headers:
            return httpx2.Response(405)
        return await super().handle_async_request(request)


class _Sse(Wire):
    """All answers share one stream, which is no mission's. After a failed POST the SDK is deaf."""

    def __init__(self, resources: Resources, server: str, lost: Callable[[], None]) -> None:
        super().__init__(resources.pool)
        self._ticket, self._lost = Ticket(resources.owner, to=server), lost

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        trip = passage.get()
        if request.method == "GET":
            trip.ticket, ticket = self._ticket, trip.ticket
            try:
                return await self.send(request, trip, endless=True)
            finally:
                trip.ticket = ticket
        try:
            return await self.send(request, trip)
        finally:
            if trip.broken or trip.refusal or trip.status >= 400:
                self._lost()


class Session:
    client: Client

    def __init__(self, resources: Resources, name: str, own: ToolSettings, ticket: Ticket):
        """The handshake is recorded with `ticket`."""
        self._resources, self._name, self._own = resources, name, own
        self.transport = "stdio" if own.command else "built in"
        self.ended = asyncio.Event()
        self.opened: asyncio.Future[str | None] = asyncio.Future()  # with the reason, if it did not
        self.calls = 0  # under way
        self.broken: OverLimit | None = None
        self.changes = 0  # of its list of tools
        self.warnings: list[str] = []  # one for each invalid tool in that list
        # The SDK's connection must be left by the task that entered it.
        self.task = asyncio.Task(self._hold(ticket), context=Context())

    def end(self) -> None:
        self.ended.set()
        if not self.opened.done():
            self.task.cancel()

    async def _hold(self, ticket: Ticket) -> None:
        ways = [self.transport]
        if self._own.address:
            older = urlsplit(self._own.address).path.rstrip("/").endswith("/sse")
            ways = ["sse", "http"] if older else ["http", "sse"]
        reasons: list[str] = []
        try:
            for self.transport in ways:
                passage.set(trip := Passage(ticket))
                self.ended.clear()
                try:
                    async with self._client() as self.client:
                        self.opened.set_result(None)
                        await self.ended.wait()
                except Exception as error:
                    reasons.append(self._reason(error, trip))
                if self.opened.done() or trip.broken or trip.status in (401, 403):
                    break
        finally:
            self.ended.set()
            if not self.opened.done():
                self.opened.set_result(reasons[0] if reasons else "it did not answer")

    def _reason(self, error: Exception, trip: Passage) -> str:
        if trip.status in (401, 403):
            return f"it answered {trip.status}. Check its headers"
        if trip.broken or trip.status >= 400:
            return str(trip.broken or f"it answered {trip.status}")
        if self._own.command and not isinstance(error, InputError):
            return f"{summarise(error)}. What it printed is in logs/tool-{self._name}.log"
        return summarise(error)

    def _flooded(self) -> None:
        self.broken = OverLimit()

    async def _hear(self, message: Any) -> None:
        self.changes += getattr(message, "method", "") == "notifications/tools/list_changed"

    async def _filter_tools(self, message: Any, call_next: Any) -> dict[str, Any]:
        result = await call_next(message)
        if message.method != "tools/list":
            return result
        page, warnings = remove_invalid_tools(result, self.client.protocol_version)
        is_first_page = not message.params or message.params.get("cursor") is None
        self.warnings = (warnings if is_first_page else self.warnings + warnings)[:_MAX_WARNINGS]
        return page

    def _client(self) -> Client:
        own = self._own
        return Client(
            built_in(own, Host.within(self._resources)) if own.builtin else self._watched(),
            mode="legacy" if self.transport == "sse" else "auto",
            client_info=_WE,
            extensions=[_APPS],
            message_handler=self._hear,
            middleware=[] if own.builtin else [self._filter_tools],
            cache=None,
            validate_tool_results=False,  # a write that has happened must not look failed
        )

    @asynccontextmanager
    async def _watched(self) -> AsyncGenerator[Any]:
        """The SDK does not say when a server has gone, and a write must not be sent to none."""
        give, take = anyio.create_memory_object_stream[Any]()

        async def pump(read: Any) -> None:
            try:
                with give, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for message in read:
                        await give.send(message)
            finally:
                self.ended.set()

        async with self._streams() as (read, write), anyio.create_task_group() as group:
            group.start_soon(pump, read)
            with take:
                yield take, write
            group.cancel_scope.cancel()

    @asynccontextmanager
    async def _streams(self) -> AsyncGenerator[Any]:
        own, resources = self._own, self._resources
        if own.command:
            settings = resources.settings
            given = inherited() | variables(settings, resources.masker, Ticket(self._name))
            given |= expanded(own.env)
            if not (program := located(own.command[0], settings.folder, given.get("PATH"))):
                raise InputError(f"there is no program '{own.command[0]}'")
            command = [program, *own.command[1:]]
            with Logbook(settings.home, f"tool-{self._name}", resources.masker).pipe() as errors:
                about = {"env": given, "cwd": settings.folder, "stderr": errors}
                async with stdio.streams(command, self._flooded, **about) as streams:
                    yield streams
            return
        assert own.address
        headers = {name: text.encode() for name, text in expanded(own.headers).items()}
        if self.transport == "sse":
            http = wire.client(_Sse(resources, self._name, self.ended.set), headers=headers)

            def ours(*_: Any, **__: Any) -> httpx2.AsyncClient:
                return http

            opening = sse_client(own.address, httpx_client_factory=ours, max_sse_event_size=LIMIT)
        else:
            opening = streamable_http_client(
                own.address,
                http_client=wire.client(_Streamable(resources.pool), headers=headers),
                max_sse_event_size=LIMIT,
                keep_open_on_network_error=True,
            )
        async with opening as streams:
            yield streams
