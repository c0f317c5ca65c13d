"""`record --replay`: a program's requests are answered from a mission's traffic, and never sent."""

import asyncio
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple, cast

from cachetools import LRUCache
from mitmproxy.http import Request, Response
from mitmproxy.net.http.http1 import read_response_head
from mitmproxy.proxy.layers import http

from ...actors.web.capture import Capture
from ...actors.web.tickets import UNSENT, Ticket
from ...events.likeness import blanked
from ...events.writer import Writer
from ..traffic.listing import Exchange, gather
from .request_identity import RequestIdentity, get_route, identify_request
from .stored_messages import (
    UnreplayableError,
    restore_body,
    restore_headers,
    restore_response,
    restore_secrets,
)


class Outcome(NamedTuple):
    """With an `error`, the connection is closed after `response`, or in place of it."""

    response: Response | None
    error: str | None = None


class _Recording:
    def __init__(self, source: Writer) -> None:
        self.source = source
        # The exchanges that have not answered yet, in their recorded order.
        self._unused = defaultdict[object, list[tuple[RequestIdentity, Exchange]]](list)
        self._identities = defaultdict[tuple[str, str], set[RequestIdentity]](set)  # by route
        self._credentials = defaultdict[tuple[str, str], set[frozenset[tuple[str, bytes]]]](set)
        self._errors: dict[tuple[str, str], str] = {}  # by route, for incomparable requests

    async def load(self) -> _Recording:
        source = self.source
        for exchange in await gather(source.submit, source.mission, 0, 2**31):
            started, url = exchange.started, exchange.started.url
            try:
                url = (await restore_secrets(source, url.encode())).decode()
                fields = await restore_headers(source, started.headers, allow_lost_secrets=True)
                body = await restore_body(source, started.body)
            except UnreplayableError as error:
                self._errors[get_route(started.method, blanked(url))] = str(error)
                continue
            identity = identify_request(started.method, url, fields, body)
            self._unused[identity.route, identity.components].append((identity, exchange))
            self._identities[identity.route].add(identity)
            self._credentials[identity.route].add(identity.credentials)
        return self

    def take_exchange(self, identity: RequestIdentity) -> Exchange:
        identity = self._substitute_credentials(identity)
        if not (candidates := self._unused.get((identity.route, identity.components))):
            raise UnreplayableError(self._explain_miss(identity))
        indexes = (index for index, (other, _) in enumerate(candidates) if other == identity)
        return candidates.pop(next(indexes, 0))[1]

    def _substitute_credentials(self, identity: RequestIdentity) -> RequestIdentity:
        """If a route was recorded with one key only, any key stands for it, such as a dummy."""
        if len(recorded := self._credentials.get(identity.route, set())) != 1:
            return identity
        [credentials] = recorded
        if dict(credentials).keys() != dict(identity.credentials).keys():
            return identity
        components = identity.components - identity.credentials | credentials
        return replace(identity, components=components)

    def _explain_miss(self, identity: RequestIdentity) -> str:
        method, url = identity.route
        masked_route = method, blanked(self.source.masker.mask_text(url))
        if error := self._errors.get(identity.route) or self._errors.get(masked_route):
            return error
        if not (recorded := self._identities.get(identity.route)):
            return "No recorded request has this method and URL."
        if differences := min(sorted(map(identity.list_differences, recorded)), key=len):
            return f"The closest recorded request differs in: {', '.join(differences)}."
        return "Every recorded response to this request has been used."


def _build_unsent_response(error: str) -> Response:
    """Return the response with which mitmproxy reports a failed connection."""
    message: bytes = cast(Any, http)._http1.make_error_response(502, error)
    head, _, body = message.partition(b"\r\n\r\n")
    response = read_response_head(head.split(b"\r\n"))
    response.raw_content = body
    return response


class Playback:
    def __init__(self) -> None:
        self._recordings: LRUCache[str, asyncio.Task[_Recording]] = LRUCache(64)

    async def _get_recording(self, writer: Writer, ticket: Ticket) -> _Recording:
        if ticket.mission not in self._recordings:
            recording = _Recording(Writer(ticket.replay, writer.submit, writer.masker))
            self._recordings[ticket.mission] = asyncio.create_task(recording.load())
        try:
            return await asyncio.shield(self._recordings[ticket.mission])
        except Exception:
            self._recordings.pop(ticket.mission, None)  # the log may be back for the next request
            raise

    async def find_outcome(
        self, writer: Writer, ticket: Ticket, request: Request, body: Capture
    ) -> Outcome:
        """Raises `UnreplayableError` unless the recording has an equal request, not yet used."""
        recording = await self._get_recording(writer, ticket)
        fields = cast(Any, request.headers).fields
        try:
            if body.cut:
                raise UnreplayableError("The request's body is stored cut, so it is not compared.")
            identity = identify_request(request.method, request.url, fields, bytes(body.data))
            exchange = recording.take_exchange(identity)
            error = exchange.ended.error if exchange.ended else None
            if error and exchange.ended and not exchange.ended.status:
                is_unsent = error.startswith(UNSENT)
                return Outcome(_build_unsent_response(error) if is_unsent else None, error)
            response = await restore_response(recording.source, exchange)
            # In HTTP/2, mitmproxy would end the stream with the headers of an empty body.
            would_look_complete = error and request.is_http2 and not response.raw_content
            return Outcome(None if would_look_complete else response, error)
        finally:
            writer.masker.learn_from(recording.source.masker)
