"""Decodes `application/vnd.amazon.eventstream`, the binary framing of Bedrock's streams."""

import base64
import re
import struct
from collections.abc import Iterator

_PRELUDE = struct.Struct(">III")  # frame size, header size, checksum
_CHECKSUM_SIZE = 4
_BASE64_CHUNK = re.compile(rb'"bytes"\s*:\s*"((?:[\w+/]{4})*+(?:[\w+/]{2}==|[\w+/]{3}=)?)"', re.A)


def is_framed(body: bytes) -> bool:
    """A frame is under 16 MiB, so its first byte is zero, which no JSON or SSE body has."""
    return body.startswith(b"\0")


def iter_payloads(body: bytes) -> Iterator[bytes]:
    """Yield the JSON text of each complete event in `body`."""
    # InvokeModel wraps each event in base64. A search finds them even if masking resized a frame.
    if chunks := _BASE64_CHUNK.findall(body):
        yield from (base64.urlsafe_b64decode(chunk) for chunk in chunks)
        return
    offset = 0
    while offset + _PRELUDE.size <= len(body):
        frame_size, header_size, _ = _PRELUDE.unpack_from(body, offset)
        if frame_size < _PRELUDE.size + _CHECKSUM_SIZE or offset + frame_size > len(body):
            return
        yield body[offset + _PRELUDE.size + header_size : offset + frame_size - _CHECKSUM_SIZE]
        offset += frame_size
