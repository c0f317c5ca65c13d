"""Converts a declared JSON Schema to an equivalent one that providers accept as parameters."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, cast
from urllib.parse import unquote

from ...events import Json
from ..tools.schemas import map_subschemas, omit_keywords
from .schema_dialect import append_description, describe_constraints, upgrade_node

_MAX_INLINED_NODE_COUNT = 1_000
_REFERENCE_KEYWORDS = ("$ref", "$dynamicRef", "$recursiveRef")
_ANNOTATIONS = {"description", "title", "default", "examples", "deprecated"}
_REJECTED_AT_ROOT = ("allOf", "anyOf", "oneOf", "not", "enum", "const")


class _InliningError(Exception):
    """The schema is recursive, or too large with its references inlined."""


def _iterate_objects(value: Any) -> Iterator[Json]:
    if type(value) is dict:
        yield cast(Json, value)
        value = list(cast(Json, value).values())
    for child in cast(list[Any], value) if type(value) is list else ():
        yield from _iterate_objects(child)


def _resolve_reference(root: Json, reference: str) -> Any:
    """Return the target of `reference` within `root`, or None. Nothing is fetched."""
    base, _, fragment = unquote(reference).partition("#")
    target: Any = root
    if base:
        target = next((one for one in _iterate_objects(root) if one.get("$id") == base), None)
    if fragment and not fragment.startswith("/"):
        for one in _iterate_objects(target):
            anchors = one.get("$anchor"), one.get("$dynamicAnchor")
            if fragment in anchors or one.get("$id") == f"#{fragment}":
                return one
        return None
    try:
        for token in fragment.split("/")[1:]:
            key = token.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if type(target) is list else key]
    except LookupError, TypeError, ValueError:
        return None
    return target


class _Converter:
    """Inlines every reference, or else points every reference into `definitions`."""

    def __init__(self, root: Json, inline: bool, const_as_enum: bool) -> None:
        self._root, self._inline, self._const_as_enum = root, inline, const_as_enum
        self._names: dict[int, str] = {}  # by the id of the target
        self._active_ids = {id(root)}
        self._inlined_node_count = 0
        self.definitions: Json = {}

    def convert_node(self, node: Any) -> Json:
        self._inlined_node_count += len(self._active_ids) > 1
        reference = None
        if type(node) is dict:
            node = cast(Json, node)
            reference = next((str(node[key]) for key in _REFERENCE_KEYWORDS if key in node), None)
            node = omit_keywords(node, *_REFERENCE_KEYWORDS)
        schema = map_subschemas(upgrade_node(node), self.convert_node)
        if self._const_as_enum and "const" in schema:
            schema["enum"] = [schema.pop("const")]
        if reference is None:
            return schema
        if (target := _resolve_reference(self._root, reference)) is None:
            return append_description(schema, f"Its schema is {reference}, which is unavailable.")
        if self._inline:
            resolved = self._inline_target(target)
            if schema.keys() <= _ANNOTATIONS:
                return resolved | schema
        else:
            resolved = {"$ref": f"#/$defs/{self._define_target(target, reference)}"}
            if not schema:
                return resolved
        # Gemini allows no keyword beside `$ref`, and its documentation lacks `allOf`.
        if schema.keys() <= _ANNOTATIONS:
            return schema | {"anyOf": [resolved]}
        return schema | {"allOf": [resolved, *schema.get("allOf", ())]}

    def _inline_target(self, target: Any) -> Json:
        if id(target) in self._active_ids or self._inlined_node_count > _MAX_INLINED_NODE_COUNT:
            raise _InliningError
        self._active_ids.add(id(target))
        resolved = self.convert_node(target)
        self._active_ids.remove(id(target))
        return resolved

    def _define_target(self, target: Any, reference: str) -> str:
        if id(target) not in self._names:
            name = reference.rpartition("/")[2]
            name = name if name.isascii() and name.isidentifier() else "Schema"
            while name in self._names.values():
                name += str(len(self._names))
            self._names[id(target)] = name
            self.definitions[name] = self.convert_node(target)
        return self._names[id(target)]


def _combine_schemas(keyword: str, schemas: list[Json]) -> Json:
    distinct = list({json.dumps(one, sort_keys=True): one for one in schemas}.values())
    return distinct[0] if len(distinct) == 1 else {keyword: distinct}


def _flatten_object(schema: Json, definitions: Json) -> Json:
    """Return an object schema with the properties of all branches of `schema`."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return _flatten_object(definitions.get(name, {}), omit_keywords(definitions, name))
    parts = [_flatten_object(one, definitions) for one in schema.get("allOf", ())]
    rejected = {key: schema[key] for key in _REJECTED_AT_ROOT[1:] if key in schema}
    for keyword in ("anyOf", "oneOf"):
        branches = [_flatten_object(one, definitions) for one in schema.get(keyword, ())]
        if len(branches) == 1:
            parts += branches
            del rejected[keyword]
        elif branches:
            names = branches[0].get("required", ())
            shared = [n for n in names if all(n in one.get("required", ()) for one in branches)]
            parts.append({"properties": _merge_properties("anyOf", branches), "required": shared})
    parts.append(omit_keywords(schema, *_REJECTED_AT_ROOT))
    result = {key: value for part in parts for key, value in part.items()}
    result |= {"type": "object", "properties": _merge_properties("allOf", parts)}
    if required := [name for part in parts for name in part.get("required", ())]:
        result["required"] = list(dict.fromkeys(required))
        result["properties"] |= {n: {} for n in required if n not in result["properties"]}
    if descriptions := [part["description"] for part in parts if "description" in part]:
        result["description"] = "\n".join(descriptions)
    return describe_constraints(result, rejected)


def _merge_properties(keyword: str, parts: list[Json]) -> Json:
    variants: defaultdict[str, list[Json]] = defaultdict(list)
    for part in parts:
        for name, one in part.get("properties", {}).items():
            variants[name] += [one] if one else []  # an empty one only stands for a required name
    return {name: _combine_schemas(keyword, found or [{}]) for name, found in variants.items()}


def normalize_schema(schema: Json, const_as_enum: bool = False) -> Json:
    """Return an equivalent in valid JSON Schema 2020-12, with references only into `$defs`."""
    try:
        return _Converter(schema, True, const_as_enum).convert_node(schema)
    except _InliningError:
        converter = _Converter(schema, False, const_as_enum)
        return converter.convert_node(schema) | {"$defs": converter.definitions}


@lru_cache(maxsize=1024)
def _convert_json(schema_json: str, const_as_enum: bool) -> str:
    schema = normalize_schema(json.loads(schema_json), const_as_enum)
    definitions = schema.pop("$defs", {})
    result = _flatten_object(schema, definitions)
    return json.dumps(result | {"$defs": definitions} if definitions else result)


def convert_schema(schema: Json, provider: str) -> Json:
    """Return `schema` normalized, with a plain object as its root."""
    return json.loads(_convert_json(json.dumps(schema), provider == "gemini"))
