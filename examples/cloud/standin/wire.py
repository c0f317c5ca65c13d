"""Requests, refusals and the small shapes that CB-Spider uses everywhere."""

from typing import Any, NamedTuple
from uuid import uuid4

Json = dict[str, Any]


class Request(NamedTuple):
    method: str
    path: str  # without /spider; MC-Insight's paths keep their /api/v1
    query: dict[str, str]
    body: Any


class Refusal(Exception):
    """An error answer. CB-Spider says 500 for nearly everything."""

    def __init__(self, message: str, status: int = 500) -> None:
        super().__init__(message)
        self.status = status


def result(done: bool = True) -> Json:
    return {"Result": str(done).lower()}


def pairs(**values: str) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in values.items()]


def new_iid(kind: str, name: str) -> Json:
    return {"NameId": name, "SystemId": f"{kind}-{uuid4().hex[:17]}"}


def require(given: Json, kind: str, fields: str) -> None:
    for field in fields.split():
        if not given.get(field):
            raise Refusal(f"{kind}:{field}'s input value is empty!")


def require_strings(value: Any, field: str = "") -> None:
    """Refuse numbers and booleans, as Go does when it decodes them into a string."""
    if isinstance(value, dict):
        for key, inner in value.items():
            require_strings(inner, f"{field}.{key}".lstrip("."))
    elif isinstance(value, list):
        for inner in value:
            require_strings(inner, field)
    elif isinstance(value, int | float):
        got = "bool" if isinstance(value, bool) else "number"
        raise Refusal(f"Unmarshal type error: expected=string, got={got}, field={field}")
