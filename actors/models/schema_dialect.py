"""Rewrites one node of a schema, of any draft or of OpenAPI, as valid JSON Schema 2020-12."""

import json
import re
from functools import lru_cache
from typing import Any, cast

from ...events import Json
from ..tools.schemas import LIST_KEYWORDS, MAP_KEYWORDS, SCHEMA_KEYWORDS, omit_keywords

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_TYPE_ALIASES = {name: name for name in _TYPES} | {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_IGNORED_KEYWORDS = (
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$comment"),
    *("$defs", "definitions", "discriminator", "nullable", "additionalItems"),
)


def append_description(schema: Json, text: str) -> Json:
    return schema | {"description": f"{schema.get('description', '')}\n{text}".strip()}


def describe_constraints(schema: Json, constraints: Json) -> Json:
    """State in the description of `schema` the keywords that a provider would reject."""
    if not constraints:
        return schema
    text = json.dumps(constraints, ensure_ascii=False)
    return append_description(schema, f"It must also match this JSON Schema: {text}")


@lru_cache(maxsize=4096)
def _matches_metaschema(schema_json: str) -> bool:
    from jsonschema import Draft202012Validator  # slow to import, and seldom needed

    validator: Any = Draft202012Validator(Draft202012Validator.META_SCHEMA)
    return validator.is_valid(json.loads(schema_json))


def _is_valid_keyword(keyword: str, value: Any) -> bool:
    if keyword in SCHEMA_KEYWORDS:
        return type(value) in (dict, bool)
    if keyword in LIST_KEYWORDS:
        return type(value) is list and value != []
    if keyword in MAP_KEYWORDS:
        return type(value) is dict
    if keyword in ("description", "title", "format"):
        return type(value) is str
    if keyword in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"):
        return type(value) in (int, float)
    if keyword in ("minLength", "maxLength", "minItems", "maxItems"):
        return type(value) is int and value >= 0
    if keyword == "enum":
        return type(value) is list and value != []
    if keyword == "pattern":
        try:
            re.compile(value)
        except re.PatternError, TypeError, OverflowError:
            return False
        return True
    if keyword in ("type", "required", "default", "const"):
        return True
    return _matches_metaschema(json.dumps({keyword: value}))


def _upgrade_type(schema: Json) -> None:
    declared = schema.pop("type", [])
    names = cast(list[Any], declared) if type(declared) is list else [declared]
    names = [_TYPE_ALIASES.get("null" if name is None else str(name).lower()) for name in names]
    if names and all(names):
        names = list(dict.fromkeys(names + ["null"] * (schema.get("nullable") is True)))
        schema["type"] = names if len(names) > 1 else names[0]


def _upgrade_array(schema: Json) -> None:
    if type(schema.get("items")) is list:
        schema["prefixItems"], schema["items"] = schema["items"], schema.get("additionalItems", {})
    if schema.get("items") is False:
        schema["maxItems"] = len(schema.get("prefixItems") or ())
    # OpenAI and Gemini reject an array without `items`.
    if "array" in schema.get("type", ()) and type(schema.get("items")) is not dict:
        schema["items"] = {}


def _upgrade_required(schema: Json) -> None:
    declared, properties = schema.pop("required", None), schema.get("properties")
    names = [str(name) for name in cast(list[Any], declared)] if type(declared) is list else []
    if type(properties) is dict:
        properties = cast(Json, properties)
        for name, one in properties.items():
            if type(one) is dict and cast(Json, one).get("required") is True:  # draft 3
                names.append(name)
        # Gemini rejects a required name that `properties` lacks.
        extra: Any = schema.get("additionalProperties")
        missing: Json = {name: extra or {} for name in names if name not in properties}
        schema["properties"] = properties | missing
    if names:
        schema["required"] = list(dict.fromkeys(names))


def upgrade_node(node: Any) -> Json:
    """Return `node` with valid keywords. Its subschemas are not changed."""
    if type(node) is not dict:
        if type(node) is str and node in _TYPE_ALIASES:
            return upgrade_node({"type": node})
        return {"not": {}} if node is False else {}
    schema = dict(cast(Json, node))
    _upgrade_type(schema)
    _upgrade_array(schema)
    _upgrade_required(schema)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if type(schema.get(flag)) is bool and schema.pop(flag) and bound in schema:  # draft 4
            schema[flag] = schema.pop(bound)
    schema = omit_keywords(schema, *_IGNORED_KEYWORDS)
    invalid = {key: value for key, value in schema.items() if not _is_valid_keyword(key, value)}
    stated = {key: value for key, value in invalid.items() if value not in (None, [])}
    return describe_constraints(omit_keywords(schema, *invalid), stated)
