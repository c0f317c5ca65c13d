"""How values are written on a page."""

import json
import re
from datetime import datetime
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from .markdown import render_markdown

LONGEST = 30_000  # characters of one value
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|\{\s*\}|\[\s*\]|[][{},:]|[^][{},:"\s]+')
# The parser of HTML drops a newline that follows <pre>.
_PRE = Markup("<pre>\n{}</pre>")
_WITH_RAW_VIEW = Markup(
    '<div class="text"><details class="raw"><summary>Raw</summary><pre data-raw="{}"></pre>'
    "</details>{}</div>"
)
_DOWNLOAD = Markup('<a href="/ui/download/content/{}" download>Download the whole text</a>')


def clipped(text: str, limit: int = LONGEST) -> str:
    more = len(text) - limit
    return text if more <= 0 else f"{text[:limit]}\n\n… and {more:,} more characters"


def _is_json(text: str) -> bool:
    if len(text) > 10 * LONGEST or not text.lstrip().startswith(("{", "[")):
        return False
    try:
        json.loads(text, parse_int=str)
    except ValueError, RecursionError:
        return False
    return True


def _indent_json(text: str) -> str:
    """Change only the whitespace between tokens. Parsing would rewrite numbers and merge keys."""
    pieces, depth = list[str](), 0
    for token in _JSON_TOKEN.findall(text):
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        newline = "\n" + "  " * min(depth, 40)
        if token in ("}", "]"):
            pieces.append(newline)
        pieces += token, newline if token in ("{", "[", ",") else " " if token == ":" else ""
    return "".join(pieces)


def pretty(value: Any) -> str:
    """JSON is laid out, whether it comes as a value or as text."""
    if not isinstance(value, str):
        return clipped(json.dumps(value, indent=2, ensure_ascii=False))
    return clipped(_indent_json(value) if _is_json(value) else value)


def _add_raw_view(text: str, formatted: Markup) -> Markup:
    return _WITH_RAW_VIEW.format(visible(clipped(text), kept="\n\t"), formatted)


def code_block(value: Any) -> Markup:
    block = _PRE.format(pretty(value))
    return _add_raw_view(value, block) if isinstance(value, str) else block


def markdown(text: str, blob: str | None = None, limit: int = LONGEST) -> Markup:
    """Format the first `limit` characters of `text`, whose stored content is `blob`."""
    excerpt = clipped(text, limit)
    if _is_json(text):
        formatted = _PRE.format(excerpt)
    else:
        formatted = Markup(f'<div class="md">{render_markdown(excerpt)}</div>')
    link = _DOWNLOAD.format(quote(blob)) if blob and len(text) > limit else ""
    return _add_raw_view(text, formatted) + link


def took(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7_200 else f"{seconds / 3_600:.1f} h"


def money(usd: float | None) -> str:
    return "–" if not usd else f"${usd:.4f}" if usd < 1 else f"${usd:,.2f}"  # noqa: RUF001


def when(time: str) -> Markup:
    """The browser rewrites it in its own zone."""
    shown = f"{datetime.fromisoformat(time):%b %d, %H:%M:%S} UTC"
    return Markup('<time datetime="{}">{}</time>').format(time, shown)


def visible(text: str, kept: str = "\n") -> str:
    """Marks that are not printed could make arguments look like others."""
    escapes = {ord(c): ascii(c)[1:-1] for c in set(text) if not (c.isprintable() or c in kept)}
    return text.translate(escapes)


def exact(value: Any) -> str:
    return visible(json.dumps(value, indent=2, ensure_ascii=False))


def count(number: int) -> str:
    return f"{number:,}"


FILTERS = {
    one.__name__: one
    for one in (clipped, code_block, pretty, markdown, took, money, when, exact, count, visible)
}
