"""The addon. A request is on the log before it leaves, and a response before its end is seen."""
# mitmproxy leaves its headers untyped.
# pyright: reportUnknownMemberType=false, reportUnknownArgumentType=false

import asyncio
import json
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import orjson
from mitmproxy import version
from mitmproxy.flow import Error
from mitmproxy.http import HTTPFlow, Request, Response

from ...actors.web.capture import Capture
from ...actors.web.tickets import UNSENT, Ticket
from ...events.error_evidence import UNSENT_HEADER
from ...events.errors import BudgetError, MissionlogError
from ...events.writer import Writer
from ..traffic.evidence import Evidence
from ..traffic.kinds import api_of
from . import patches
from .desk import Desk
from .playback import Outcome, Playback
from .reruns import Reruns, gist
from .stored_messages import UnreplayableError
from .tee import Tee
from .veil import veiled

_logger = logging.getLogger(__name__)
_COUNTS = re.compile(
    r"count[_-]?tokens|/responses/(input_tokens|compact)", re.I
)  # such a request holds the conversation too


def refusal(status: int, reason: str, **headers: str) -> Response:
    fields = {"Server": version.MITMPROXY, "Content-Type": "text/plain; charset=utf-8"}
    fields[UNSENT_HEADER] = "1"
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Response.make(status, f"{UNSENT}: {reason}".encode(), fields | named)


def _report(error: Exception) -> str:
    if not isinstance(error, MissionlogError):
        _logger.exception("An exchange could not be recorded")
    return f"it could not be recorded. {error}"


def _break_off(flow: HTTPFlow) -> None:
    flow.error = Error(Error.KILLED_MESSAGE)


def _screen(request: Request, writer: Writer, ticket: Ticket) -> str | None:
    """If a CLI's request is for a model: take the secrets out, and name what it asks."""
    if request.method != "POST":
        return None
    api = api_of(request.url, request.get_content(strict=False) or b"")
    if not (api or _COUNTS.search(request.url)):
        return None
    asked = json.loads(request.content or b"")
    if (shown := veiled(asked, writer.masker, ticket)) != asked:
        request.content = json.dumps(shown, separators=(",", ":")).encode()
    return api and writer.masker.digest(gist(request.url, asked))


@dataclass(slots=True)
class _Passage:
    evidence: Evidence
    keeps_encoded: bool
    replayed_error: str | None
    tee: Tee | None = None
    ended: bool = False


class Recorder:
    """mitmproxy lets a flow through when a hook raises, so each hook catches everything."""

    def __init__(self, desk: Desk, identify: Callable[[HTTPFlow], Ticket]) -> None:
        patches.apply()
        self._desk, self._identify, self._reruns = desk, identify, Reruns()
        self._playback = Playback()
        self._passages: WeakKeyDictionary[HTTPFlow, _Passage] = WeakKeyDictionary()

    async def _find_outcome(
        self, writer: Writer, ticket: Ticket, request: Request, body: Capture, name: str | None
    ) -> tuple[Outcome, bool]:
        """Return an empty outcome for a live request. The flag says that the log supplied it."""
        if name:
            response = await self._reruns.find_response(writer, ticket, name, bytes(body.data))
            return Outcome(response), bool(response)
        if not ticket.replay:
            return Outcome(None), False
        try:
            return await self._playback.find_outcome(writer, ticket, request, body), True
        except UnreplayableError as error:
            return Outcome(refusal(502, str(error)), f"{UNSENT}: {error}"), False

    async def request(self, flow: HTTPFlow) -> None:
        if flow.response or flow.error:  # refused by an earlier addon
            return
        request, evidence = flow.request, None
        try:
            ticket = self._identify(flow)
            writer = await self._desk.writer(ticket)
            evidence = Evidence(writer, ticket)
            name = _screen(request, writer, ticket) if ticket.cli else None
            body = Capture.of(
                request.raw_content or b"", request.headers.get("content-encoding", "")
            )
            outcome, is_replayed = await self._find_outcome(writer, ticket, request, body, name)
            fields = request.headers.fields
            line = request.method, request.url, request.http_version
            await evidence.start(*line, fields, body, gist=name, replayed=is_replayed)
            flow.response, error = outcome
            if error and (not flow.response or error.startswith(UNSENT)):
                await evidence.fail(error)
                if not flow.response:
                    _break_off(flow)
                return
            self._passages[flow] = _Passage(evidence, ticket.keeps_encoded, error)
            patches.held[flow] = patches.Held(aborts=bool(error))
            if request.is_http2 and request.raw_content:  # an HTTP/1 server needs the length
                request.headers["content-length"] = str(len(request.raw_content))
        except BudgetError as error:  # in a form that every CLI shows, and none tries again
            problem = {"type": "billing_error", "code": 402, "message": str(error)}
            answer = orjson.dumps({"type": "error", "error": problem})
            flow.response = Response.make(402, answer, {"Content-Type": "application/json"})
        except Exception as error:
            flow.response = refusal(503, _report(error))
            if evidence:  # the log may yet take the request, once it is back
                evidence.fail(f"{UNSENT}.").add_done_callback(asyncio.Future[object].exception)

    def responseheaders(self, flow: HTTPFlow) -> None:
        if (passage := self._passages.get(flow)) and (response := flow.response):
            # A server may relay another recorder's response, after it has acted on this request.
            response.headers.pop(UNSENT_HEADER, None)
            passage.tee = Tee(passage.evidence, flow.request.method, response, patches.held[flow])
            response.stream = passage.tee
            if passage.keeps_encoded:
                passage.tee.body.keep_encoded()

    async def response(self, flow: HTTPFlow) -> None:
        if (passage := self._passages.get(flow)) and passage.tee and flow.response:
            if flow.response.raw_content and not passage.tee.body.size:  # set by another addon
                passage.tee.body.feed(flow.response.raw_content)
            await self._end(flow, passage, passage.replayed_error)
            if not flow.websocket:
                del self._passages[flow]

    async def error(self, flow: HTTPFlow) -> None:
        if (passage := self._passages.pop(flow, None)) and flow.error and not passage.ended:
            reason = flow.error.msg
            await self._end(flow, passage, reason)
            # A 502 would pass for an answer, after which a caller might repeat a write.
            if not reason.startswith(UNSENT):
                _break_off(flow)

    async def _end(self, flow: HTTPFlow, passage: _Passage, error: str | None) -> None:
        passage.ended = True
        try:
            if (tee := passage.tee) and (response := flow.response):
                fields = response.headers.fields
                await passage.evidence.end(
                    response.status_code, fields, tee.content_type, tee.body, error
                )
            else:
                await passage.evidence.fail(error or "")
        except Exception as trouble:
            _report(trouble)
            patches.held.pop(flow, None)
            _break_off(flow)

    async def websocket_message(self, flow: HTTPFlow) -> None:
        if (passage := self._passages.get(flow)) and flow.websocket:
            message = flow.websocket.messages[-1]
            try:
                form = "text" if message.is_text else "binary"
                await passage.evidence.part(form, message.from_client, message.content)
            except Exception as error:
                _report(error)
                message.drop()
