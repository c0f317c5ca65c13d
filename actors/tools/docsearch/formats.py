"""Reads each type of document into sections of numbered lines."""

import io
import re
from collections.abc import Callable
from functools import partial
from html.parser import HTMLParser
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from markdown_it import MarkdownIt

from ....events.errors import MalformedError, TooLargeError
from ..text_decoding import decode_document

MAX_BYTES = 64 << 20
_MAX_STAMP_LENGTH = 100  # characters that a scanner may add to a page, such as its number
_MIN_SCAN_PIXELS = 500_000  # about a page at 75 dpi
_FRONT_MATTER = re.compile(r"---[ \t]*\n\w[\w-]*:.*?\n---[ \t]*\n", re.DOTALL)
_INLINE = "a abbr b cite code del em i ins kbd mark q s samp small span strong sub sup tt u var"


class Line(NamedTuple):
    number: int
    text: str


class Section(NamedTuple):
    heading: str
    lines: list[Line]
    page: int | None = None


class Content(NamedTuple):
    sections: list[Section]
    problem: str | None = None  # what could not be read
    encoding: str | None = None  # of a text file that is not UTF-8


class _Outline:
    def __init__(self) -> None:
        self.sections = [Section("", [])]
        self._titles: dict[int, str] = {}

    def open(self, level: int, title: str) -> None:
        self._titles = {above: text for above, text in self._titles.items() if above < level}
        self._titles[level] = " ".join(title.split())[:200]
        heading = " > ".join(dict.fromkeys(filter(None, self._titles.values())))
        self.sections.append(Section(heading, []))

    def add(self, number: int, text: str) -> None:
        self.sections[-1].lines.append(Line(number, text))


def _numbered(text: str) -> list[Line]:
    return [Line(*line) for line in enumerate(text.split("\n"), 1)]


def _plain(text: str) -> list[Section]:
    return [Section("", _numbered(text))]


def _markdown(text: str) -> list[Section]:
    body = text
    outline = _Outline()
    if front := _FRONT_MATTER.match(text):  # which would be parsed as one long heading
        body = "\n" * front[0].count("\n") + text[front.end() :]
        if title := re.search(r"^title:(.*)", front[0], re.MULTILINE):
            outline.open(0, title[1].strip(" \t'\""))
    tokens = MarkdownIt().disable("inline").parse(body)
    headings = {
        token.map[0] + 1: (int(token.tag[1]), tokens[at + 1].content)
        for at, token in enumerate(tokens)
        if token.type == "heading_open" and token.map
    }
    for line in _numbered(text):
        if line.number in headings:
            outline.open(*headings[line.number])
        outline.add(*line)
    return outline.sections


class _Page(HTMLParser):
    """Gives each block of text the line of the source on which it starts."""

    def __init__(self) -> None:
        super().__init__()
        self.outline = _Outline()
        self._text, self._line, self._level = "", 1, None
        self._unseen = self._verbatim = False

    def end_block(self) -> None:
        if self._level is not None and self._text.strip():
            self.outline.open(self._level, self._text)
        for below, line in enumerate(self._text.split("\n")):
            if line.strip():
                text = line.rstrip() if self._verbatim else " ".join(line.split())
                self.outline.add(self._line + below, text)
        self._text = ""

    def _edge(self, tag: str, opens: bool) -> None:
        if tag in ("td", "th"):
            self._text += " " if self._text else ""
        elif tag not in _INLINE.split():
            self.end_block()
            heading = re.fullmatch(r"h([1-6])|title", tag)
            self._level = int(heading[1] or 0) if heading and opens else None
            self._unseen = opens and tag in ("script", "style")
            self._verbatim = opens if tag == "pre" else self._verbatim

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._edge(tag, opens=True)

    def handle_endtag(self, tag: str) -> None:
        self._edge(tag, opens=False)

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self._line = self._line if self._text else self.getpos()[0]
            self._text += data


def _html(text: str) -> list[Section]:
    page = _Page()
    page.feed(text)
    page.close()
    page.end_block()
    return page.outline.sections


def _format_ranges(unit: str, numbers: list[int]) -> str:
    """As in `pages 2-10, 12`."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    ranges = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    more = " and others" if len(ranges) > 10 else ""
    return f"{unit}{'s' * (len(numbers) > 1)} {', '.join(ranges[:10])}{more}"


def _read_text(parse: Callable[[str], list[Section]], data: bytes) -> Content:
    encoding, text = decode_document(data, is_markup=parse is _html)
    if "\0" in text:
        raise MalformedError(
            "It holds NUL bytes: it is binary, UTF-32, or UTF-16 with no BOM. Save it as UTF-8"
        )
    text, problem = re.sub(r"\r\n?", "\n", text), None
    if text.count("\ufffd") > data.count("\ufffd".encode()):  # some may be in the file itself
        numbers = [line.number for line in _numbered(text) if "\ufffd" in line.text]
        problem = f"Characters on {_format_ranges('line', numbers)} are not valid {encoding}"
    return Content(parse(text), problem, None if encoding == "utf-8" else encoding)


def _has_scan_image(container: Any, depth: int = 0) -> bool:
    """`container` is a page or a form XObject."""
    if "/Resources" not in container or "/XObject" not in container["/Resources"] or depth > 2:
        return False
    objects = (one.get_object() for one in container["/Resources"]["/XObject"].values())
    return any(
        one["/Width"] * one["/Height"] >= _MIN_SCAN_PIXELS
        if one["/Subtype"] == "/Image"
        else _has_scan_image(one, depth + 1)
        for one in objects
    )


def _read_page(page: Any) -> tuple[str, str | None]:
    """Return the page's text, and what is wrong with the page if that text is incomplete."""
    text = ""
    try:
        text = page.extract_text().encode(errors="replace").decode()  # of lone surrogates
        if not text.strip():
            return "", "No text" if page.get("/Contents") else None  # or else the page is blank
        if len(text) < _MAX_STAMP_LENGTH and _has_scan_image(page):
            return text, "An image with almost no text"
    except Exception:  # a damaged page can raise any
        return text, "Damaged content"
    return text, "Characters that cannot be decoded" if "\ufffd" in text else None


def _read_pdf(data: bytes) -> Content:
    from pypdf import PdfReader  # slow to import
    from pypdf.errors import FileNotDecryptedError

    try:
        pages = list(enumerate(map(_read_page, PdfReader(io.BytesIO(data)).pages), 1))
    except FileNotDecryptedError:
        raise MalformedError("It needs a password") from None
    except Exception as error:  # a damaged file can raise any
        raise MalformedError(f"It is not a readable PDF: {str(error)[:200]}") from None
    sections = [Section("", _numbered(text), number) for number, (text, _) in pages if text]
    if not sections:
        raise MalformedError("It has no text that can be read. If it is a scan, run OCR on it")
    numbers_by_cause: dict[str, list[int]] = {}
    for number, (_, cause) in pages:
        if cause:
            numbers_by_cause.setdefault(cause, []).append(number)
    problem = "".join(
        f"{cause} on {_format_ranges('page', numbers)} of {len(pages)}. "
        for cause, numbers in numbers_by_cause.items()
    )
    return Content(sections, f"{problem}Run OCR on the file" if problem else None)


_PLAIN = """txt text rst adoc org tex csv tsv json yaml yml toml xml sql proto graphql tf sh bash
    py pyi js mjs cjs jsx ts tsx vue svelte css scss go rs c h cc cpp hpp cs java kt scala swift
    rb php pl lua r dart ex hs"""
_NAMED = ("readme", "license", "changelog", "makefile", "dockerfile")

READERS: dict[str, Callable[[bytes], Content]] = {
    **dict.fromkeys(
        [*(f".{suffix}" for suffix in _PLAIN.split()), *_NAMED], partial(_read_text, _plain)
    ),
    **dict.fromkeys((".md", ".markdown", ".mdx"), partial(_read_text, _markdown)),
    **dict.fromkeys((".html", ".htm", ".xhtml"), partial(_read_text, _html)),
    ".pdf": _read_pdf,
}


def type_of(name: str) -> str:
    """The suffix, or the file's name if it has none."""
    _, dot, last = name.rpartition("/")[2].rpartition(".")
    return dot + last.lower()


def read_content(path: Path) -> Content:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise TooLargeError(f"It is over the limit of {MAX_BYTES >> 20} MiB")
    return READERS[type_of(path.name)](data)
