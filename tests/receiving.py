"""A stand-in for an OTLP receiver that can be made to fail, and a follower for the rig."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import web
from missionlog.actors.link import Link
from missionlog.gateway.tracing import variables
from missionlog.gateway.tracing.follower import Follower
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from upstream import upstream

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def _plain(value):
    inner = getattr(value, value.WhichOneof("value"))
    return list(map(_plain, inner.values)) if value.HasField("array_value") else inner


def _attributes(message):
    return {one.key: _plain(one.value) for one in message.attributes}


def decoded(body):
    return [
        SimpleNamespace(
            raw=span, name=span.name, has=_attributes(span), by=_attributes(group.resource)
        )
        for group in ExportTraceServiceRequest.FromString(body).resource_spans
        for scoped in group.scope_spans
        for span in scoped.spans
    ]


def lineage(spans):
    """The name of each span, after those of its ancestors."""
    by_id = {span.raw.span_id: span for span in spans}
    assert len(by_id) == len(spans), "A span came twice."

    def line(span):
        parent = span.raw.parent_span_id
        return f"{line(by_id[parent])} > {span.name}" if parent else span.name

    return sorted(map(line, spans))


async def spans_of(live, mission, **query):
    answer = await live.http.get(f"/api/mission/{mission}/trace", params=query)
    return decoded(answer.raise_for_status().content)


@asynccontextmanager
async def receiving():
    """If its `answer` is set, that may give a request another response than success."""
    async with upstream() as server:
        server.spans, server.answer = [], None

        async def traces(_, body):
            if server.answer and (response := await server.answer(decoded(body))) is not None:
                return response
            server.spans += decoded(body)
            return web.Response(content_type="application/x-protobuf")

        server.routes["traces"] = traces
        yield server


@asynccontextmanager
async def following(live):
    async with Link("tracing", live.dial).running() as link:
        follower = Follower(live.settings.home, link.submit, variables.target())
        task = asyncio.create_task(follower.run())
        try:
            yield follower
        finally:
            task.cancel()
            await asyncio.wait([task])
