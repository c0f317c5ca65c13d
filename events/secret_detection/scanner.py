"""Combines the rules into the spans of secrets in bytes."""

from functools import lru_cache
from typing import NamedTuple

from .assignments import ASSIGNMENT_HINT, find_assignments
from .commands import COMMAND_HINT, find_command_secrets
from .formats import FORMAT_HINT, find_known_formats
from .names import classify_name
from .patterns import compile_filter
from .urls import URL_HINT, find_url_passwords
from .values import is_secret_value

_HINT = "|".join((FORMAT_HINT, ASSIGNMENT_HINT, COMMAND_HINT, URL_HINT))


class SecretSpan(NamedTuple):
    start: int
    end: int
    # True for a vendor token, a private key or a JWT. False for a value found only by its name.
    is_known_format: bool


def find_secrets(data: bytes) -> list[SecretSpan]:
    """Return the secrets in `data`, in order. Spans do not overlap, and none is a handle."""
    if not may_contain_secret(data):
        return []
    spans = [SecretSpan(*span, True) for span in find_known_formats(data)]
    for find_spans in (find_assignments, find_command_secrets, find_url_passwords):
        spans += (SecretSpan(*span, False) for span in find_spans(data))
    merged: list[SecretSpan] = []
    for span in sorted(spans):
        if merged and span.start < merged[-1].end:
            start, end, is_known_format = merged.pop()
            span = SecretSpan(start, max(end, span.end), is_known_format or span.is_known_format)
        merged.append(span)
    return merged


def _matches_hint(data: bytes) -> bool:
    return bool(compile_filter(_HINT).Match(data))


# Names, labels and an agent's settings recur in every step.
_MAX_CACHED_BYTES = 256
_matches_hint_cached = lru_cache(maxsize=1024)(_matches_hint)


def may_contain_secret(data: bytes) -> bool:
    """Return False only if neither `data` nor, if it is JSON, any string in it has a secret."""
    return _matches_hint(data) if len(data) > _MAX_CACHED_BYTES else _matches_hint_cached(data)


def is_secret_field(name: str, value: bytes) -> bool:
    """Return whether all of `value`, the string in a JSON field `name`, is a secret."""
    kind = classify_name(name[-64:].encode(errors="replace"))
    return kind is not None and is_secret_value(kind, value)
