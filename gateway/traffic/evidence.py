"""Writes one exchange to the log. The recorder does it, and the gateway for its own callers."""

import asyncio
import re
import secrets
from functools import partial
from typing import Any, Literal

from ...actors.web.capture import Capture
from ...actors.web.packing import (
    Fields,
    is_event_stream,
    mask_body,
    pack_body,
    pack_encoded_body,
    pack_headers,
    streamed_text,
)
from ...actors.web.tickets import Ticket
from ...events.model import ExchangeContinued, ExchangeEnded, ExchangeStarted
from ...events.values import Usage
from ...events.writer import Writer
from . import kinds
from .usage import compute_usage

_LARGE = 2 << 20
_MODEL = re.compile(rb'"model"\s*:\s*"([^"\\]{1,200})"')


class Evidence:
    """What each method returns is done when its event is on disk."""

    def __init__(self, writer: Writer, ticket: Ticket) -> None:
        self._writer, self._ticket = writer, ticket
        self._about: dict[str, Any] = {
            "path": ticket.path,
            "agent": ticket.agent,
            "cause": ticket.cause,
            "key": secrets.token_hex(8),
        }
        self._parts = 0
        self.api: kinds.Api | None = None  # of a call to a model

    def _masked(self, body: Capture, streamed: bool = False) -> bytes:
        if self._ticket.private and body.data:
            return self._writer.masker.handle(bytes(body.data))
        return mask_body(self._writer.masker, body, streamed)

    def start(
        self,
        method: str,
        url: str,
        version: str,
        fields: Fields,
        body: Capture,
        sender: str = "",
        gist: str | None = None,
        replayed: bool = False,
    ) -> asyncio.Future[Any]:
        writer, ticket = self._writer, self._ticket
        kind = kinds.kind_of(method, url, body.data)
        masker, fields = writer.masker, list(fields)
        series = url.partition("?")[0]
        while True:  # a part may name a secret that an earlier one holds in plain
            shown, headers = masker.mask_text(url), pack_headers(masker, fields)
            learned, masked = masker.learned, self._masked(body)
            if masker.learned == learned and masker.mask_text(url) == shown:
                break
        self._url, self._replayed = (url := shown), replayed
        if kind == "model":
            self.api = kinds.api_of(url, body.data)
            self._request = body
            named = _MODEL.search(body.data)
            self._model = (
                writer.masker.mask(bytes(named[1])).decode(errors="replace") if named else ""
            )
        event = ExchangeStarted(
            **self._about,
            kind=kind,
            sender=sender or ticket.agent,
            receiver=ticket.to or url.split("/")[2],
            call=ticket.call or None,
            method=method,
            url=url,
            version=version,
            headers=headers,
            body=writer.pack_body(masked, body.size, body.cut, series),
            gist=gist,
            replayed=replayed or None,
        )
        return writer.append(event)

    def ends_within_a_secret(self, events: bytearray) -> bool:
        """If so, these events of a stream must be masked together with the next."""
        return self._writer.masker.begins_a_secret(streamed_text(events))

    def part(
        self, form: Literal["text", "binary", "stream"], from_client: bool, data: bytes
    ) -> asyncio.Future[Any]:
        self._parts += 1
        body = pack_body(self._writer, Capture.of(data), form == "stream")
        event = ExchangeContinued(
            **self._about, ordinal=self._parts, form=form, from_client=from_client, body=body
        )
        return self._writer.append(event)

    async def end(
        self,
        status: int,
        fields: Fields,
        content_type: str,
        body: Capture,
        error: str | None = None,
    ) -> None:
        ending = partial(self._ended, status, fields, content_type, body, error)
        if len(body.data) < _LARGE:
            await self._writer.append(ending())
            return
        # Other exchanges go on meanwhile, so the thread gets a writer of its own.
        shared = self._writer
        self._writer = Writer(shared.mission, shared.submit, shared.masker)
        event = await asyncio.to_thread(ending)
        shared.masker.learn_from(self._writer.masker)
        await self._writer.append(event)

    def _ended(
        self, status: int, fields: Fields, content_type: str, body: Capture, error: str | None
    ) -> ExchangeEnded:
        writer, masker = self._writer, self._writer.masker
        headers, learned = pack_headers(masker, fields := list(fields)), masker.learned
        masked = self._masked(body, bool(self.api) or is_event_stream(content_type))
        has_secrets = bool(body.encoded) and (self._parts > 0 or masked != bytes(body.data))
        return ExchangeEnded(
            **self._about,
            status=status,
            headers=headers if masker.learned == learned else pack_headers(masker, fields),
            body=writer.pack_body(masked, body.size, body.cut),
            encoded_body=pack_encoded_body(writer, body, has_secrets),
            error=error and masker.mask_text(error),
            usage=self._compute_usage(body) if status < 300 and not self._replayed else None,
        )

    def _compute_usage(self, response: Capture) -> Usage | None:
        """From the unmasked bodies, since masking may resize a binary frame or replace a count."""
        if not self.api:
            return None
        bodies = bytes(self._request.data), bytes(response.data)
        usage = compute_usage(self.api, self._url, self._model, *bodies, self._ticket.price)
        return usage.model_copy(update={"model": self._writer.masker.mask_text(usage.model)})

    def fail(self, error: str) -> asyncio.Future[Any]:
        """No response came."""
        error = self._writer.masker.mask_text(error)
        return self._writer.append(ExchangeEnded(**self._about, error=error))
