"""What mitmproxy's hooks cannot do, done by wrapping its private methods."""

import re
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, cast
from weakref import WeakKeyDictionary

import h11
from mitmproxy.http import HTTPFlow
from mitmproxy.net.http.http1 import expected_http_body_size
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layers import http

from ...actors.web.tickets import UNSENT
from ...events.error_evidence import UNSENT_HEADER

_LINGER = 0.5  # seconds that a server has to close a stream which it has declared over
_INTERIM = re.compile(rb"HTTP/1\.1 1(?!01)\d\d")

_layers = cast(Any, http)


@dataclass(slots=True)
class Held:
    """The end of a streamed response, which is sent once its commit is done."""

    chunks: list[bytes] = field(default_factory=list[bytes])
    over: bool = False  # the stream's own last event has come
    aborts: bool = False  # a replayed response that was interrupted must not end normally


@dataclass(slots=True)
class Route:
    """The only addresses to which a request may go, and what to say if there are none."""

    addresses: list[str]
    refusal: str


held: WeakKeyDictionary[HTTPFlow, Held] = WeakKeyDictionary()
routes: WeakKeyDictionary[HTTPFlow, Route] = WeakKeyDictionary()


def _release(stream: Any) -> Any:
    if (end := held.pop(stream.flow, None)) and end.chunks:
        data = _layers.ResponseData(stream.stream_id, b"".join(end.chunks))
        yield _layers.SendHttp(data, stream.context.client)


def _hold_back_ends() -> None:
    kind = _layers.HttpStream
    flow_done, handle_error = kind.flow_done, kind.handle_protocol_error
    stream_body, handle_event = kind.state_stream_response_body, kind._handle_event

    def on_done(stream: Any) -> Any:
        if (end := held.get(stream.flow)) and end.aborts:
            stream.flow.live = False
            abort = _layers.ResponseProtocolError(stream.stream_id, "", _layers.ErrorCode.KILL)
            yield _layers.SendHttp(abort, stream.context.client)
            yield _layers.DropStream(stream.stream_id)
            return
        yield from _release(stream)
        yield from flow_done(stream)

    def on_error(stream: Any, event: Any) -> Any:
        if event.code is _layers.ErrorCode.CONNECT_FAILED and stream.flow in held:
            event.message = f"{UNSENT}: {event.message}"
        for command in handle_error(stream, event):
            yield command
            if isinstance(command, _layers.HttpErrorHook):
                yield from _release(stream)

    def on_body(stream: Any, event: Any) -> Any:
        yield from stream_body(stream, event)
        if (end := held.get(stream.flow)) and end.over:
            end.over = False
            yield commands.RequestWakeup(_LINGER)

    def on_event(stream: Any, event: Any) -> Any:
        if not isinstance(event, events.Wakeup):
            yield from handle_event(stream, event)
        elif stream.flow in held and stream.flow.live:  # the server lingers, so end it here
            cancel = _layers.RequestProtocolError(stream.stream_id, "", _layers.ErrorCode.CANCEL)
            yield _layers.SendHttp(cancel, stream.context.server)
            yield from stream_body(stream, _layers.ResponseEndOfMessage(stream.stream_id))

    kind.flow_done, kind.handle_protocol_error = on_done, on_error
    kind.state_stream_response_body, kind._handle_event = on_body, on_event


def _drop_hints_and_trailers() -> None:
    """In HTTP/1, mitmproxy takes a 103 for the response and fails on trailers. Both then hang."""
    module = _layers._http1
    read_headers, make_body_reader = module.Http1Client.read_headers, module.make_body_reader

    def read_final_headers(client: Any, event: Any) -> Any:
        while _INTERIM.match(bytes(client.buf)) and client.buf.maybe_extract_lines():
            pass
        yield from read_headers(client, event)

    class Chunks(module.ChunkedReader):
        def __call__(self, buffer: Any) -> Any:
            event = module.ChunkedReader.__call__(self, buffer)
            return h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event

    def make_reader(size: int | None) -> Any:
        return Chunks() if size is None else make_body_reader(size)

    module.Http1Client.read_headers, module.make_body_reader = read_final_headers, make_reader


def _chunk_unframed_bodies() -> None:
    """A body that ends when its connection closes would look complete if the recorder died.

    Such a body comes from an HTTP/1.0 server, and from an HTTP/2 server that gives no length.
    """
    kind = _layers.Http1Server
    send = kind.send

    def send_framed(server: Any, event: Any) -> Any:
        if (
            isinstance(event, _layers.ResponseHeaders)
            and server.request.is_http11
            and "transfer-encoding" not in event.response.headers
            and expected_http_body_size(server.request, event.response) == -1
        ):
            response = event.response.copy()
            response.headers["Transfer-Encoding"] = "chunked"
            if response.is_http10:
                response.http_version = "HTTP/1.1"
            event = replace(event, response=response)
        return send(server, event)

    kind.send = send_framed


def _follow_routes() -> None:
    """mitmproxy would look the name up again, or take a connection that no one has checked."""
    connect = _layers.HttpStream.make_server_connection

    def by_route(stream: Any, route: Route) -> Generator[Any, Any, bool]:
        flow, error = stream.flow, route.refusal
        for address in route.addresses:
            connection, error = yield _layers.GetHttpConnection(
                (address, flow.request.port), flow.request.scheme == "https", flow.server_conn.via
            )
            if not error:
                stream.context.server = flow.server_conn = connection
                return True
        code = _layers.ErrorCode.CONNECT_FAILED
        failure = _layers.ResponseProtocolError(stream.stream_id, error, code)
        yield from stream.handle_protocol_error(failure)
        return False

    def on_connect(stream: Any) -> Any:
        route = routes.get(stream.flow)
        return by_route(stream, route) if route else connect(stream)

    _layers.HttpStream.make_server_connection = on_connect


def _mark_unsent_responses() -> None:
    """A client must be able to tell the 502 for a failed connection from an upstream 502."""
    make_response = _layers._http1.make_error_response

    def make_marked_response(status: int, message: str = "") -> bytes:
        response = make_response(status, message)
        header = f"\r\n{UNSENT_HEADER}: 1\r\n".encode()
        return response.replace(b"\r\n", header, 1) if message.startswith(UNSENT) else response

    _layers._http1.make_error_response = make_marked_response


@cache
def apply() -> None:
    _mark_unsent_responses()
    _hold_back_ends()
    _drop_hints_and_trailers()
    _chunk_unframed_bodies()
    _follow_routes()
