"""Formatted text keeps the characters of its source."""

import html
import re

import pytest
from missionlog.dashboards.formats import code_block, markdown, pretty

LOSSY_JSON = '{"a":10.10,"a":1234567890123456789012,"b":[1E5,-0,{},"\\u00e9\\/ ,:{"]}'


def extract_text(markup):
    formatted = str(markup).partition("</details>")[2]
    return html.unescape(re.sub(r"<[^>]*>", "", formatted)).strip("\n")


@pytest.mark.parametrize(
    "text",
    [
        "pkg/__init__.py: 2*3*4",
        "2**3**4 and f(*args, **kwargs) and **a, **b",
        "rm *foo* src/**/a/**/b **/*.py",
        r"C:\_dir\*.txt \\host\share \[x\]",
        "&amp; &#35; <b>x</b> <http://a.test>",
        "- removed\n+ added\n* * * * * job",
        "1. one\n1. again\n7) seven",
        ">>> 1 + 1\n> quoted",
        "# comment #",
        "title\n---\n===",
        "    indented\n\tby a tab  \nend\\\nx",
        "handlers[0](event) ![x](y)",
        "[label]: http://a.test",
        "~~x~~ ~/a ~/b _x_",
        "| a |\n|---|\n| 1 | 2 |",
        LOSSY_JSON,
    ],
)
def test_markdown_keeps_characters(text):
    assert extract_text(markdown(text)) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is **100**.", "<strong>100</strong>."),
        ("**완료(1)**되었습니다", "<strong>완료(1)</strong>되"),
        ("**`a_b`**", "<strong><code>a_b</code></strong>"),
        ("```py\na  *b*\n```", "a  *b*\n</code></pre>"),
        ("Text\n| a | b |\n|---|---|\n| 1 | 2 |", "<td>2</td>"),
        ("[docs](https://a.test)", '<a href="https://a.test" target="_blank"'),
    ],
)
def test_markdown_formats_unambiguous_syntax(text, expected):
    assert expected in markdown(text)


def test_json_is_indented_without_changing_tokens():
    assert re.sub(r"\n *", "", pretty(LOSSY_JSON)).replace('": ', '":') == LOSSY_JSON
    assert pretty('{"a":[1,2]}') == '{\n  "a": [\n    1,\n    2\n  ]\n}'
    assert pretty("[1, 2] and more") == "[1, 2] and more"


@pytest.mark.parametrize("render", [markdown, code_block])
def test_raw_view_has_the_source_with_control_characters_escaped(render):
    raw = re.search(r'data-raw="([^"]*)"', render('**a**\t"b"\r\n\0'))[1]
    assert html.unescape(raw) == '**a**\t"b"\\r\n\\x00'


def test_clipped_text_links_to_its_blob():
    assert "/ui/download/content/abc" in markdown("x" * 20, "abc", 10)
