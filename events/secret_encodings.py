"""The encodings under which a secret keeps its handle. Their names are stored in the log."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from urllib.parse import quote_from_bytes, unquote_to_bytes

type Encoder = Callable[[bytes], bytes]

RAW = "raw"

_UNRESERVED = re.compile(rb"[\w.~-]*")  # no encoding changes these bytes
_PERCENT_ESCAPE = re.compile(rb"%[0-9A-F]{2}")
_URL_START = re.compile(rb"(?:://[^\s\"'/]*:|[?&][\w.\[\]-]+=)\Z")
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*[{\["]')
_MAX_URL_START_BYTES = 128


def escape_json(secret: bytes, ensure_ascii: bool = False) -> bytes:
    return json.dumps(secret.decode(), ensure_ascii=ensure_ascii)[1:-1].encode()


def _quote(secret: bytes, safe: str = "") -> bytes:
    return quote_from_bytes(secret, safe).encode()


ENCODERS: dict[str, Encoder] = {
    RAW: bytes,
    "json": escape_json,
    "json-ascii": lambda secret: escape_json(secret, True),
    "json-slash": lambda secret: escape_json(secret).replace(b"/", b"\\/"),  # as PHP writes it
    "json-ascii-slash": lambda secret: escape_json(secret, True).replace(b"/", b"\\/"),
    "json-twice": lambda secret: escape_json(escape_json(secret)),
    "url": _quote,
    "url-form": lambda secret: _quote(secret).replace(b"%20", b"+"),
    "url-path": lambda secret: _quote(secret, "/"),
    "url-component": lambda secret: _quote(secret, "!*'()"),  # JavaScript's encodeURIComponent
    "url-lower": lambda secret: _PERCENT_ESCAPE.sub(lambda one: one[0].lower(), _quote(secret)),
}


def _escape_python(secret: bytes, represent: Callable[[bytes], str], quote: bytes) -> bytes:
    """Return `secret` as it appears in a Python literal, with `quote` for each single quote."""
    return quote.join(represent(part)[1:-1].encode() for part in secret.split(b"'"))


def _add_python_encoders(name: str, represent: Callable[[bytes], str]) -> None:
    # Whether `repr` escapes a single quote depends on the rest of the string.
    for suffix, quote in ("", b"\\'"), ("-double", b"'"):
        encode = ENCODERS[name + suffix] = partial(_escape_python, represent=represent, quote=quote)
        for outer in "json", "json-ascii":
            ENCODERS[f"{name}{suffix}-{outer}"] = partial(_encode_twice, encode, ENCODERS[outer])


def _encode_twice(inner: Encoder, outer: Encoder, secret: bytes) -> bytes:
    return outer(inner(secret))


_add_python_encoders("repr", lambda part: repr(part.decode()))
_add_python_encoders("ascii", lambda part: ascii(part.decode()))
_add_python_encoders("bytes", lambda part: repr(part)[1:])


def list_encoded_forms(secret: bytes) -> dict[bytes, str]:
    """Return each distinct form of `secret`, with the first encoding that produces it."""
    forms = {secret: RAW}
    if not _UNRESERVED.fullmatch(secret):
        for encoding, encode in ENCODERS.items():
            with suppress(UnicodeDecodeError):  # JSON cannot hold a binary secret
                forms.setdefault(encode(secret), encoding)
    return forms


def is_json_document(data: bytes) -> bool:
    """Return whether `data` is JSON or JSON Lines that holds strings."""
    if _JSON_START.match(data):
        for documents in [data], filter(bytes.strip, data.splitlines()):
            with suppress(ValueError, RecursionError):
                for document in documents:
                    json.loads(document)
                return True
    return False


def _list_decodings(text: bytes, prefix: bytes) -> Iterator[bytes]:
    if b"\\" in text and (prefix.endswith(b'"') or text.startswith(b"-----BEGIN")):
        with suppress(ValueError):
            once = json.loads(b'"%s"' % text).encode()
            if prefix.endswith(b'\\"') or (text.startswith(b"-----BEGIN") and b"\n" not in once):
                with suppress(ValueError):
                    yield json.loads(b'"%s"' % once).encode()
            yield once
    if b"%" in text and _URL_START.search(prefix):
        yield unquote_to_bytes(text.replace(b"+", b" "))
        yield unquote_to_bytes(text)


def decode_secret(data: bytes, start: int, end: int) -> tuple[bytes, str]:
    """Return the secret that `data[start:end]` encodes, and an encoding that restores the span.

    Only the context tells an escape from a password that contains `%40` or a backslash.
    """
    text = data[start:end]
    for secret in _list_decodings(text, data[max(start - _MAX_URL_START_BYTES, 0) : start]):
        if encoding := list_encoded_forms(secret).get(text):
            return secret, encoding
    return text, RAW
