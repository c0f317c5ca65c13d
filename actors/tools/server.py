"""A tool server as a process knows it: connected on first use, and again after a failure."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any

from mcp import Client

from ...events.errors import CallError, ToolError, UnansweredError
from ..web.delivery import attach_evidence, get_evidence
from ..web.tickets import Ticket
from ..web.wire import OverLimit, Passage
from .catalog import CHECK, Tool
from .failures import classify_failure
from .session import Session
from .settings import ToolSettings

if TYPE_CHECKING:
    from ..resources import Resources

MAX_TOOLS = 10_000
_FRESH = 30  # seconds for which a list of tools stands
_PULSE = 5  # seconds in which a server must show that it lives, after a call has timed out

type _Send = Callable[[Client], Awaitable[Any]]


def _plain(message: Any) -> dict[str, Any]:
    return message.model_dump(mode="json", by_alias=True, exclude_none=True)


class Server:
    def __init__(self, resources: Resources, name: str, own: ToolSettings) -> None:
        self._resources, self.name, self.own = resources, name, own
        self.session: Session | None = None
        self._listing: asyncio.Task[list[Tool] | str] | None = None
        self._listed: tuple[float, Session | None, int] = 0, None, 0
        self._checking: asyncio.Task[None] | None = None

    async def _connected(self, ticket: Ticket) -> Session:
        if (session := self.session) is None or session.ended.is_set():
            session = self.session = Session(self._resources, self.name, self.own, ticket)
        if not session.opened.done():
            # A program may have to be fetched before it starts, however quick its tools are.
            patience = max(self.own.timeout, 30) if self.own.command else self.own.timeout
            await asyncio.wait([session.opened], timeout=patience)
        if not session.opened.done():
            session.end()
        elif not session.opened.result():
            return session
        reason = session.opened.result() if session.opened.done() else "it did not answer"
        error = ToolError(f"Tool server '{self.name}' cannot be reached: {reason}")
        raise attach_evidence(error, "not_applied")

    async def _request(self, send: _Send, ticket: Ticket, repeatable: bool) -> dict[str, Any]:
        """Raise a `CallError` whose `write_evidence` says whether the server may have acted."""
        ticket = ticket._replace(to=self.name)
        for last in (False, True):
            session, trip = await self._connected(ticket), Passage(ticket)
            session.calls += 1
            try:
                with trip.taken():
                    async with asyncio.timeout(self.own.timeout):
                        return _plain(await send(session.client))
            except TimeoutError:
                if not self._checking or self._checking.done():
                    self._checking = asyncio.Task(self._check(session, ticket), context=Context())
                message = f"Tool server '{self.name}' did not answer in {self.own.timeout:g} s."
                raise attach_evidence(UnansweredError(message), "unanswered") from None
            except Exception as error:
                trip.broken = trip.broken or session.broken
                failure = classify_failure(self.name, error, trip)
                if trip.status in (400, 404) and session.client.protocol_version < "2026":
                    session.end()  # it has restarted, and knows our session no more
                if get_evidence(failure) == "not_applied":
                    should_resend = session.ended.is_set() and trip.status
                else:
                    is_lost = isinstance(failure, UnansweredError) or trip.status >= 500
                    should_resend = (
                        repeatable and is_lost and not isinstance(trip.broken, OverLimit)
                    )
                if last or not should_resend:
                    if trip.broken or trip.status >= 500:  # the cached list would show it as up
                        self._listed = 0, None, 0
                    raise failure from None
            finally:
                session.calls -= 1
        raise AssertionError

    async def _check(self, session: Session, ticket: Ticket) -> None:
        """A slow tool is no reason to start its server again. One that answers nothing is."""
        try:
            with Passage(ticket).taken():
                await asyncio.wait_for(session.client.list_tools(), _PULSE)
        except Exception:
            if not session.calls:
                session.end()

    async def _list(self, ticket: Ticket) -> list[Tool] | str:
        tools: dict[str, Tool] = {}
        cursor: str | None = None
        try:
            for _ in range(MAX_TOOLS // 10):
                page = await self._request(lambda c: c.list_tools(cursor=cursor), ticket, True)
                tools |= {t["name"]: Tool.listed(self.name, self.own, t) for t in page["tools"]}
                if len(tools) > MAX_TOOLS:
                    break
                if (cursor := page.get("nextCursor")) is None:
                    assert self.session
                    self._listed = time.monotonic() + _FRESH, self.session, self.session.changes
                    return list(tools.values())
        except CallError as error:
            return str(error)
        return f"Tool server '{self.name}' lists over {MAX_TOOLS:,} tools, or pages without end."

    async def tools(self, ticket: Ticket, fresh: bool = False) -> list[Tool]:
        until, session, changes = self._listed
        stands = session and not session.ended.is_set() and session.changes == changes
        if not self._listing or (
            self._listing.done() and (fresh or not stands or time.monotonic() > until)
        ):
            self._listed = 0, None, 0
            self._listing = asyncio.Task(self._list(ticket), context=Context())
        tools = await asyncio.shield(self._listing)
        if isinstance(tools, str):
            raise ToolError(tools)
        return tools

    async def call(self, tool: Tool, arguments: dict[str, Any], ticket: Ticket) -> dict[str, Any]:
        repeatable = tool.effect != "write"
        return await self._request(lambda c: c.call_tool(tool.name, arguments), ticket, repeatable)

    async def check(self, tool: Tool, arguments: dict[str, Any], ticket: Ticket) -> dict[str, Any]:
        """Its content is empty if the call did not happen."""
        meta: Any = {CHECK: True}
        return await self._request(
            lambda c: c.call_tool(tool.name, arguments, meta=meta), ticket, True
        )

    async def read(self, uri: str, ticket: Ticket) -> dict[str, Any]:
        return await self._request(lambda client: client.read_resource(uri), ticket, True)
