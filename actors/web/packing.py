"""Masks the parts of an HTTP message, and puts them in the form that events hold."""

import re
from collections.abc import Iterable

from ...events.masking import Masker
from ...events.secret_headers import is_secret_header, list_secret_parts
from ...events.values import Body
from ...events.writer import Writer
from .capture import Capture

type Fields = Iterable[tuple[bytes, bytes]]

_MAX_PRIVATE_BYTES = 1 << 20  # of a compressed body that goes to the private store

# The fields in which models stream their text, a few letters at a time.
_PIECE = re.compile(
    rb'"(?:content|text|delta|arguments|partial_json|thinking|reasoning\w*)"\s*:\s*'
    rb'"([^"\\]*+(?:\\.[^"\\]*+)*+)"'
)


def pack_headers(masker: Masker, fields: Fields) -> str:
    """As lines of `name: value`, in Latin-1, which keeps every byte."""
    lines: list[bytes] = []
    for name, value in fields:
        if value and is_secret_header(name):
            masker.keep(list_secret_parts(name.lower(), value))
            value = masker.handle(value)
        elif b"[secret:" in value:
            value = masker.mask(value, escape=True)
        lines.append(b"%s: %s" % (name, value.replace(b"\n", b" ")))
    return masker.mask(b"\n".join(lines)).decode("latin-1")


def unpack_headers(lines: str) -> list[tuple[str, str]]:
    return [
        (name, value)
        for name, _, value in (one.partition(": ") for one in lines.split("\n") if one)
    ]


async def reveal_headers(writer: Writer, lines: str) -> list[tuple[bytes, bytes]]:
    """Return the headers that `pack_headers` stored as `lines`, with their secrets restored."""
    fields = unpack_headers((await writer.reveal(lines.encode("latin-1"))).decode("latin-1"))
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in fields]


def is_event_stream(content_type: str) -> bool:
    return content_type.lower().startswith("text/event-stream")


def streamed_text(events: bytearray) -> bytes:
    return b"".join(_PIECE.findall(events))


def mask_body(masker: Masker, capture: Capture, streamed: bool = False) -> bytes:
    data = bytes(capture.data)
    pieces = [match.span(1) for match in _PIECE.finditer(data)] if streamed else []
    masked = masker.mask(data, pieces, escape=True)
    return masked[: capture.limit] if capture.cut else masked


def pack_body(writer: Writer, capture: Capture, streamed: bool = False, series: str = "") -> Body:
    masked = mask_body(writer.masker, capture, streamed)
    return writer.pack_body(masked, capture.size, capture.cut, series)


def pack_encoded_body(writer: Writer, capture: Capture, has_secrets: bool) -> Body | None:
    """Compressed bytes cannot be masked, so those that hold a secret are stored as one."""
    if not capture.encoded or capture.cut or (has_secrets and capture.size > _MAX_PRIVATE_BYTES):
        return None
    encoded = bytes(capture.encoded)
    return writer.pack_body(writer.masker.handle(encoded) if has_secrets else encoded, capture.size)
