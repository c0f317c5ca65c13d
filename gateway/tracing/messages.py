"""Puts the messages of each model API in the one form that the GenAI conventions give."""

from typing import Any, cast

import orjson

from ...events import Json
from .stored import cut

_LARGEST = 64 << 10  # bytes of one attribute, beyond which the earliest messages are left out


def _dump(value: object) -> str:
    return orjson.dumps(value).decode()


def _short(value: object) -> object:
    text = value if isinstance(value, str) else _dump(value)
    return value if (short := cut(text)) == text else short


def _call(id: object, name: object, arguments: object) -> Json:
    return {"type": "tool_call", "id": id, "name": name, "arguments": _short(arguments)}


def _response(id: object, response: object) -> Json:
    return {"type": "tool_call_response", "id": id, "response": _short(response)}


def _parts(given: Any) -> list[Json]:
    match given:
        case list():
            return [part for one in cast(list[Any], given) for part in _parts(one)]
        case str():
            return [{"type": "text", "content": cut(given)}] if given else []
        case dict():
            return _parts_of(cast(Json, given))
        case _:
            return []


def _parts_of(given: Json) -> list[Json]:
    match given:
        case {"role": "tool", "content": content}:
            return [_response(given.get("tool_call_id"), content)]
        case {"type": "tool_result"}:
            return [_response(given.get("tool_use_id"), given.get("content"))]
        case {"type": "function_call_output"}:
            return [_response(given.get("call_id"), given.get("output"))]
        case {"functionResponse": answer}:
            return [_response(answer.get("id"), answer.get("response"))]
        case {"function": call} | {"functionCall": call}:
            arguments = call.get("arguments") or call.get("args")
            return [_call(given.get("id") or call.get("id"), call.get("name"), arguments)]
        case {"name": name, "input": arguments} | {"name": name, "arguments": arguments}:
            return [_call(given.get("call_id") or given.get("id"), name, arguments)]
        case _:
            inner = _parts([given.get(name) for name in ("text", "content", "parts", "tool_calls")])
            # Of an image or a file, only its kind is told.
            return inner or ([] if "role" in given else [{"type": given.get("type", "other")}])


def _role(message: Json) -> str:
    implied = "tool" if message.get("type") == "function_call_output" else "assistant"
    return implied if (role := message.get("role", "model")) == "model" else role


def _within_limit(items: list[Json]) -> str:
    kept: list[str] = []
    room = _LARGEST
    for text in map(_dump, reversed(items)):
        if (room := room - len(text)) < 0 and kept:
            break
        kept.append(text)
    return f"[{','.join(reversed(kept))}]"


def inputs(messages: list[Json]) -> str:
    return _within_limit([{"role": _role(one), "parts": _parts(one)} for one in messages])


def output(content: object, finish_reason: str) -> str:
    return _dump([{"role": "assistant", "parts": _parts(content), "finish_reason": finish_reason}])


def instructions(content: object) -> str | None:
    return _within_limit(parts) if (parts := _parts(content)) else None
