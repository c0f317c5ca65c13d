"""A tool's result as a model reads it, as code gets it, and as a page shows it."""

import json
from contextlib import suppress
from typing import Any, cast

from ...events.content import dump

type Result = dict[str, Any]  # MCP's CallToolResult


def as_result(answer: Any) -> Result:
    """A person may have settled the call with any JSON."""
    if isinstance(answer, dict) and isinstance(blocks := cast(Result, answer).get("content"), list):
        kinds = (isinstance(block, dict) and "type" in block for block in cast(list[Any], blocks))
        if all(kinds):
            return cast(Result, answer)
    text = answer if isinstance(answer, str) else dump(answer)
    return {"content": [{"type": "text", "text": text}], "structuredContent": answer}


def _is_view(block: dict[str, Any]) -> bool:
    return block["type"] == "resource" and block["resource"]["uri"].startswith("ui://")


def views_in(result: Result) -> list[dict[str, Any]]:
    return [block["resource"] for block in result["content"] if _is_view(block)]


def _line(block: dict[str, Any]) -> str:
    inner = block.get("resource", block)
    if _is_view(block):
        return f"[The user is shown the view {inner['uri']}.]"
    if "text" in inner:
        return inner["text"]
    size = len(inner.get("data") or inner.get("blob") or "") * 3 // 4
    facts = (inner.get("uri"), inner.get("mimeType"), f"{size:,} bytes, not shown" * bool(size))
    return f"[{block['type']}: {', '.join(filter(None, facts))}]"


def text_of(result: Result) -> str:
    if not result["content"] and "structuredContent" in result:
        return dump(result["structuredContent"])
    return "\n".join(map(_line, result["content"]))


def value_of(result: Result, blocks: bool = True) -> Any:
    """Structured content, or else the text, parsed if it is a JSON object or list.

    With `blocks`, a result that is not all text is given as its list of blocks.
    """
    parsed: Any = text_of(result)
    if parsed.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(parsed)
    if (value := result.get("structuredContent")) is not None:
        # Servers put what is no object under this one name, and leave it bare in the text.
        wrapped = isinstance(value, dict) and list(cast(Result, value)) == ["result"]
        return cast(Any, value["result"] if wrapped and value != parsed else value)
    if blocks and any(block["type"] != "text" for block in result["content"]):
        return result["content"]
    return parsed
