"""Encodes values as JSON without losing `SecretStr` values, colliding keys, NaN or Infinity."""

import json
import math
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn, cast

import orjson
from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from .content import dump, to_plain_value

_FLOAT_TAG, _DICT_TAG = "$float", "$dict"
_SECRET_TYPES = (SecretStr, SecretBytes, Secret)
_dump_finite = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=to_plain_value).encode

type LearnSecret = Callable[[bytes], None]


def _reject(value: object) -> NoReturn:
    raise TypeError


def _format_key(key: Any) -> str:
    return key if type(key) is str else next(iter(json.loads(dump({key: None}))))


def _merge_model_dumps(python_form: Any, json_form: Any) -> Any:
    """Return a model's `json_form`, with the parts that it has lost taken from `python_form`."""
    source: Any = python_form
    if isinstance(python_form, _SECRET_TYPES):
        return source
    if isinstance(python_form, float) and not math.isfinite(python_form):
        return source
    target: Any = json_form
    if isinstance(python_form, dict) and isinstance(json_form, dict):
        if len(source) != len(target):
            return source
        items = map(_merge_model_dumps, source.values(), target.values(), strict=True)
        return dict(zip(target, items, strict=True))
    if isinstance(python_form, set | frozenset):
        return source if any(isinstance(item, _SECRET_TYPES) for item in source) else target
    is_sequence = isinstance(python_form, list | tuple | deque) and isinstance(json_form, list)
    if is_sequence and len(source) == len(target):
        return list(map(_merge_model_dumps, source, target, strict=True))
    return target


class _Encoder:
    def __init__(self, learn_secret: LearnSecret, allow_tags: bool) -> None:
        self._learn_secret, self._allow_tags = learn_secret, allow_tags
        self.has_tags = False

    def _require_tag(self, problem: str) -> None:
        if not self._allow_tags:
            raise ValueError(f"{problem}, which JSON cannot represent")
        self.has_tags = True

    def encode(self, value: Any, path: str) -> Any:
        source: Any = value
        if isinstance(value, float) and not math.isfinite(value):
            self._require_tag(f"{path} is {dump(value)}")
            return {_FLOAT_TAG: dump(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, dict):
            return self._encode_dict(source, path)
        if isinstance(value, list | tuple):
            return [self.encode(item, f"{path}[{index}]") for index, item in enumerate(source)]
        if isinstance(value, _SECRET_TYPES):
            return self._encode_secret(source, path)
        if isinstance(value, BaseModel):
            json_form = to_jsonable_python(value)
            python_form = value.model_dump(by_alias=True, warnings=False)
            return self.encode(_merge_model_dumps(python_form, json_form), path)
        return self.encode(to_plain_value(value), path)

    def _encode_secret(self, secret: Any, path: str) -> str:
        if not isinstance(text := secret.get_secret_value(), str):
            raise TypeError(f"{path} is a {type(secret).__name__} whose value is not text")
        self._learn_secret(text.encode())
        return text

    def _encode_dict(self, fields: dict[Any, Any], path: str) -> Any:
        encoded: dict[str, Any] = {}
        entries: list[Any] = []
        for key, item in fields.items():
            if (name := _format_key(key)) in encoded:
                self._require_tag(f"{path} has two keys that become {dump(name)}")
            encoded[name] = self.encode(item, f"{path}[{key!r}]")
            # The value stays under its name, by which the masker recognizes a secret.
            entries.append([key, {name: encoded[name]}])
        resembles_tag = self._allow_tags and (_FLOAT_TAG in encoded or _DICT_TAG in encoded)
        if len(encoded) == len(entries) and not resembles_tag:
            return encoded
        self.has_tags = True
        return {_DICT_TAG: [[self.encode(key, path), field] for key, field in entries]}


def dump_exactly(value: object, learn_secret: LearnSecret, allow_tags: bool) -> tuple[str, bool]:
    """Return the JSON text of `value`, and whether it has tags and so needs `load_tagged`.

    A `SecretStr` becomes its value, which is passed to `learn_secret`. Without `allow_tags`, NaN,
    Infinity and colliding keys raise a `ValueError` that names their path.
    """
    try:
        # orjson rejects models and keys that are not strings, far faster than a walk in Python.
        orjson.dumps(value, _reject, orjson.OPT_PASSTHROUGH_DATACLASS)
        return _dump_finite(value), False
    except TypeError, ValueError:
        encoder = _Encoder(learn_secret, allow_tags)
        return _dump_finite(encoder.encode(value, "value")), encoder.has_tags


def _decode(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_decode, cast(list[Any], node)))
    if not isinstance(node, dict):
        return node
    fields = cast(dict[str, Any], node)
    if _FLOAT_TAG in fields:
        return float(fields[_FLOAT_TAG])
    if _DICT_TAG in fields:
        return {_decode(key): _decode(*field.values()) for key, field in fields[_DICT_TAG]}
    return {key: _decode(item) for key, item in fields.items()}


def load_tagged(text: str) -> Any:
    return _decode(json.loads(text))
