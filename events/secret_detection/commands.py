"""Secrets that are known by their position: after a flag, a keyword or an authorization scheme."""

from collections.abc import Iterator
from typing import NamedTuple

from .literals import extend_literal, read_literal
from .names import PASSWORD_ENDINGS, TOKEN_ENDINGS, NameKind, classify_name
from .patterns import QUOTE, compile_local, iterate_matches
from .values import is_secret_value


class _Rule(NamedTuple):
    prefix: str  # the value follows it
    kind: NameKind | None  # None: the last word of the prefix is the value's name
    program: str = ""  # what must precede the prefix on its line
    has_user: bool = False  # the value is `user:password`


_NAME = rf"[\w.-]{{0,40}}(?i:{PASSWORD_ENDINGS}|{TOKEN_ENDINGS})".replace(" ", "")
_NETRC_WORD = r"[\w.@+-]+(?:\s|\\+[nrt])+"
_LOGIN = r"\b(?:sshpass|(?:docker|podman|helm registry|az|oc) login|mongo(?:sh|dump|restore)?)\b"
_RULES = (
    _Rule(rf"(?:--|ENV |#define |configure set |config set |setx? ){_NAME} +", None),
    _Rule(r" -[Pp]assword ", NameKind.ABBREVIATION),
    _Rule(r" -p ", NameKind.PASSWORD, _LOGIN),
    _Rule(r" -p", NameKind.PASSWORD, r"\b(?:mysql\w*|mariadb[\w-]*|sshpass)\b"),
    _Rule(r" -P ", NameKind.PASSWORD, r"\b(?:sqlcmd|bcp|mosquitto_[ps]ub)\b"),
    _Rule(r" -a ", NameKind.PASSWORD, r"\bredis-cli\b"),
    _Rule(r" (?:-u ?|--user[ =]|--proxy-user[ =])", NameKind.PASSWORD, r"\bcurl\b", True),
    _Rule(r" (?:-b|--cookie) ", NameKind.COOKIE, r"\bcurl\b"),
    _Rule(rf"machine {_NETRC_WORD}login {_NETRC_WORD}password ", NameKind.ABBREVIATION),
    _Rule(r"(?:PASSWORD|(?i:with password|identified by)) '", NameKind.PASSWORD),
    _Rule(rf"(?:auth=|BasicAuth)\({QUOTE}[\w.@-]{{1,40}}{QUOTE}, ?{QUOTE}", NameKind.PASSWORD),
    _Rule(r"Bearer ", NameKind.TOKEN),
)
_MAX_COMMAND_LENGTH = 300

_PREFIXES = "|".join(rule.prefix for rule in _RULES)
COMMAND_HINT = "|".join(
    (rule.program and rule.program.replace(r"\b", "") + r"(?:.|\\\n)*") + rule.prefix
    for rule in _RULES
)


def _follows_program(data: bytes, position: int, program: str) -> bool:
    command = data[max(0, position - _MAX_COMMAND_LENGTH) : position]
    command = compile_local(r"(?<!\\)\n|&&|[|;] ").split(command)[-1]
    return bool(compile_local(program).search(command.replace(b"\\n", b" ")))


def _read_secret(data: bytes, rule: _Rule, start: int, end: int) -> tuple[int, int] | None:
    prefix = data[start:end]
    kind = rule.kind or classify_name(prefix.split()[-1])
    if not kind or (rule.program and not _follows_program(data, start, rule.program)):
        return None
    if quote := compile_local(rf"{QUOTE}$").search(prefix):
        end = start + quote.start()
    if not (literal := read_literal(data, end)):
        return None
    value = data[literal.start : literal.end]
    if not literal.is_quoted:
        if value.startswith((b"-", b"[")) and not is_secret_value(NameKind.KEY, value):
            return None
        value = value.rstrip(b".,;:")
        if rule.kind is None and kind is NameKind.PASSWORD:  # "pass --password instead"
            kind = NameKind.ABBREVIATION
    secret = value.partition(b":")[2] if rule.has_user else value
    if len(secret) < 4 or not is_secret_value(kind, secret):
        return None
    literal = literal._replace(end=literal.start + len(value))
    return literal.end - len(secret), extend_literal(data, literal)


def find_command_secrets(data: bytes) -> Iterator[tuple[int, int]]:
    done = 0
    for start, _ in iterate_matches(_PREFIXES, data):
        for rule in _RULES if start >= done else ():
            match = compile_local(rule.prefix).match(data, start)
            if match and (span := _read_secret(data, rule, *match.span())):
                yield span
                done = span[1]
                break
