"""Secrets that are assigned to a name: in configuration, code, headers and connection strings."""

import re
from collections.abc import Iterator

from .literals import Literal, extend_literal, read_literal
from .names import PASSWORD_ENDINGS, TOKEN_ENDINGS, NameKind, classify_name
from .patterns import QUOTE, compile_local, compile_search
from .values import SCHEME, is_code, is_plain_word, is_secret_value

_SPACE = r"(?:[ \t]|\\+t)"
_BLANK = r"(?:\s|\\+[nrt])"
_SEPARATORS = {
    # `- name: DB_PASSWORD` and then `value:`, in YAML, JSON or XML
    "pair": rf"(?:{QUOTE})?,?{_BLANK}+(?:{QUOTE})?value(?:{QUOTE})?[:=] *",
    "form": rf"{QUOTE}(?:\r\n\r\n|\\+r\\+n\\+r\\+n)",
    "block": rf": +[|>][+-]?{_BLANK}+",
    "annotation": r": *(?:str|string|bytes|String|SecretStr|Final|&str)(?: \| None)? *= *",
    "json": rf"{QUOTE}{_BLANK}*:{_BLANK}*(?:\[{_BLANK}*)?",
    "default": rf"(?:{QUOTE}[\])])? (?:or|\|\||\?\?|[=!]==?) ",
    "operator": rf"(?:{QUOTE}\]?)?{_SPACE}*(?::=|=>|:-|[:=]){_SPACE}*",
    "argument": rf"{QUOTE} ?, *",
    "element": ">",
}
_SEPARATOR = "|".join(_SEPARATORS.values())
_NAMED_SEPARATOR = "|".join(f"(?P<{name}>{pattern})" for name, pattern in _SEPARATORS.items())
_ENDING = f"(?i:{PASSWORD_ENDINGS}|{TOKEN_ENDINGS})"
_NAME_CHARACTERS = bytes(byte for byte in range(128) if chr(byte).isalnum()) + b"_.-"
_MAX_NAME_LENGTH = 64
_ODBC_VALUE = r"\{((?:[^{}\n]|\}\}){1,128}+)\}"
_COOKIES = r"""(?:[\w.-]++=[^\s;"'\\]*+(?:; ?(?=[\w.-]++=))?){1,64}+"""

# Names such as `cache_key` are common, so they count only before something long enough for a key.
ASSIGNMENT_HINT = (
    rf"(?i:{PASSWORD_ENDINGS})(?:{_SEPARATOR})"
    rf"|(?i:{TOKEN_ENDINGS})(?:{_SEPARATOR})(?:[a-zA-Z(]{{0,10}}{QUOTE})?[\w.~+/=%:|!$*\\-]{{12}}"
)


def _trim_unquoted(data: bytes, literal: Literal, before: bytes) -> Literal:
    """Leave out the punctuation that belongs to the text around an unquoted value."""
    value = data[literal.start : literal.end]
    if before in (b"?", b"&"):
        value = compile_local(r"[&#<>]").split(value, 1)[0]
    while value[-1:] in (b",", b";", b".") or any(
        value.endswith(pair[1:]) and pair[:1] not in value for pair in (b"()", b"[]", b"{}")
    ):
        value = value[:-1]
    return Literal(literal.start, literal.start + len(value), False)


def _is_unquoted_secret(
    data: bytes, name: bytes, before: bytes, separator: re.Match[bytes], literal: Literal
) -> bool:
    """Return whether an unquoted value is data, as opposed to code or the start of a sentence."""
    value, operator = data[literal.start : literal.end], separator.group()
    if len(value) < 4 or value.startswith((b"=", b":", b">")):  # such as `==` or `::`
        return False
    if separator.lastgroup == "element":
        return data.startswith(b"</", literal.end)
    if separator.lastgroup in ("form", "block", "pair"):
        return True
    if separator.lastgroup in ("argument", "annotation", "default"):
        return False
    after = data[literal.end : literal.end + 64]
    if operator == b"=":
        is_call_argument = before == b"(" or after[:1] in (b",", b")")
        if before in (b"?", b"&", b";") or name.startswith(b"--"):
            return True
        if name.isupper() and not is_call_argument and not after.startswith((b"(", b"[")):
            return not compile_local(r"[a-z_.]++[(\[][\w.]*+[)\]]?$").match(value)
        if is_plain_word(value) and compile_local(r" [a-z]+=|;\w").match(after):  # libpq, ODBC
            return True
    ends_line = compile_local(r"[ \t]*(?:$|[\r\n]|\\+[rn]| [#;])").match(after)
    if is_plain_word(value):  # in YAML; after `=` it is more often a variable
        return bool(ends_line) and operator.strip() == b":" and value.islower() and len(value) > 5
    return not is_code(value)


def _is_quoted_secret(name: bytes, separator: re.Match[bytes], value: bytes) -> bool:
    if separator.lastgroup == "default" and b"=" in separator.group():  # a comparison
        return len(value) >= 6 and not is_code(value)
    if separator.lastgroup == "argument":  # `"password", "email"` is as often a list of names
        if len(value) < 6 or is_code(value):
            return False
        is_setting = name.isupper() or name.startswith(b"--")
        return is_setting or is_secret_value(NameKind.KEY, value.rpartition(b" ")[2])
    if compile_local(r"\s*[+,%)]|\.\w+\(").match(value):  # the quote may have closed a string
        return bool(compile_local(r"\S{8,}").fullmatch(value)) and not is_code(value.strip(b"+,%)"))
    return True


def _read_name(data: bytes, ending: re.Match[bytes]) -> tuple[bytes, bytes]:
    """Return the whole name that has this `ending`, and the character before it."""
    last_word = ending.group().lstrip(b"?&;")
    prefix = data[max(0, ending.start() - _MAX_NAME_LENGTH) : ending.end() - len(last_word)]
    head = prefix.rstrip(_NAME_CHARACTERS)
    name, before = prefix[len(head) :] + last_word, head[-1:]
    return name[1:] if before == b"\\" else name, before  # it may follow `\n` in a JSON string


def _read_value(
    data: bytes, start: int, kind: NameKind, before: bytes, separator: re.Match[bytes]
) -> Literal | None:
    if separator.lastgroup == "form" and b"\r" in separator.group():
        line = compile_local(r"[^\r\n]++").match(data, start)
        return line and Literal(*line.span(), True)
    if before == b";" and (braces := compile_local(_ODBC_VALUE).match(data, start)):
        return None if is_code(braces[1]) else Literal(*braces.span(1), True)
    if kind is NameKind.COOKIE and (
        pairs := compile_local(_COOKIES).match(data, start, start + 8192)
    ):
        return Literal(*pairs.span(), True)
    literal = read_literal(data, start)
    return literal if not literal or literal.is_quoted else _trim_unquoted(data, literal, before)


def _read_secret(data: bytes, ending_start: int) -> tuple[int, int] | None:
    ending = compile_local(f"{_ENDING}(?={_SEPARATOR})").match(data, ending_start)
    separator = ending and compile_local(_NAMED_SEPARATOR).match(data, ending.end())
    if not ending or not separator:
        return None
    name, before = _read_name(data, ending)
    is_signed_url = before in (b"?", b"&") and name.lower() in (b"key", b"sig", b"signature")
    kind = NameKind.TOKEN if is_signed_url else classify_name(name)
    if not kind or before + name == b"[secret":
        return None
    if separator.lastgroup == "element" and before != b"<":
        return None
    start = separator.end()
    if kind is NameKind.AUTHORIZATION and (scheme := compile_local(SCHEME).match(data, start)):
        kind, start = NameKind.ABBREVIATION, scheme.end()
    literal = _read_value(data, start, kind, before, separator)
    if not literal or not is_secret_value(kind, value := data[literal.start : literal.end]):
        return None
    if not (
        _is_quoted_secret(name, separator, value)
        if literal.is_quoted
        else _is_unquoted_secret(data, name, before, separator, literal)
    ):
        return None
    scheme = compile_local(SCHEME).match(value) if kind is NameKind.AUTHORIZATION else None
    return literal.start + (scheme.end() if scheme else 0), extend_literal(data, literal)


def find_assignments(data: bytes) -> Iterator[tuple[int, int]]:
    position, search = 0, compile_search(ASSIGNMENT_HINT).search
    while match := search(data, position):
        if span := _read_secret(data, match.start()):
            yield span
        position = span[1] if span else match.start() + 2
