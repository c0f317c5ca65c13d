"""Exchanges as mitmproxy flows, which it can save for mitmweb or turn into HAR."""

import base64
import json
import re
from collections.abc import Iterable
from datetime import datetime
from http.client import responses
from typing import IO, Any, cast
from urllib.parse import quote

from mitmproxy import connection, http, io, websocket
from mitmproxy.addons.savehar import SaveHar
from mitmproxy.flow import Error
from wsproto.frame_protocol import Opcode

from ...events import Json
from ...events.errors import InputError

_FRAMING = ("content-encoding", "transfer-encoding", "content-length")
_URL = re.compile(r"(\w+)://(?:[^/]*@)?([^/]*?)(?::(\d+))?(/.*)?", re.DOTALL)
_INVALID_IN_URI = re.compile(r"[^\w.~:/?@!$&'()*+,;=%-]|%(?![0-9A-Fa-f]{2})", re.ASCII)


def _time(message: Json) -> float:
    return datetime.fromisoformat(message["time"]).timestamp()


def _content(message: Json) -> bytes:
    return base64.b64decode(message["base64"]) if "base64" in message else message["body"].encode()


def _fill(message: http.Message, stored: Json) -> None:
    # The stored body is decompressed and masked, so the headers that framed it no longer fit.
    content = _content(stored)
    kept = (pair for pair in stored["headers"] if not content or pair[0].lower() not in _FRAMING)
    message.headers = http.Headers((n.encode("latin-1"), v.encode("latin-1")) for n, v in kept)
    if content:
        message.content = content
    else:  # a response to HEAD keeps its Content-Length
        message.raw_content = b""
    message.timestamp_start = message.timestamp_end = _time(stored)


def _flow(exchange: Json) -> http.HTTPFlow:
    if exchange.get("erased") or not (url := _URL.fullmatch(exchange["url"])):
        raise InputError("The mission is erased, so its traffic cannot be exported.")
    request = http.Request.make(exchange["method"], "http://localhost/")
    # Field by field, since mitmproxy's URL parser refuses a host that holds a handle.
    scheme, host, port, path = url.groups()
    request.scheme = scheme
    request.host = host[1:-1] if re.fullmatch(r"\[[\da-fA-F:.]+]", host) else host
    request.port = int(port or (443 if scheme == "https" else 80))
    request.path, request.http_version = path or "/", exchange["version"]
    _fill(request, exchange["request"])
    unknown = (exchange["from"], 0)
    client = connection.Client(
        peername=unknown, sockname=unknown, timestamp_start=request.timestamp_start
    )
    flow = http.HTTPFlow(client, connection.Server(address=(request.host, request.port)))
    flow.request, flow.timestamp_created = request, request.timestamp_start
    flow.comment = "{kind}: {from} -> {to}".format(**exchange)
    if any(one and one["cut"] for one in (exchange["request"], exchange["response"])):
        flow.comment += " (the body is cut)"
    if exchange["response"]:
        flow.response = http.Response.make(exchange["status"] or 0)
        flow.response.reason = responses.get(exchange["status"], "")
        _fill(flow.response, exchange["response"])
    if exchange["error"]:
        flow.error = Error(exchange["error"])
    if exchange["status"] == 101:
        flow.websocket = websocket.WebSocketData()
        for message in exchange["messages"]:
            is_text = message["form"] == "text" and "base64" not in message
            form = Opcode.TEXT if is_text else Opcode.BINARY
            flow.websocket.messages.append(
                websocket.WebSocketMessage(
                    form, message["from_client"], _content(message), _time(message)
                )
            )
    return flow


def write_flows(file: IO[bytes], exchanges: Iterable[Json]) -> None:
    for exchange in exchanges:
        io.FlowWriter(file).add(_flow(exchange))


def _encode_body(message: Json, encoding_field: str) -> Json:
    if "base64" in message:
        return {"text": message["base64"], encoding_field: "base64"}
    return {"text": message["body"]}


def _build_entry(maker: Any, exchange: Json) -> Json:
    """mitmproxy's entry omits some bodies, guesses at charsets, and can break the HAR schema."""
    flow = _flow(exchange)
    entry: Json = maker.flow_entry(flow, set()) | {"comment": flow.comment}
    request, response = entry["request"], entry["response"]
    path = _INVALID_IN_URI.sub(lambda match: quote(match[0]), flow.request.path)
    scheme, _, authority, *_ = exchange["url"].split("/", 3)
    authority = re.sub(r"\[(secret[^]]*)]", lambda m: quote(m[0]), authority.rpartition("@")[2])
    request["url"] = f"{scheme}//{authority}{path}"
    if flow.request.raw_content:
        # HAR 1.2 has no `encoding` for a request, and custom fields start with an underscore.
        media_type = {"mimeType": cast(Any, flow.request).headers.get("content-type", "")}
        request["postData"] = media_type | _encode_body(exchange["request"], "_encoding")
    content = {"size": 0, "mimeType": ""} | response["content"]
    content.pop("encoding", None)
    stored_response = exchange["response"] or {"body": ""}
    response["content"] = content | _encode_body(stored_response, "encoding")
    if exchange["error"]:
        response["_error"] = exchange["error"]
    for cookie in (*request["cookies"], *response["cookies"]):  # as in `Set-Cookie: name; Path`
        cookie.update({name: "" for name, value in cookie.items() if value is None})
    return entry


class Har:
    """Writes entries as they come, since a long conversation's requests may not fit in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._comma = file, b""
        self._maker = cast(Any, SaveHar())
        head, _, self._tail = json.dumps(self._maker.make_har([])).rpartition("[]")
        file.write(f"{head}[".encode())

    def add(self, exchanges: Iterable[Json]) -> None:
        for exchange in exchanges:
            entry = _build_entry(self._maker, exchange)
            self._file.write(self._comma + json.dumps(entry).encode())
            self._comma = b",\n"

    def close(self) -> None:
        self._file.write(f"]{self._tail}\n".encode())
