"""Writes intervals as OTLP spans. The SDK's span objects would cost several times as much."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from importlib.metadata import version
from typing import Any, cast

import orjson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.sdk.resources import OTELResourceDetector

from ...events import Json
from ...events.model import ENDINGS, step_of, visit_of
from ...events.rows import Row
from ...events.writer import Submit
from . import inference, messages
from .intervals import ROOT, Interval, Intervals
from .stored import Stored, cut

_VERSION = version("missionlog")
_SAMPLED = 1  # a trace flag
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"}


@lru_cache(4_096)
def trace_id(mission: str) -> bytes:
    return sha256(mission.encode()).digest()[:16]


def _span_id(trace: bytes, seq: int) -> bytes:
    return (int.from_bytes(trace[:8]) ^ seq).to_bytes(8)


def put(attributes: Any, values: Json) -> None:
    """Add to a message's attributes those that have a value."""
    for key, value in values.items():
        match value:
            case str():
                attributes.add(key=key).value.string_value = value
            case bool():
                attributes.add(key=key).value.bool_value = value
            case int() if value.bit_length() < 64:
                attributes.add(key=key).value.int_value = value
            case float():
                attributes.add(key=key).value.double_value = value
            case list():
                array = attributes.add(key=key).value.array_value
                for item in cast(list[str], value):
                    array.values.add(string_value=item)
            case _:
                pass


def parse(data: bytes) -> ExportTraceServiceRequest:
    return ExportTraceServiceRequest.FromString(data)


def spans_in(request: ExportTraceServiceRequest) -> Any:
    return request.resource_spans[0].scope_spans[0].spans


def name_service(request: ExportTraceServiceRequest) -> None:
    """By this process's variables."""
    own = {"service.name": "missionlog", "service.version": _VERSION}
    del (attributes := request.resource_spans[0].resource.attributes)[:]
    put(attributes, own | dict(OTELResourceDetector().detect().attributes))


@lru_cache(4_096)
def _step(agent: str, path: str) -> Span:
    """What all spans of one step have alike. To copy it is cheaper than to build it."""
    span = Span(name=f"invoke_agent {agent}")
    about = {"missionlog.step": step_of(path), "missionlog.visit": visit_of(path)}
    put(span.attributes, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent})
    put(span.attributes, about)
    return span


def _trouble(start: Row, end: Row) -> tuple[str, str] | None:
    """Its kind, which holds no text of the user's, and its message."""
    if start.type == "CallStarted" and end.type not in ("CallCompleted", "CallFailed"):
        if end.type == "CallDoubted":
            return "in_doubt", orjson.loads(end.payload).get("reason", "")
        return "interrupted", ""
    if end.type.endswith("Failed"):
        payload = orjson.loads(end.payload)
        failure, is_in_doubt = payload.get("failure", {}), payload.get("evidence") == "unanswered"
        return "in_doubt" if is_in_doubt else failure.get("kind", "error"), failure.get(
            "message", ""
        )
    if end.type == "ExchangeEnded":
        ended = orjson.loads(end.payload)
        if (status := ended.get("status", 0)) >= 400:
            return str(status), ""
        return ("connection", ended["error"]) if "error" in ended else None
    return ("cancelled", "") if end.type.endswith("Cancelled") else None


class Spans:
    def __init__(self, submit: Submit, content: bool) -> None:
        self._stored, self._content = Stored(submit), content

    async def of(self, intervals: Iterable[Interval]) -> ExportTraceServiceRequest:
        request = ExportTraceServiceRequest()
        scoped = request.resource_spans.add().scope_spans.add()
        name_service(request)
        scoped.scope.name, scoped.scope.version = "missionlog", _VERSION
        for (start, parent, began, notes), end in intervals:
            trace = trace_id(start.mission)
            span = scoped.spans.add(
                trace_id=trace,
                span_id=_span_id(trace, start.seq),
                parent_span_id=_span_id(trace, parent) if parent else b"",
                start_time_unix_nano=began * 1000,
                end_time_unix_nano=end.time * 1000,
                kind=Span.SPAN_KIND_INTERNAL,
                flags=_SAMPLED,
            )
            about = await _KINDS[start.type](self, span, start, end)
            about["missionlog.mission.id"] = start.mission
            if trouble := _trouble(start, end):
                about["error.type"] = trouble[0]
                span.status.code = Status.STATUS_CODE_ERROR
                span.status.message = cut(trouble[1]) if self._content else ""
            put(span.attributes, about)
            for note in notes:
                event = span.events.add(name=note.type, time_unix_nano=note.time * 1000)
                decision = orjson.loads(note.payload).get("decision")
                put(event.attributes, {"missionlog.decision": decision})
        return request

    async def of_mission(self, rows: list[Row]) -> ExportTraceServiceRequest:
        fold = Intervals(rows[0])
        return await self.of(interval for row in rows for interval in fold.apply(row))

    async def _prompt(self, text: Json | None) -> str | None:
        return (
            messages.inputs([{"role": "user", "content": await self._stored.text(text)}])
            if text
            else None
        )

    async def mission(self, span: Span, start: Row, end: Row) -> Json:
        span.name, registered = "invoke_workflow", orjson.loads(start.payload)
        if parent := registered.get("parent"):
            trace = trace_id(parent)
            span.links.add(trace_id=trace, span_id=_span_id(trace, ROOT))
        about: Json = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.conversation.id": registered.get("session"),
            "missionlog.status": ENDINGS[end.type],
        }
        if self._content:
            about["missionlog.title"] = registered.get("title")
            about["gen_ai.input.messages"] = await self._prompt(registered.get("text"))
        return about

    async def step(self, span: Span, start: Row, end: Row) -> Json:
        span.MergeFrom(_step(start.agent, start.path))
        about: Json = {"missionlog.reused": True} if '"reused":true' in end.payload else {}
        if self._content:
            assigned = orjson.loads(start.payload)
            about["gen_ai.input.messages"] = await self._prompt(assigned.get("text"))
            about["gen_ai.system_instructions"] = messages.instructions(
                assigned.get("instructions")
            )
            if output := orjson.loads(end.payload).get("output"):
                said = await self._stored.text(output)
                about["gen_ai.output.messages"] = messages.output(said, "stop")
        return about

    async def call(self, span: Span, start: Row, end: Row) -> Json:
        started = orjson.loads(start.payload)
        name = started.get("name", "[erased]")[:200]
        about: Json = {
            "missionlog.call.effect": started.get("effect"),
            "missionlog.call.try": start.ordinal,
            "missionlog.reused": started.get("reused"),
        }
        span.name, prefix = f"call {name}", "missionlog.call"
        if started.get("kind") == "tool":
            span.name, prefix = f"execute_tool {name}", "gen_ai.tool.call"
            about["gen_ai.operation.name"], about["gen_ai.tool.name"] = "execute_tool", name
        if self._content and started.get("kind") != "model":  # its exchange has the messages
            about[f"{prefix}.arguments"] = await self._stored.text(started.get("request")) or None
            if end.type == "CallCompleted":
                result = orjson.loads(end.payload).get("result")
                about[f"{prefix}.result"] = await self._stored.text(result) or None
        return about

    async def exchange(self, span: Span, start: Row, end: Row) -> Json:
        started, ended = orjson.loads(start.payload), orjson.loads(end.payload)
        method, url = started.get("method"), started.get("url", "")
        span.name, span.kind = method if method in _METHODS else "HTTP", Span.SPAN_KIND_CLIENT
        about: Json = {
            "http.request.method": method if method in _METHODS else "_OTHER",
            "http.response.status_code": ended.get("status"),
            "missionlog.exchange.kind": started.get("kind"),
            "missionlog.reused": started.get("replayed"),
            "url.full": cut(url) if self._content and url else None,
        }
        if started.get("kind") == "model":
            request = await self._stored.read(started.get("body"))
            response = await self._stored.read(ended.get("body"))
            usage = ended.get("usage", {})
            about |= inference.attributes(url, usage, request, response, self._content)
            model = about.get("gen_ai.request.model", "")
            span.name = f"{about['gen_ai.operation.name']} {model}".strip()
        return about


_KINDS = {
    "MissionRegistered": Spans.mission,
    "StepAssigned": Spans.step,
    "CallStarted": Spans.call,
    "ExchangeStarted": Spans.exchange,
}
