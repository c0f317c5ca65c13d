"""The JSON schema of a document, as a tool's arguments."""

from collections.abc import Callable
from typing import Any, cast

from pydantic.json_schema import GenerateJsonSchema

from ...events import Json
from ..documents import Document

# The keywords whose value is a subschema, a list of subschemas, or a map of them
SCHEMA_KEYWORDS = frozenset(
    {"items", "contains", "unevaluatedItems", "not", "if", "then", "else", "contentSchema"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
LIST_KEYWORDS = frozenset({"anyOf", "oneOf", "allOf", "prefixItems"})
MAP_KEYWORDS = frozenset({"properties", "patternProperties", "dependentSchemas"})


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def map_subschemas(schema: Json, convert: Callable[[Any], Json]) -> Json:
    """Return `schema` with `convert` applied to each direct subschema."""
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in SCHEMA_KEYWORDS and isinstance(value, dict):
            result[keyword] = convert(value)
        elif keyword in LIST_KEYWORDS:
            result[keyword] = [convert(one) for one in value]
        elif keyword in MAP_KEYWORDS:
            result[keyword] = {name: convert(one) for name, one in value.items()}
    return result


def omit_keywords(schema: Json, *keywords: str) -> Json:
    return {keyword: value for keyword, value in schema.items() if keyword not in keywords}


def _remove_null_branch(schema: Json) -> Json:
    branches = [one for one in schema.get("anyOf", ()) if one.get("type") != "null"]
    if len(branches) == 1:
        return branches[0] | omit_keywords(schema, "anyOf")
    return schema | {"anyOf": branches} if branches else schema


def schema_of(model: type[Document]) -> Json:
    """Short, since a model reads it in each request. Only recursive types keep a reference."""
    schema = model.model_json_schema(schema_generator=_Untitled)
    definitions, recursive_names = schema.pop("$defs", {}), list[str]()

    def simplify(part: Json, ancestors: tuple[str, ...]) -> Json:
        if "$ref" in part:
            name = part["$ref"].rpartition("/")[2]
            if name not in ancestors:
                return simplify(definitions[name] | omit_keywords(part, "$ref"), (*ancestors, name))
            if name not in recursive_names:
                recursive_names.append(name)
        part = omit_keywords(part, "title", "discriminator")
        if part.get("default") in (None, [], {}, ""):
            part.pop("default", None)
        if "properties" in part:  # an optional property is omitted, and needs no null
            part["properties"] = {
                name: one if name in part.get("required", ()) else _remove_null_branch(one)
                for name, one in cast(dict[str, Json], part["properties"]).items()
            }
        return map_subschemas(part, lambda one: simplify(one, ancestors))

    result = simplify(schema, ())
    for name in recursive_names:  # the list grows during the loop
        result.setdefault("$defs", {})[name] = simplify(definitions[name], (name,))
    return result
