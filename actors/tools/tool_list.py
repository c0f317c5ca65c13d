"""Removes invalid tools from a `tools/list` result, which the SDK would reject as a whole."""

from typing import Any, cast

from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp.types import Tool
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

_ROOT_COMBINATORS = {"anyOf", "oneOf", "allOf", "$ref"}


def _normalize_entry(entry: Any) -> Any:
    """Supply the `type` that a plain input schema implies. `outputSchema` is never used."""
    if not isinstance(entry, dict):
        return entry
    fields = {k: v for k, v in cast(dict[str, Any], entry).items() if k != "outputSchema"}
    schema: Any = fields.get("inputSchema")
    if isinstance(schema, dict) and _ROOT_COMBINATORS.isdisjoint(cast(dict[str, Any], schema)):
        fields["inputSchema"] = {"type": "object"} | schema
    return fields


def _find_problem(entry: Any, page: dict[str, Any], protocol_version: str) -> str | None:
    try:
        tool = Tool.model_validate(entry, by_name=False)
        validate_server_result("tools/list", protocol_version, page | {"tools": [entry]})
    except ValidationError as error:
        detail = error.errors()[0]
        location = ".".join(map(str, detail["loc"])).removeprefix("tools.0.")
        return f"{location or 'the entry'}: {detail['msg']}"
    if not tool.name:
        return "name: it is empty"
    return find_invalid_x_mcp_header(tool.input_schema) if protocol_version >= "2026" else None


def remove_invalid_tools(
    page: dict[str, Any], protocol_version: str
) -> tuple[dict[str, Any], list[str]]:
    """Return `page` with its valid tools only, and a warning for each of the others."""
    if not isinstance(entries := page.get("tools"), list):
        return page, []
    valid, warnings = list[Any](), list[str]()
    for index, entry in enumerate(map(_normalize_entry, cast(list[Any], entries))):
        if problem := _find_problem(entry, page, protocol_version):
            name = cast(dict[str, Any], entry).get("name") if isinstance(entry, dict) else None
            label = repr(name)[:100] if name else f"at index {index}"
            warnings.append(f"Tool {label} is invalid and was skipped ({problem[:300]}).")
        else:
            valid.append(entry)
    return page | {"tools": valid}, warnings
