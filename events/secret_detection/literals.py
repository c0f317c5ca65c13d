"""Reads the value that follows a name or a flag, in whichever syntax it is quoted."""

from typing import NamedTuple

from .patterns import compile_local

_OPENING = r"""(?:(?:SecretStr|SecretBytes)\(|[bruf@]|rb|br)?(\\{0,7}+)(\"{3}|["'`])"""
_UNQUOTED = r"""[^\s"'`\\\x00-\x1f]"""
# The next parameter of a query or a connection string, or the end of an XML element
_NEXT_PARAMETER = r"[&;,][A-Za-z_][\w.-]{0,30}+=|;[A-Z][a-z]{1,12} [A-Za-z ]{1,30}=|&amp;|</"
# Names may be nested in a value that proves not to be a secret, so each look at one is bounded.
_MAX_LOOKAHEAD = 256


class Literal(NamedTuple):
    start: int
    end: int
    is_quoted: bool


def _read_quoted(data: bytes, start: int, escape: bytes, quote: bytes) -> Literal | None:
    mark = quote[:1].decode()
    body = rf"(?:[^{mark}\\\n]++|\\.)*+"
    if escape:  # within a JSON string
        body = rf"(?:[^{mark}\\\n]++|\\++[^{mark}\\n])*+"
    match = compile_local(body).match(data, start)
    if match and data.startswith(escape + quote, match.end()):
        return Literal(start, match.end(), True)
    return None


def read_literal(data: bytes, start: int) -> Literal | None:
    """Return the value at `start`. An unquoted one is cut short: see `extend_literal`."""
    if opening := compile_local(_OPENING).match(data, start):
        return _read_quoted(data, opening.end(), *opening.groups())
    match = compile_local(rf"{_UNQUOTED}++").match(data, start, start + _MAX_LOOKAHEAD)
    if not match:
        return None
    value = match.group()
    if following := compile_local(_NEXT_PARAMETER).search(data, start, match.end() + 32):
        value = value[: following.start() - start]
    return Literal(start, start + len(value), False)


def extend_literal(data: bytes, literal: Literal) -> int:
    """Return the true end of a `literal` that has proved to be a secret."""
    if literal.is_quoted or literal.end - literal.start < _MAX_LOOKAHEAD:
        return literal.end
    rest = compile_local(r"[\w.~+/=%-]*+").match(data, literal.end)
    return rest.end() if rest else literal.end
