"""Compares what was recorded with what code gives now, and shows how they differ."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import unified_diff

from .masking import HANDLE_PATTERN

_SECRET = re.compile(HANDLE_PATTERN)
_LINES, _WIDTH = 200, 160


def alike(recorded: str, present: str) -> bool:
    """Where the recording has a handle, any secret will do: a bundle does not know which it was."""
    first, *rest = _SECRET.split(recorded)
    if not present.startswith(first):
        return False
    at = len(first)
    for number, piece in enumerate(rest, 1):
        if handle := _SECRET.match(present, at):
            start = handle.end()
        elif number == len(rest):
            start = len(present) - len(piece)
        else:
            start = present.find(piece, at + 1)
        if start <= at or not present.startswith(piece, start):
            return False
        at = start + len(piece)
    return at == len(present)


def blanked(text: str) -> str:
    return _SECRET.sub("[secret]", text)


def laid_out(text: str) -> str:
    """JSON with its keys in order and a line for each value. Other text stays as it is."""
    with suppress(ValueError, RecursionError):
        if text.startswith(("{", "[")):
            return json.dumps(json.loads(text), ensure_ascii=False, indent=1, sort_keys=True)
    return text


def _common(one: Sequence[str], other: Sequence[str]) -> int:
    unlike = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unlike, min(len(one), len(other)))


def difference(old: str, new: str, names: tuple[str, str] = ("recorded", "now")) -> str:
    """A unified diff from the first line that differs. A long line is shown where it differs."""
    if old == new:
        return ""
    laid = [laid_out(blanked(text)) for text in (old, new)]
    texts = laid if laid[0] != laid[1] else map(blanked, (old, new))  # the layout is what differs
    sides = [text.replace("\\n", "\\n\n").split("\n") for text in texts]
    first = _common(*sides)
    shift = _common(*(side[first] if first < len(side) else "" for side in sides))
    for side in sides:
        if shift > _WIDTH // 2 and first < len(side):
            side[first] = f"…{side[first][shift - _WIDTH // 2 :]}"
    before, after = (side[max(first - 3, 0) : first + _LINES] for side in sides)
    lines = (line for line in unified_diff(before, after, *names, lineterm="") if line[:2] != "@@")
    return "\n".join(line if len(line) <= _WIDTH + 1 else f"{line[:_WIDTH]}…" for line in lines)
