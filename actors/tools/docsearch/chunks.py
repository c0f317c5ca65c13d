"""Cuts a document into chunks that each know their place."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ....events.errors import InputError
from .formats import Line, Section, read_content

_SIZE = 1_000  # characters; in Korean that is about the 512 tokens that a small model reads
_BARE = 50  # characters below which a section is little more than its title


class Chunk(NamedTuple):
    place: str
    heading: str
    text: str


class Document(NamedTuple):
    name: str
    stamp: str
    chunks: list[Chunk]
    problem: str | None = None  # with chunks, it means that the file was read only in part
    encoding: str | None = None


def _short(lines: list[Line]) -> Iterator[Line]:
    for number, whole in lines:
        text, start = unicodedata.normalize("NFC", whole).rstrip(), 0
        while len(text) - start > _SIZE:
            end = text.rfind(" ", start + _SIZE // 2, start + _SIZE) + 1 or start + _SIZE
            yield Line(number, text[start:end])
            start = end
        yield Line(number, text[start:])


def _packed(lines: list[Line]) -> Iterator[list[Line]]:
    """A chunk ends with a paragraph, if one ends in its second half."""
    held: list[Line] = []
    size = paragraph = 0
    for line in _short(lines):
        while held and size + len(line.text) > _SIZE:
            cut = paragraph or len(held)
            yield held[:cut]
            held, paragraph = held[cut:], 0
            size = sum(len(one.text) + 1 for one in held)
        held.append(line)
        size += len(line.text) + 1
        if not line.text and size > _SIZE // 2:
            paragraph = len(held)
    yield held


def _joined(found: list[Section]) -> list[Section]:
    """A bare title goes with its first subsection. Alone, its vector is near to every query."""
    joined: list[Section] = []
    for section in found:
        below = joined and section.heading.startswith(f"{joined[-1].heading} > ")
        if below and sum(len(line.text) + 1 for line in joined[-1].lines) < _BARE:
            section.lines[:0] = joined.pop().lines
        joined.append(section)
    return joined


def _chunks(sections: list[Section]) -> Iterator[Chunk]:
    for heading, lines, page in _joined(sections):
        for held in _packed(lines):
            if numbers := [line.number for line in held if line.text.strip()]:
                first, last = numbers[0], numbers[-1]
                span = f"line {first}" if first == last else f"lines {first}-{last}"
                text = "\n".join(line.text for line in held).strip("\n")
                place = f"page {page}" if page else span
                yield Chunk(place, unicodedata.normalize("NFC", heading), text)


def read(name: str, stamp: str, path: Path) -> Document:
    try:
        sections, problem, encoding = read_content(path)
        return Document(name, stamp, list(_chunks(sections)), problem, encoding)
    except OSError as error:
        return Document(name, stamp, [], str(error.strerror))
    except InputError as error:
        return Document(name, stamp, [], str(error))
    except (AssertionError, RecursionError, ValueError) as error:  # as parsers fail on odd input
        return Document(name, stamp, [], f"It cannot be parsed: {str(error)[:200]}")
