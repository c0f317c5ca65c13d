"""Sends spans by the official OTLP exporter's HTTP client, in a thread that nothing waits for."""

import asyncio
import logging
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, cast
from urllib.parse import urlsplit

import requests
from google.protobuf.message import DecodeError
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from ...events.errors import MissionlogError
from ..guard import is_loopback
from .spans import parse, spans_in
from .variables import Target

_LARGEST = 3 << 20  # bytes of a request; many receivers take 4 MiB


class UnsentError(MissionlogError):
    """The receiver did not take the spans, and may take them later."""


class Sender:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._answer = requests.Response()  # the client passes on only its status
        session = requests.Session()
        session.trust_env = not is_loopback(urlsplit(target.url).hostname or "")
        session.hooks["response"].append(self._keep)
        # It would print each failure, with the URL's credentials.
        logging.getLogger(OTLPSpanExporter.__module__).disabled = True
        self._client = cast(Any, OTLPSpanExporter(target.url, session=session))._client

    def _keep(self, response: requests.Response, **_: object) -> None:
        self._answer = response

    async def _post(self, data: bytes) -> int:
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()

        def post() -> None:
            try:
                outcome.set_result(self._client.export(data))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=post, name="otlp", daemon=True).start()
        try:
            # The client's own limit is for each read, and a receiver may answer drop by drop.
            async with asyncio.timeout(2 * self._client._timeout):
                result = await asyncio.wrap_future(outcome)
        except TimeoutError:
            raise UnsentError(f"The answer of {self._target} did not end in time.") from None
        if not result.status_code:
            raise UnsentError(f"No answer from {self._target}: {type(result.error).__name__}.")
        return result.status_code

    async def send(self, request: ExportTraceServiceRequest) -> int:
        """Returns how many of its spans were rejected for good."""
        if not (count := len(spans_in(request))):
            return 0
        data = request.SerializeToString()
        status = 413 if len(data) > _LARGEST and count > 1 else await self._post(data)
        if status == 413 and count > 1:
            rest = parse(data)
            del spans_in(request)[count // 2 :], spans_in(rest)[: count // 2]
            return await self.send(request) + await self.send(rest)
        if status in (400, 413):
            return count
        if status >= 300:
            raise UnsentError(f"{self._target} answered {status}.")
        if "html" in self._answer.headers.get("content-type", ""):
            raise UnsentError(f"{self._target} answered with a web page, as no receiver does.")
        with suppress(DecodeError):
            answer = ExportTraceServiceResponse.FromString(self._answer.content)
            return min(max(answer.partial_success.rejected_spans, 0), count)
        return 0
