"""Live export through outages, restarts and refusals, and the variables that set it up."""

import asyncio

import pytest
from aiohttp import web
from missionlog.events import log
from missionlog.events.errors import InputError
from missionlog.gateway.tracing import follower, sender, variables
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from receiving import CAPTURE, ENDPOINT, following, receiving, spans_of
from rig import chain, rig
from thinkers import eventually

OTLP = "OTEL_EXPORTER_OTLP_"


@pytest.fixture
async def receiver(monkeypatch, caplog):
    monkeypatch.setattr(follower, "PAUSE", 0.001)
    monkeypatch.setattr(follower._logger, "handlers", [caplog.handler])
    async with receiving() as server:
        monkeypatch.setenv(ENDPOINT, server.url)
        monkeypatch.setenv(f"{OTLP}TIMEOUT", "0.7")  # too short for the client's own retries
        yield server


async def echo(ctx):
    return await ctx.call("echo", str, ctx.mission)


async def ran(live):
    return await spans_of(live, (await live.run(chain("echo")))["missionId"])


async def test_live_spans_equal_later_ones_and_history_is_left_out(tmp_path, receiver, monkeypatch):
    monkeypatch.setenv(f"{OTLP}HEADERS", "authorization=Bearer%20open-sesame")
    monkeypatch.setenv(f"{OTLP}COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    async with rig(tmp_path, echo=echo) as live:
        await ran(live)
        assert live.scribe._log._feed is None
    async with rig(tmp_path, echo=echo) as live:
        spans = await ran(live)  # before the follower has connected
        async with following(live):
            spans += await ran(live)
            await eventually(lambda: len(receiver.spans) >= len(spans))
    assert receiver.spans == spans
    assert spans[0].by["service.name"] == "shop"
    request, _ = receiver.received[0]
    assert (request.path, request.headers["authorization"]) == ("/v1/traces", "Bearer open-sesame")
    assert request.headers["content-encoding"] == "gzip"


async def test_a_crash_amid_a_mission_loses_and_repeats_nothing(tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(follower, "_BATCH", 2)
    begun, go = asyncio.Event(), asyncio.Event()

    async def slow(ctx):
        begun.set()
        await go.wait()

    async with rig(tmp_path, echo=echo, slow=slow) as live, following(live) as one:
        mission = await live.begin(chain("echo", "slow"))
        await begun.wait()
        await one.flush()
    assert [span.name for span in receiver.spans] == ["call echo", "invoke_agent echo"]
    go.set()
    async with rig(tmp_path, echo=echo, slow=slow) as live:
        await live.rest(mission)
    async with rig(tmp_path) as live, following(live) as one:
        await one.flush()
        assert receiver.spans == await spans_of(live, mission)


@pytest.mark.parametrize("fault", ["hang", "drip", "drop", 503, 401, 302])
async def test_an_outage_stalls_no_mission_and_loses_no_span(
    tmp_path, receiver, monkeypatch, fault
):
    monkeypatch.setattr(log, "_FEED", 10)

    async def answer(_):
        request, _ = receiver.received[-1]
        if fault == "hang":
            await asyncio.Future()
        if fault == "drip":
            await (response := web.StreamResponse()).prepare(request)
            while True:
                await response.write(b" ")
                await asyncio.sleep(0.1)
        if fault == "drop":
            request.transport.abort()
        return web.Response(status=fault if type(fault) is int else 200)

    receiver.answer = answer
    async with rig(tmp_path, echo=echo) as live, following(live) as one:
        spans = [span for _ in range(5) for span in await ran(live)]
        await one.flush()
        assert receiver.received and not receiver.spans
        assert len(live.scribe._log._feed or ()) <= 10
        receiver.answer = None
        await eventually(lambda: len(receiver.spans) >= len(spans))
    assert receiver.spans == spans


async def test_content_erased_during_an_outage_is_not_sent_after(tmp_path, receiver, monkeypatch):
    monkeypatch.setenv(CAPTURE, "true")

    async def down(_):
        return web.Response(status=500)

    receiver.answer = down
    async with rig(tmp_path, echo=echo) as live, following(live) as one:
        mission = (await live.run(chain("echo", text="PRIVATE")))["missionId"]
        await one.flush()
        assert b"PRIVATE" in receiver.received[-1][1]
        await live.client.erase(mission)
        await one.flush()
        receiver.answer = None
        await eventually(lambda: len(receiver.spans) == 3)
    assert "PRIVATE" not in repr(receiver.spans)


async def test_large_requests_are_split_and_rejected_spans_are_passed(tmp_path, receiver, caplog):
    async def answer(spans):
        if len(spans) > 1:
            return web.Response(status=413)
        if spans[0].name == "call echo":
            return web.Response(status=400)
        if spans[0].name == "invoke_agent echo":
            partly = ExportTraceServiceResponse(partial_success={"rejected_spans": 1})
            return web.Response(body=partly.SerializeToString())

    receiver.answer = answer
    async with rig(tmp_path, echo=echo) as live:
        spans = await ran(live)
        async with following(live) as one:
            await one.flush()
    assert receiver.spans == spans[-1:]
    assert "rejected 2 spans" in caplog.text


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("ENDPOINT", "localhost:4318"),
        ("ENDPOINT", "http://user:sesame@localhost:port"),
        ("TRACES_ENDPOINT", "http://"),
        ("PROTOCOL", "grpc"),
        ("TRACES_PROTOCOL", "http/json"),
        ("HEADERS", "Authorization: Bearer sesame"),
        ("HEADERS", "a=sesame%0Ab"),
        ("TIMEOUT", "soon"),
        ("COMPRESSION", "zstd"),
        ("CERTIFICATE", "missing.pem"),
    ],
)
def test_a_bad_variable_is_named_and_no_credential_is_shown(monkeypatch, option, value):
    monkeypatch.setenv(ENDPOINT, "http://localhost:4318")
    monkeypatch.setenv(OTLP + option, value)
    with pytest.raises(InputError, match=f"^{OTLP}{option} ") as raised:
        variables.target()
    assert "sesame" not in str(raised.value)


def test_only_an_endpoint_switches_export_on(monkeypatch):
    monkeypatch.setenv(f"{OTLP}PROTOCOL", "grpc")
    assert variables.target() is None
    monkeypatch.setenv(f"{OTLP}TRACES_PROTOCOL", "http/protobuf")
    monkeypatch.setenv(ENDPOINT, "https://me:sesame@localhost/otlp/?key=sesame")
    assert str(variables.target()) == "https://localhost/otlp/v1/traces"
    monkeypatch.setenv(f"{OTLP}TRACES_ENDPOINT", "http://localhost/spans")
    assert variables.target() == ("http://localhost/spans", False)
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    assert variables.target() is None


async def test_a_web_page_is_no_receiver(tmp_path, receiver):
    async def page(_):
        return web.Response(text="<html>", content_type="text/html")

    receiver.answer, request = page, ExportTraceServiceRequest()
    request.resource_spans.add().scope_spans.add().spans.add(name="one")
    with pytest.raises(sender.UnsentError, match="web page"):
        await sender.Sender(variables.target()).send(request)
