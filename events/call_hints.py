"""Hints: digests that tell apart calls with an equal name and request.

A hint covers a value that the request does not show: a variable of a closure, an argument that
is not JSON, or an argument of the calling task.
"""

import dis
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from hashlib import blake2b
from itertools import islice
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast
from uuid import UUID

from pydantic import BaseModel

type Hints = dict[str, str]

# These describe the caller. All other hints describe the call itself.
TASK_HINT = "@task"
THREAD_HINT = "@thread"
PREVIOUS_CALL_HINT = "@previous"
CALLER_HINTS = frozenset({TASK_HINT, THREAD_HINT, PREVIOUS_CALL_HINT})

_MAX_NODES = 200  # that are read of one value
_MAX_CACHED_VALUES = 256
_PRIMITIVES = (type(None), bool, int, float)
_SCALARS = (str, bytes, int, float, date, time, timedelta, Decimal, Enum, PurePath, UUID)
_ID_TYPES = (str, bytes, int, Decimal, Enum, UUID)
_ID_MARK = "="  # before the digest of such a value
# Objects of these packages hold the state of a process, and never identify an item.
_STATEFUL_PACKAGES = frozenset(
    {"asyncio", "threading", "concurrent", "multiprocessing", "queue", "socket", "ssl", "logging"}
    | {"subprocess", "tempfile", "random", "httpcore", "urllib3", "anyio"}
)
_CLOCK_ATTRIBUTE = re.compile(
    "creat|start|beg[ai]n|open|last|since|now|expir|deadline|time|^_?t0?$"
)
# A retry loop captures variables with such names, so they do not make its calls different.
_RETRY_VARIABLE = re.compile(
    "attempt|retr(y|ies)|(^|_)tr(y|ies)($|_)|timeout|delay|backoff|deadline"
)


class Opaque:
    """Base class of objects whose state is never part of a hint."""

    __slots__ = ()


@lru_cache(maxsize=1024)
def _find_assigned_variables(code: CodeType) -> frozenset[str]:
    """Return the `nonlocal` variables of `code`: a resume skips the code that changes them."""
    instructions = dis.get_instructions(code)
    return frozenset(one.argval for one in instructions if one.opname == "STORE_DEREF")


def get_captured_values(function: Any) -> dict[str, Any]:
    """Return the values that are bound to `function`, by name."""
    if isinstance(function, MethodType):
        return {"self": function.__self__}
    if isinstance(function, partial):
        bound = cast(Any, function)
        positional = {f"partial.{index}": value for index, value in enumerate(bound.args)}
        return get_captured_values(bound.func) | positional | bound.keywords
    if not isinstance(function, FunctionType):
        return {"self": getattr(function, "__self__", function)}
    values = {f"default.{index}": one for index, one in enumerate(function.__defaults__ or ())}
    values |= function.__kwdefaults__ or {}
    if function.__closure__:
        code = function.__code__
        assigned = _find_assigned_variables(code)
        for name, cell in zip(code.co_freevars, function.__closure__, strict=True):
            if name not in assigned:
                with suppress(ValueError):  # the cell is empty
                    values[name] = cell.cell_contents
    return values


def _list_children(value: Any) -> Iterator[Any]:
    """Yield the parts of a container or an object, without running the user's code."""
    kind: Any = type(value)  # pyright: ignore[reportUnknownVariableType]
    if issubclass(kind, dict):
        for item in cast(Any, dict).items(value):
            yield from item
    elif issubclass(kind, list | tuple):
        yield from value
    elif issubclass(kind, set | frozenset):
        members = islice(value, _MAX_NODES)
        yield from sorted(repr(member) for member in members if isinstance(member, _SCALARS))
    elif issubclass(kind, FunctionType | MethodType | partial):
        yield from get_captured_values(value).values()
    elif hasattr(kind, "__buffer__"):
        yield blake2b(memoryview(value).tobytes()).digest()
    elif not issubclass(kind, Opaque | type | ModuleType):
        yield from _list_attributes(value)


def _list_attributes(value: Any) -> Iterator[Any]:
    kind: Any = type(value)  # pyright: ignore[reportUnknownVariableType]
    package = str(kind.__module__).partition(".")[0]
    if package in _STATEFUL_PACKAGES:
        return
    is_record = is_dataclass(kind) or issubclass(kind, BaseModel)
    state: Any = object.__getstate__(value)
    for attributes in cast(Any, state if isinstance(state, tuple) else [state]):  # dict and slots
        for name, attribute in (attributes or dict[str, Any]()).items():
            # A client keeps times, and LangGraph gives each message a random id.
            is_time = (
                not is_record
                and isinstance(attribute, float | datetime)
                and _CLOCK_ATTRIBUTE.search(name)
            )
            if not is_time and (package, name) != ("langchain_core", "id"):
                yield attribute


def _summarize_value(value: Any) -> str:
    """Describe `value` breadth first, with no address, class name or set order."""
    nodes, parts = [value], list[str]()
    for node in nodes:
        with suppress(Exception):  # another thread changed it, or it has no readable state
            if node is None or issubclass(type(node), _SCALARS):  # pyright: ignore
                parts.append(repr(node))
            else:
                count = len(nodes)
                nodes += islice(_list_children(node), _MAX_NODES - count)
                parts.append(f"<{len(nodes) - count}>")
    return ",".join(parts)


def has_other_id(recorded: Hints, present: Hints) -> bool:
    """Return whether a captured string or integer differs between two calls."""
    return any(
        digest.startswith(_ID_MARK) and present.get(name, digest) != digest
        for name, digest in recorded.items()
    )


def is_retry_variable(name: str) -> bool:
    return bool(_RETRY_VARIABLE.search(name.lower()))


class HintBuilder:
    """Builds the hints of one run of a step's code."""

    def __init__(self, digest: Callable[[bytes, int], str]) -> None:
        """`digest` must be keyed, since a captured value may be a secret."""
        self._digest = digest
        self._cache: dict[int, tuple[Any, str]] = {}  # by id, least recently used first

    def digest_text(self, text: str) -> str:
        return self._digest(text.encode(errors="backslashreplace"), 6)

    def digest_value(self, value: Any) -> str:
        """An object keeps the digest that it first had, since calls may mutate it."""
        if type(value) in _PRIMITIVES:
            return self.digest_text(_summarize_value(value))
        entry = self._cache.pop(id(value), None)
        entry = self._cache[id(value)] = entry or (value, self.digest_text(_summarize_value(value)))
        if len(self._cache) > _MAX_CACHED_VALUES:
            del self._cache[next(iter(self._cache))]
        return entry[1]

    def build_hints(self, values: Mapping[str, Any]) -> Hints:
        return {
            name: _ID_MARK * issubclass(type(value), _ID_TYPES) + self.digest_value(value)
            for name, value in values.items()
            if not issubclass(type(value), Opaque | ModuleType)  # pyright: ignore
        }
