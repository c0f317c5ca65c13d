"""Renders all that a tool result holds as text for a model, and names what text cannot hold."""

import base64
import json
from contextlib import suppress
from typing import Any

from ...events.content import dump
from .results import Result, text_of, views_in

_LINK_FIELDS = ("uri", "name", "title", "mimeType", "description")


def _decode_text(resource: dict[str, Any]) -> str | None:
    """Servers also send text as a `blob`, often with no MIME type or a generic one."""
    if "text" in resource:
        return resource["text"]
    with suppress(ValueError):
        text = base64.b64decode(resource.get("blob", "")).decode()
        if "\0" not in text:
            return text
    return None


def _render_block(block: dict[str, Any]) -> str:
    if block["type"] == "text" or views_in({"content": [block]}):
        return text_of({"content": [block]})
    inner = block.get("resource", block)
    details = [str(inner[name]) for name in _LINK_FIELDS if inner.get(name)]
    if block["type"] == "resource_link":
        details += [f"{block['size']:,} bytes"] if type(block.get("size")) is int else []
        return f"[Link to a resource, whose content is not included: {', '.join(details)}]"
    if block["type"] == "resource" and (text := _decode_text(inner)) is not None:
        return f"[Resource: {', '.join(details)}]\n{text}"
    byte_count = len((inner.get("data") or inner.get("blob") or "").rstrip("=")) * 3 // 4
    details.append(f"{byte_count:,} bytes")
    return f"[{block['type']}: {', '.join(details)}, not shown. You cannot see its content.]"


def _is_repeated_in_text(result: Result) -> bool:
    """Whether the text blocks already hold `structuredContent`, as MCP recommends."""
    texts = [block["text"] for block in result["content"] if block["type"] == "text"]
    values: list[Any] = []
    for text in texts:
        try:
            values.append(json.loads(text))
        except ValueError, RecursionError:
            values.append(text)
    structured = result["structuredContent"]
    # A server wraps a value that is no object, and sends a list as one block for each item.
    wrapped = [{"result": value} for value in (*texts, *values, texts, values)]
    return structured in values or structured in wrapped


def render_result(result: Result) -> str:
    lines = list(map(_render_block, result["content"]))
    if result.get("structuredContent") is not None and not _is_repeated_in_text(result):
        lines.append("[Structured content]\n" * bool(lines) + dump(result["structuredContent"]))
    return "\n".join(lines)


def render_omitted_blocks(result: Result) -> str:
    """The blocks that `value_of(result, blocks=False)` leaves out or abbreviates."""
    if result.get("structuredContent") is None:
        others = (one for one in result["content"] if "text" not in one.get("resource", one))
        return "\n".join(map(_render_block, others))
    is_repeated = _is_repeated_in_text(result)
    blocks = (block for block in result["content"] if block["type"] != "text" or not is_repeated)
    return "\n".join(map(_render_block, blocks))
