"""The title and the main text of what was downloaded."""

import re
from typing import Any

from mcp.server.mcpserver.exceptions import ToolError

from ..text_decoding import decode_document
from .download import Download, media_type

_HTML = ("text/html", "application/xhtml+xml")
_LOOKS_LIKE_HTML = re.compile(r"\s*<(!doctype html|html|head|body)", re.I)


def read(got: Download) -> tuple[str, str]:
    kind = media_type(got.content_type)
    is_markup = not kind or kind.endswith(("html", "xml"))
    _, text = decode_document(got.body, is_markup, got.content_type, got.url)
    if not kind and "\0" in text:
        raise ToolError(f"{got.url} is binary. Only HTML, text and JSON can be read.")
    if kind not in _HTML and (kind or not _LOOKS_LIKE_HTML.match(text)):
        return "", text

    import trafilatura  # slow to import, so not on the event loop

    # A fragment of HTML is a page too, but trafilatura takes only whole documents.
    tree: Any = trafilatura.load_html(text)
    if tree is None:
        tree = trafilatura.load_html(f"<html><body>{text}</body></html>")
    if tree is None:
        return "", ""
    title = " ".join((tree.findtext(".//title") or "").split())[:300]
    main = trafilatura.extract(
        tree, got.url, output_format="markdown", include_links=True, include_comments=False
    )
    return title, main or trafilatura.html2txt(text)
