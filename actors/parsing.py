"""Reads JSON, YAML and `.env` as people save them, or names the cause."""

import json
import logging
import re
import unicodedata
from collections.abc import Hashable, Iterable
from contextlib import suppress
from io import StringIO
from pathlib import Path
from typing import Any, cast

import yaml
from dotenv import load_dotenv
from dotenv.parser import parse_stream

from ..events.errors import InputError, MalformedError, TooLargeError

_log = logging.getLogger(__name__)

MAX_YAML = 4 << 20
_CURLY = re.compile(r"[\u201c\u201d\u201e\u2018\u2019][^\u201c\u201d]*[\u201c\u201d\u2018\u2019]")

_PROSE = ("mission", "instructions", "description")
_UNSEEN = r"[\xa0\u202f\u200b\u3000\ufeff]"
_STRAY = re.compile(rf"^([\w.-]*[:-])?{_UNSEEN}|{_UNSEEN}$")
_TAG = re.compile(r" #\w")
_RETYPE = "a no-break or invisible space. Type it again with plain spaces"
# What a parser's complaint usually comes from. NUL marks the place where it stopped.
_CAUSES = {
    r"\A\s*\0\s*\Z": "It is empty",
    r"\0```": "Remove the ``` lines around it",
    r"\A\0?\{\0?\\rtf": "It is rich text. Save it as plain text",
    r"\0\t": "Use spaces in place of tabs",
    rf"^[ \0-]*{_UNSEEN}|:\0?{_UNSEEN}|\0{_UNSEEN}": f"There or just above is {_RETYPE}",
    r"\0[\u201c\u201d\u2018\u2019]|: +[\u201c\u2018].*\0": 'Use straight quotes ("), not curly',
    r"\0\\|\\\0|\\[UuNx]\0": "Between double quotes, write each backslash twice",
}
_JSON_CAUSES = {
    r",\s*\0[]}]|\0,\s*[]}]": "Remove the comma after the last item",
    r"\0(//|/\*|#)": "JSON has no comments",
    r"\0'": "JSON takes double quotes only",
}
_YAML_CAUSES = {r": .*\0:|\$\0\{|\0[@`%]|\*\0": "Put the value in quotes"}


class _Loader(yaml.SafeLoader):
    """Keeps scalars as text, so that `contains: NO` and `contains: 1.10` mean what they say."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Hashable, Any]:
        _unique((key.value, None) for key, _ in node.value if isinstance(key.value, str))
        for key, value in node.value:
            _as_meant(key)
            if key.value not in _PROSE:
                _as_meant(value)
            elif _cut_short(value):
                line = value.end_mark.line + 1
                raise ValueError(f"# starts a comment in line {line}. Put the text in quotes")
        self.flatten_mapping(node)
        node.value = list({str(key.value): (key, value) for key, value in node.value}.values())
        return super().construct_mapping(node, deep)

    def construct_sequence(self, node: Any, deep: bool = False) -> list[Any]:
        items = super().construct_sequence(node, deep)
        for item in node.value:
            _as_meant(item)
        return items

    def flatten_mapping(self, node: Any) -> None:
        super().flatten_mapping(node)
        if len(node.value) > 100_000:  # merges of merges grow exponentially
            raise ValueError("too many merged keys")


_Loader.yaml_implicit_resolvers = {
    first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
    for first, rules in cast(dict[str, list[Any]], _Loader.yaml_implicit_resolvers).items()
}


def _as_meant(node: Any) -> None:
    """Refuse what looks like quotes or spaces, and would silently become part of a bare value."""
    if node.id == "scalar" and not node.style:
        line = node.start_mark.line + 1
        if _CURLY.fullmatch(node.value):
            raise ValueError(
                f"line {line} has curly quotes. Use straight ones, around them if they are meant"
            )
        if _STRAY.search(node.value):
            raise ValueError(f"line {line} has {_RETYPE}")


def _cut_short(node: Any) -> bool:
    """As in `Fix issue #12`. A comment that is meant has a space after its sign."""
    end = node.end_mark
    return node.id == "scalar" and not node.style and bool(_TAG.match(end.buffer, end.pointer))


def _cause(text: str, place: int, own: dict[str, str]) -> str:
    near = f"{text[max(place - 200, 0) : place]}\0{text[place : place + 100]}"
    causes = (_CAUSES | own).items()
    return next((f". {cause}" for sign, cause in causes if re.search(sign, near, re.M)), "")


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key '{key[:100]}' is given twice")
        mapping[key] = value
    return mapping


def parse(data: bytes, source: str, as_yaml: bool) -> Any:
    if as_yaml and len(data) > MAX_YAML:
        raise TooLargeError(f"{source} is over the limit of 4 MiB for YAML. Use JSON.")
    try:
        return yaml.load(data, _Loader) if as_yaml else json.loads(data, object_pairs_hook=_unique)
    except yaml.MarkedYAMLError as error:
        mark: Any = error.problem_mark
        problem = ", ".join(filter(None, (error.context, error.problem)))
        problem += f", at line {mark.line + 1}{_cause(mark.buffer, mark.pointer, _YAML_CAUSES)}"
    except json.JSONDecodeError as error:
        problem = f"{error}{_cause(error.doc, error.pos, _JSON_CAUSES)}"
    except yaml.reader.ReaderError as error:
        unread: Any = error
        problem = "it is not UTF-8 text. Save it as UTF-8"
        if unread.encoding == "unicode" and unread.character:  # NULs come from UTF-16
            problem = f"character {unread.position + 1} is the control code {unread.character:#04x}"
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text. Save it as UTF-8"
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise MalformedError(f"{source} is not valid {'YAML' if as_yaml else 'JSON'}: {problem}.")


def misnamed(path: Path) -> str:
    """For a file that is missing, a sentence on one beside it that was probably meant."""

    def plain(name: str) -> str:  # Notepad adds .txt, and Explorer hides it
        name = unicodedata.normalize("NFC", name).lower()
        return name.removesuffix(".txt").replace(".yml", ".yaml")

    with suppress(OSError):
        for other in () if path.exists() else path.parent.iterdir():
            if other.name != path.name and plain(other.name) == plain(path.name):
                return f"There is {other.name}: rename it to {path.name}."
    return ""


def read(path: Path) -> Any:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. {misnamed(path)}".strip()
        ) from None
    return parse(data, str(path), as_yaml=path.suffix.lower() != ".json")


def load_variables(path: Path) -> None:
    """An odd line is only warned of, since other programs read this file too."""
    try:
        text = path.read_text("utf-8-sig")
    except FileNotFoundError, NotADirectoryError, IsADirectoryError:  # a venv may be named .env
        return
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise MalformedError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise MalformedError(f"{path} holds UTF-16, as PowerShell's >> adds. Save it as UTF-8.")
    sound: list[str] = []
    for key, value, (written, start), failed in parse_stream(StringIO(text)):
        line = start + written.count("\n", 0, len(written) - len(written.lstrip()))
        if failed or (key and not re.fullmatch(r"[\w.-]+", key)):
            _log.warning("%s: line %d is not NAME=value, or a quote is left open.", path, line)
        elif value and _CURLY.match(value):
            _log.warning("%s: line %d has curly quotes, which become part of it.", path, line)
        if not failed:
            sound.append(written)
    load_dotenv(stream=StringIO("".join(sound)))
