"""Canonical forms of a request's content, for comparing a retry with its original."""

import re
import zlib
from contextlib import suppress

_MAX_SCANNED_SIZE = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b\x08"
_GENERATED_VALUE = re.compile(
    rb"(?<![0-9A-Za-z])(?:"
    rb"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"  # UUID
    rb"|(?=\d*[a-f])[0-9a-f]{16,}|[0-7][0-9A-HJKMNP-TV-Z]{25}"  # hexadecimal token, ULID
    rb"|\d{4}-\d\d-\d\d(?:[T +]\d\d(?:(?::|%3A)\d\d){1,2}(?:\.\d+)?Z?)?|\d{8}T\d{6}Z?"  # ISO 8601
    rb"|\d\d:\d\d:\d\d(?:\.\d+)?"
    rb"|(?:1[7-9]|2\d)\d{8}(?:\d{3}){0,3}(?:\.\d+)?"  # Unix time, in seconds to nanoseconds
    rb")(?![0-9A-Za-z])"
)
# Narrower than the above, so that requests about other customers or dates stay different
_TIMESTAMP = re.compile(
    rb"(?<![0-9A-Za-z])(?:"
    rb"\d{4}-\d\d-\d\d[T +]\d\d(?:(?::|%3A)\d\d){2}(?:\.\d+)?Z?|\d{8}T\d{6}Z?"
    rb"|(?:1[7-9]|2\d)\d{8}(?:\d{3}){0,3}(?:\.\d+)?"
    rb")(?![0-9A-Za-z])"
)


def decompress_body(body: bytes) -> bytes:
    """A gzip header contains a modification time, which differs between equal bodies."""
    if not body.startswith(_GZIP_MAGIC):
        return body
    with suppress(zlib.error):
        decompressor = zlib.decompressobj(wbits=31)
        data = decompressor.decompress(body, _MAX_SCANNED_SIZE)
        if decompressor.eof and not decompressor.unused_data:
            return data
    return body[:4] + body[8:]


def remove_generated_values(content: bytes) -> bytes:
    """Replace timestamps and generated ids, unless `content` exceeds `_MAX_SCANNED_SIZE`."""
    return _GENERATED_VALUE.sub(b"*", content) if len(content) <= _MAX_SCANNED_SIZE else content


def remove_timestamps(content: bytes) -> bytes:
    return _TIMESTAMP.sub(b"*", content) if len(content) <= _MAX_SCANNED_SIZE else content
