"""Reads the exceptions that log formats 1 to 3 recorded."""

from typing import Any

from .classes import find_class


def upgrade_details(details: dict[str, Any], message: str) -> dict[str, Any] | None:
    """Return the encoder's form of `details`, or None if its class is not loaded."""
    cls = find_class(details["module"], details["class"], may_import=False, root=Exception)
    if cls is None or issubclass(cls, BaseExceptionGroup):  # its members were not recorded
        return None
    fields = [[name, _upgrade_value(value)] for name, value in details["attributes"].items()]
    for name, attributes in details.get("objects", {}).items():
        fields.append([name, {"$": "placeholder", "fields": list(map(list, attributes.items()))}])
    node = {
        "$": "object",
        "module": details["module"],
        "class": details["class"],
        "bases": [{"module": b.__module__, "class": b.__qualname__} for b in cls.__mro__[1:-1]],
        "args": _upgrade_value(details["args"]),
        "fields": fields,
        "fallback_text": message.removeprefix(f"{cls.__name__}: "),
    }
    if cls.__module__.startswith("pydantic_core"):  # only its adapter can create one
        state = {"title": node["fallback_text"], "errors": [], "text": ""}
        return node | {"$": "adapted", "state": _upgrade_value(state)}
    return node


def _upgrade_value(value: Any) -> Any:
    match value:
        case [*items]:
            return list(map(_upgrade_value, items))
        case {**entries}:
            return {"$": "dict", "items": [[k, _upgrade_value(v)] for k, v in entries.items()]}
        case _:
            return value
