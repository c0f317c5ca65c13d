"""Renders the subset of Markdown that is not mistaken for code, paths or arithmetic.

Lists, quotes, rules, escapes, entities, `_` and a single `*` stay literal, since rendering them
would change `__init__.py`, `2*3*4`, a diff or a Windows path.
"""

import re
from itertools import pairwise
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, table
from markdown_it.rules_block.table import escapedSplit
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline

_STRONG = re.compile(r"(?<![^\s(\"'])\*\*(?![\s/.])[^*\n]{1,500}(?<![\s/])\*\*(?![A-Za-z0-9*/])")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Any other target is probably code, as in `handlers[0](event)`."""
        return url.lower().startswith(("http://", "https://", "mailto:"))


def _parse_strong(state: StateInline, silent: bool) -> bool:
    if silent or not (match := _STRONG.match(state.src, state.pos, state.posMax)):
        return False
    limit = state.posMax
    state.pos, state.posMax = match.start() + 2, match.end() - 2
    state.push("strong_open", "strong", 1)
    state.md.inline.tokenize(state)
    state.push("strong_close", "strong", -1)
    state.pos, state.posMax = match.end(), limit
    return True


def _parse_table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Reject a table with a row longer than its header, whose extra cells would be dropped."""

    def count_cells(index: int) -> int:
        row = state.src[state.bMarks[index] : state.eMarks[index]].strip()
        return len(escapedSplit(row.removeprefix("|").removesuffix("|")))

    if not table(state, start, end, True):
        return False
    column_count = count_cells(start)
    for index in range(start + 2, end):
        if state.isEmpty(index):
            break
        if count_cells(index) > column_count:
            return False
    return table(state, start, end, silent)


def _restore_source_lines(state: StateCore) -> None:
    """Keep the indentation of paragraphs, and the `#` of what may be a comment."""
    lines = state.src.split("\n")
    for opening, inline in pairwise(state.tokens):
        if opening.type in ("paragraph_open", "heading_open") and opening.map:
            inline.content = "\n".join(lines[slice(*opening.map)])


def _render_link(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> str:
    tokens[index].attrs |= {"target": "_blank", "rel": "noopener noreferrer"}
    return renderer.renderToken(tokens, index, options, env)


# Images stay off: loading one would send its host whatever a model put in the URL.
_parser = _Parser("zero").enable(["fence", "heading", "table", "backticks", "link"])
_parser.block.ruler.at("table", _parse_table, {"alt": ["paragraph"]})
_parser.inline.ruler.push("strong", _parse_strong)
_parser.core.ruler.after("block", "source_lines", _restore_source_lines)
_parser.add_render_rule("link_open", _render_link)


def render_markdown(text: str) -> str:
    return _parser.render(text)
