"""Compiles patterns on first use, so that importing this package compiles none."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, cast

import re2

QUOTE = r"""\\*["'`]"""  # also within a JSON string, where it is escaped


def _build_options() -> Any:
    options = cast(Any, re2).Options()
    options.encoding = options.Encoding.LATIN1  # which admits binary data
    options.never_capture = True  # without groups, RE2 stays in its DFA
    return options


@cache
def compile_search(pattern: str) -> Any:
    """Compile `pattern` for whole texts, on which RE2 takes linear time."""
    return cast(Any, re2).compile(pattern.encode(), _build_options())


@cache
def compile_filter(pattern: str) -> Any:
    """Like `compile_search`, but its `Match` gives no span, which makes a call cheaper."""
    patterns = cast(Any, re2).Set.SearchSet(_build_options())
    patterns.Add(pattern.encode())
    patterns.Compile()
    return patterns


@cache
def compile_local(pattern: str) -> re.Pattern[bytes]:
    """Compile `pattern` for one name or value, where a call of `re` is cheaper than one of RE2.

    The pattern must take linear time: it is anchored, bounded or possessive.
    """
    return re.compile(pattern.encode())


def iterate_matches(pattern: str, data: bytes) -> Iterator[tuple[int, int]]:
    return (match.span() for match in compile_search(pattern).finditer(data))
