"""A CLI that starts again gets the answers that its models have already given."""

import asyncio
import json
import re
from collections import defaultdict
from contextlib import suppress
from typing import Any, cast

from cachetools import LRUCache
from mitmproxy.http import Response

from ...actors.web.tickets import Ticket
from ...events.model import CallFailed, ExchangeEnded, ExchangeStarted
from ...events.rows import decode
from ...events.writer import Writer
from ..traffic.listing import Exchange
from ..traffic.models import conversation_in
from .stored_messages import UnreplayableError, restore_response

_IDS = {"id", "tool_use_id", "tool_call_id", "call_id", "cache_control"}
_DRIFT = re.compile(
    r"<system-reminder>.*?</system-reminder>"
    r"|\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::[\d.]+)?Z?)?|\b\d\d:\d\d:\d\d\b"
    r"|\b[A-Z][a-z]{2,5}day, [A-Z][a-z]+ \d\d?, \d{4}|\b[A-Z][a-z]{2} [ \d]\d \d\d:\d\d\b"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|(?<!\d)(?:1[7-9]|2\d)\d{11}(?!\d)"
    r"|(?<![\w.])/tmp/tmp[\w.]+|//(?:127\.0\.0\.1|\[::1\]):\d+|\bPGID: \d+",
    re.S,
)

_PATH = re.compile(r"Found \d+ file.*|(?=.*[./])\S+")

_TOKEN = re.compile(rb"[\w.:/-]+")

# By gist. An exchange with no `ended` has no response that can be reused.
type _Recording = dict[str, list[Exchange]]


def _steady(value: Any) -> Any:
    if isinstance(value, str):
        lines = list(filter(str.strip, _DRIFT.sub("", value).splitlines()))
        # Paths are listed in the order of their files' times.
        return sorted(lines) if all(map(_PATH.fullmatch, lines)) else lines
    if isinstance(value, list):
        return [_steady(item) for item in cast(list[Any], value)]
    if isinstance(value, dict):
        fields = cast(dict[str, Any], value)
        if fields.get("role") in ("system", "developer"):
            return None
        return {name: _steady(item) for name, item in fields.items() if name not in _IDS}
    return value


def gist(url: str, request: Any) -> bytes:
    """What a request asks, with paths, dates and ids set aside."""
    path = url.partition("?")[0]
    route = path.partition("/model/")[2] or path.rpartition("/")[2]  # Bedrock names it there
    asked = [route, request.get("model"), request.get("stream"), _steady(conversation_in(request))]
    return json.dumps(asked).encode()


async def _select_closest(writer: Writer, candidates: list[Exchange], body: bytes) -> Exchange:
    """Requests with one gist may differ in what it omits, such as a date or the system prompt."""
    if len(candidates) == 1:
        return candidates[0]
    tokens = set(_TOKEN.findall(writer.masker.mask(body)))
    bodies = await writer.bodies([candidate.started.body for candidate in candidates])
    ranks = [
        (len(tokens.symmetric_difference(_TOKEN.findall(recorded))), not candidate.ended)
        for candidate, recorded in zip(candidates, bodies, strict=True)
    ]
    return candidates[ranks.index(min(ranks))]


class Reruns:
    def __init__(self) -> None:
        self._runs: LRUCache[tuple[str, int, int], asyncio.Task[_Recording]] = LRUCache(1_024)
        self._lock = asyncio.Lock()  # selecting an exchange and removing it are one step

    @staticmethod
    async def _load(writer: Writer, ticket: Ticket) -> _Recording:
        exchanges, last = dict[str, Exchange](), ""
        recording: _Recording = defaultdict(list)
        for row in await writer.rows():
            if row.path == ticket.path and row.type.startswith(("Exchange", "CallFailed")):
                match decode(row):
                    case ExchangeStarted(call=ticket.call, gist=str(last)) as started:
                        if not started.replayed:
                            exchanges[row.key] = Exchange(started)
                            recording[last].append(exchanges[row.key])
                    case CallFailed(key=ticket.call, failure=failure) if failure.kind == "error":
                        recording.pop(last, None)  # its last answer may be why it failed
                    case ExchangeEnded(status=200, error=None) as ended if row.key in exchanges:
                        exchanges[row.key].ended = ended
                    case _:
                        pass
        return recording

    async def find_response(
        self, writer: Writer, ticket: Ticket, name: str, body: bytes
    ) -> Response | None:
        """Once a run departs from the recording, no later request matches it either."""
        if ticket.cli == 1:
            return None
        if (run := (ticket.mission, ticket.cause, ticket.cli)) not in self._runs:
            self._runs[run] = asyncio.create_task(self._load(writer, ticket))
        try:
            candidates = (await asyncio.shield(self._runs[run])).get(name)
        except Exception:
            self._runs.pop(run, None)
            raise
        async with self._lock:
            if not candidates:
                return None
            candidates.remove(exchange := await _select_closest(writer, candidates, body))
        with suppress(UnreplayableError):  # the model can be called again
            return await restore_response(writer, exchange)
        return None
