"""Tells what an exchange is for, and reads the tool calls among them."""

import re
from typing import Any, Literal, cast

import orjson

from ...events import Json
from ...events.model import ExchangeKind
from . import bedrock

type Api = Literal[
    "chat", "responses", "anthropic", "gemini", "interactions", "converse", "embeddings"
]

_COLON = "(:|%3[Aa])"
_APIS: dict[Api, re.Pattern[str]] = {
    "chat": re.compile(r"/chat/completions$"),
    "responses": re.compile(r"/(v1|openai|codex)/responses$"),
    "embeddings": re.compile(
        rf"{_COLON}(embedContent|batchEmbedContents)$|/models/[^/]*embedding[^/]*{_COLON}predict$"
        r"|/deployments/[^/]+/embeddings$|/model/.*embed.*/invoke$"
    ),
    "anthropic": re.compile(
        r"/v1/messages$|/model/.+/invoke-with-response-stream$|//bedrock[^/]+/model/.+/invoke$"
        rf"|/publishers/anthropic/models/(?!count-tokens)[^/]+{_COLON}(streamR|r)awPredict$"
    ),
    "gemini": re.compile(rf"{_COLON}(generateContent|streamGenerateContent)$"),
    "converse": re.compile(r"/model/.+/converse(-stream)?$"),
}
# Other services have these routes too, so the request must also have one field of each set.
_GENERIC_ROUTES: list[tuple[Api, re.Pattern[str], list[set[str]]]] = [
    ("responses", re.compile(r"/responses$"), [{"model"}, {"input", "prompt", "instructions"}]),
    ("interactions", re.compile(r"/interactions$"), [{"model", "agent"}, {"input"}]),
    ("embeddings", re.compile(r"/(embeddings|embed)$"), [{"model"}, {"input", "texts", "prompt"}]),
    ("anthropic", re.compile(r"/model/.+/invoke$"), [{"anthropic_version"}]),
    ("anthropic", re.compile(r"/messages$"), [{"model"}, {"messages"}, {"max_tokens"}]),
    ("chat", re.compile(rf"{_COLON}(streamR|r)awPredict$"), [{"model"}, {"messages"}]),
]
_ROUTES: dict[ExchangeKind, re.Pattern[str]] = {
    "prompt": re.compile(r"/(process|api/agent/command)$"),
    "callback": re.compile(r"/api/agent/result$"),
    "tool-call": re.compile(r"/tool/[^/]+$"),
}
_RPC: dict[str, ExchangeKind] = {
    "tools/call": "tool-call",
    **dict.fromkeys(("SendMessage", "SendStreamingMessage"), "prompt"),
    **dict.fromkeys(("message/send", "message/stream"), "prompt"),  # A2A 0.3
}
_DATA = re.compile(rb"^data: ?(.*)", re.M)


def _path(url: str) -> str:
    return url.partition("?")[0].rstrip("/")


def api_of(url: str, request: bytes | bytearray | None = None) -> Api | None:
    """Omit `request` only for an exchange that is already known to be a model call."""
    path = _path(url)
    for api, route in _APIS.items():
        if route.search(path):
            return api
    for api, route, field_sets in _GENERIC_ROUTES:
        if route.search(path) and (request is None or _has_fields(bytes(request), field_sets)):
            return api
    return None


def _has_fields(request: bytes, field_sets: list[set[str]]) -> bool:
    return any(all(names & body.keys() for names in field_sets) for body in _objects(request))


def _objects(text: bytes) -> list[Json]:
    try:
        value: Any = orjson.loads(text)
    except orjson.JSONDecodeError:
        return []
    items = cast(list[Any], value) if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def messages_in(body: bytes) -> list[Json]:
    """The JSON objects of a body: one, a list of them, or the events of a stream."""
    if bedrock.is_framed(body):
        return [item for payload in bedrock.iter_payloads(body) for item in _objects(payload)]
    if whole := _objects(body):
        return whole
    events = body.replace(b"\r\n", b"\n").split(b"\n\n")
    return [item for event in events for item in _objects(b"\n".join(_DATA.findall(event)))]


def kind_of(method: str, url: str, body: bytes | bytearray) -> ExchangeKind:
    if method != "POST":
        return "other"
    if api_of(url, body):
        return "model"
    if b'"jsonrpc"' in body:
        for message in _objects(bytes(body)):
            if kind := _RPC.get(str(message.get("method"))):
                return kind
    path = _path(url)
    for kind, route in _ROUTES.items():
        if route.search(path):
            return kind
    return "other"


def tool_call(url: str, request: bytes, response: bytes) -> Json:
    asked: list[Json] = messages_in(request) or [dict[str, Any]()]
    answers = messages_in(response)
    for call in asked:
        if call.get("method") == "tools/call":
            given = call.get("params")
            params: Json = cast(Json, given) if isinstance(given, dict) else {}
            replies = (a for a in answers if a.get("id") == call.get("id") and "method" not in a)
            reply = next(replies, dict[str, Any]())
            about = {"name": params.get("name"), "arguments": params.get("arguments")}
            return {**about, "result": reply.get("result"), "error": reply.get("error")}
    return {
        "name": _path(url).rpartition("/")[2],
        "arguments": asked[0].get("parameters"),
        "result": answers[0].get("result") if answers else None,
        "error": None,
    }
