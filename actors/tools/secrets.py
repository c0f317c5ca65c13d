"""The arguments that are declared secret, which alone may turn a handle into its secret."""

from collections.abc import Callable, Collection, Iterator
from functools import reduce
from typing import Any, cast

from ...events.masking import Masker, handles_in, inert, live
from ...events.secret_detection import is_secret_name


def _part(schema: Any, name: str) -> Any:
    return cast(dict[str, Any], schema).get(name) if isinstance(schema, dict) else None


def _forms(schemas: list[Any], root: Any) -> Iterator[Any]:
    """These schemas, and all that they refer to or offer as a choice."""
    seen: set[int] = set()
    while schemas:
        if (schema := schemas.pop()) is None or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield schema
        if isinstance(reference := _part(schema, "$ref"), str):
            schemas.append(reduce(_part, reference.split("/")[1:], root))
        for choice in ("anyOf", "oneOf", "allOf"):
            schemas += _part(schema, choice) or ()


def map_declared(
    arguments: Any,
    root: Any,
    names: Collection[str],
    change: Callable[[str], str],
    change_undeclared: Callable[[str], str] = str,
) -> Any:
    """The arguments with each declared secret changed. `names` adds to what the schema declares.

    A model can invent a key, so a secret-like name declares a secret only if the schema lists it.
    The values of other secret-like keys go through `change_undeclared`.
    """

    def walk(value: Any, schemas: list[Any], name: str, is_listed: bool) -> Any:
        forms = list(_forms(schemas, root))
        if isinstance(value, dict):
            fields = cast(dict[str, Any], value).items()
            return {key: walk_field(field, forms, key) for key, field in fields}
        if isinstance(value, list):
            items, schemas = cast(list[Any], value), [_part(form, "items") for form in forms]
            return [walk(item, schemas.copy(), name, is_listed) for item in items]
        if not isinstance(value, str) or not value:
            return value
        marked = any(_part(f, "format") == "password" or _part(f, "writeOnly") for f in forms)
        if marked or name in names:
            return change(value)
        if is_secret_name(name.encode(errors="replace")):
            return change(value) if is_listed else change_undeclared(value)
        return value

    def walk_field(value: Any, forms: list[Any], name: str) -> Any:
        schemas = [_part(_part(form, "properties"), name) for form in forms]
        if any(schema is not None for schema in schemas):
            return walk(value, schemas, name, True)
        return walk(value, [_part(form, "additionalProperties") for form in forms], name, False)

    return walk(arguments, [root], "", False)


def concealed(text: str, masker: Masker) -> str:
    """A handle for a declared secret, however short it is."""
    if handles_in(live(text).encode()):
        return text
    masker.learn([text.encode()])
    return inert(masker.handle(text.encode()).decode())


def remove_declared(arguments: Any, root: Any, names: Collection[str]) -> Any:
    """Return the arguments with each declared secret emptied."""
    return map_declared(arguments, root, names, lambda _: "")
