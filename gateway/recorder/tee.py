"""Passes a response on as it comes, keeps a copy, and holds back its end until the commit."""
# mitmproxy leaves its headers untyped.
# pyright: reportUnknownMemberType=false, reportUnknownArgumentType=false
# pyright: reportUnknownVariableType=false

import asyncio
import re
from typing import Any

from mitmproxy.http import Response

from ...actors.web.capture import Capture
from ...actors.web.packing import is_event_stream
from ..traffic.evidence import Evidence
from .patches import Held

# The event with which a model's stream tells its reader that it is over.
_LAST = re.compile(
    rb'\ndata: ?\[DONE\]|"type": ?"(message_stop|response\.(completed|failed|incomplete))"'
)
_GEMINI_LAST = re.compile(rb'"finishReason": ?"')  # more may follow, and its reader waits for that


class Tee:
    def __init__(self, evidence: Evidence, method: str, response: Response, held: Held) -> None:
        headers = response.headers
        self._evidence, self._held = evidence, held
        self.content_type = headers.get("content-type", "")
        self.body = Capture(headers.get("content-encoding", ""))
        length = headers.get("content-length", "")
        self._length = int(length) if length.isdecimal() else None
        streamed = is_event_stream(self.content_type)
        self._model = streamed and evidence.api is not None
        self._endless = streamed and method == "GET"  # a subscription is committed as it goes

    def __call__(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []  # an empty chunk would end a chunked response
        data = self.body.data
        start = max(len(data) - 64, 0)
        self.body.feed(chunk)
        end = self._endless and _after_last_event(data, start)
        if end and not self._evidence.ends_within_a_secret(data[:end]):
            receipt = self._evidence.part("stream", False, self.body.take(end))
            receipt.add_done_callback(asyncio.Future[Any].exception)
        held, last = self._held, self.body.size == self._length
        if self._model:
            held.over = not last and bool(_LAST.search(data, start))
            last = last or held.over or _GEMINI_LAST.search(data, start)
        if last or held.chunks:
            held.chunks.append(chunk)
            return []
        return [chunk]


def _after_last_event(data: bytearray, start: int) -> int:
    ends = ((data.rfind(blank, start), len(blank)) for blank in (b"\n\n", b"\r\n\r\n"))
    return max((at + length for at, length in ends if at >= 0), default=0)
