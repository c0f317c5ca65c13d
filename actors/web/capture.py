"""Collects a body as it passes, decompressed so that it can be masked, and within a limit."""

import zlib
from collections.abc import Callable
from compression import zstd
from typing import Any, Self, cast

import brotli

LIMIT = 32 << 20
_MARGIN = 64 << 10  # kept beyond the limit until masking, since a secret may lie across it

type _Decoder = Callable[[bytes, int], bytes]  # the second argument bounds the output


def _in_parts(begin: Callable[[bytes], Any]) -> _Decoder:
    """A body may be several gzip members or zstd frames, and each needs a new state."""
    state: Any = None

    def decode(data: bytes, room: int) -> bytes:
        nonlocal state
        output = bytearray()
        while data and len(output) < room:
            if state is None or state.eof:
                state = begin(data)
            output += state.decompress(data, room - len(output))
            data = state.unused_data
        return bytes(output)

    return decode


def _inflater() -> _Decoder:
    def begin(data: bytes) -> Any:
        framed = data[0] == 0x1F or data[0] & 0x0F == 8
        return zlib.decompressobj(47 if framed else -15)

    return _in_parts(begin)


def _brotli() -> _Decoder:
    state = cast(Any, brotli).Decompressor()
    return lambda data, room: state.process(data, output_buffer_limit=room)


_DECODERS: dict[str, Callable[[], _Decoder]] = {
    "gzip": _inflater,
    "x-gzip": _inflater,
    "deflate": _inflater,
    "br": _brotli,
    "zstd": lambda: _in_parts(lambda _: zstd.ZstdDecompressor()),
}


def list_codings(content_encoding: str) -> list[str]:
    """Return the codings that `Capture` decodes, in the order in which they were applied."""
    names = (name.strip() for name in content_encoding.lower().split(","))
    return [name for name in names if name in _DECODERS]


class Capture:
    def __init__(self, content_encoding: str = "", limit: int | None = None) -> None:
        self._decoders = [_DECODERS[name]() for name in reversed(list_codings(content_encoding))]
        self.encoded: bytearray | None = None  # the compressed bytes, after `keep_encoded`
        self.limit = limit or LIMIT
        self._room = self.limit + _MARGIN
        self.data = bytearray()
        self.size = 0  # as sent
        self._broken = False

    @classmethod
    def of(cls, body: bytes, content_encoding: str = "") -> Self:
        capture = cls(content_encoding)
        capture.feed(body)
        return capture

    def keep_encoded(self) -> None:
        self.encoded = bytearray() if self._decoders else None

    def take(self, length: int) -> bytes:
        """Remove the start of the data, which then no longer counts toward the limit."""
        taken = bytes(self.data[:length])
        del self.data[:length]
        self._room += length * bool(self._room)
        return taken

    @property
    def cut(self) -> bool:
        return self._broken or self._room < _MARGIN

    def feed(self, chunk: bytes) -> bytes:
        """Returns what this chunk adds to `data`."""
        first, self.size = not self.size, self.size + len(chunk)
        if not self._room or self._broken:
            return b""
        if self.size > self.limit:
            self.encoded = None
        elif self.encoded is not None:
            self.encoded += chunk
        try:
            plain = chunk
            for decode in self._decoders:
                plain = decode(plain, self._room)
        except zlib.error, zstd.ZstdError, cast(Any, brotli).error:
            # From its first bytes on it is not what its header says, or else it is damaged.
            mislabelled = first and not chunk.startswith((b"\x1f\x8b", b"\x28\xb5"))
            self._decoders, self._broken, plain = [], not mislabelled, chunk * mislabelled
        plain = plain[: self._room]
        self._room -= len(plain)
        self.data += plain
        return plain
