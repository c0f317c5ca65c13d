"""Decodes documents as a browser does."""

from frostwork.encoding import autodetect_encoding
from w3lib.encoding import html_to_unicode


def decode_document(
    data: bytes, is_markup: bool, content_type: str = "", url: str | None = None
) -> tuple[str, str]:
    """Return the encoding and the text. Only in markup is `<meta charset>` a declaration."""
    if not is_markup:  # a BOM, or an earlier charset in `content_type`, takes precedence
        content_type += f"; charset={autodetect_encoding(data, url=url)}"
    return html_to_unicode(content_type, data, url=url)
