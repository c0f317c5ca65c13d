"""Compresses content. A body that repeats an earlier one is stored as the difference from it."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from compression import zstd
from typing import NamedTuple

from cachetools import LRUCache

_DEEPEST = 256  # differences on top of each other, which bounds the work of reading one body
_CANDIDATES = 128


class Blob(NamedTuple):
    data: bytes
    base: str | None = None  # the hash of the content that `data` was compressed against


class Earlier(NamedTuple):
    hash: str
    content: bytes
    depth: int


def _prefix(base: bytes) -> tuple[zstd.ZstdDict, int] | None:
    return zstd.ZstdDict(base, is_raw=True).as_prefix if len(base) >= 8 else None  # zstd's least


def compress(content: bytes, base: Earlier | None = None, level: int = 1) -> Blob:
    if base is None:
        return Blob(zstd.compress(content, level))
    bits = max((len(base.content) + len(content)).bit_length(), 10)
    option = zstd.CompressionParameter
    # The table must still hold some of the base's start once its end has been read.
    tuning: dict[int, int] = {
        option.compression_level: 1,
        option.window_log: bits,
        option.hash_log: max(bits - 4, 12),
    }
    return Blob(zstd.compress(content, None, tuning, _prefix(base.content)), base.hash)


def decompress(blob: Blob, base: bytes, limit: int = -1) -> bytes:
    """Raises `ZstdError` if the blob is damaged, or holds more than `limit` bytes."""
    state = zstd.ZstdDecompressor(_prefix(base) if blob.base else None)
    content = state.decompress(blob.data, limit)
    if not state.eof:
        raise zstd.ZstdError("the frame does not end")
    return content


def expand(hashes: list[str], blobs: Mapping[str, Blob]) -> Iterator[bytes]:
    """The content of each hash. `blobs` holds their bases too."""
    done: dict[str | None, bytes] = {None: b""}
    for wanted in hashes:
        chain: list[Blob] = []
        name: str | None = wanted
        while name is not None and name not in done:
            chain.append(blobs[name])
            name = blobs[name].base
        content = done[name]
        for blob in reversed(chain):
            content = decompress(blob, content)
        done[wanted] = content
        yield content


def _shared(content: bytes, other: bytes, at_least: int) -> int:
    """The length of the common start, or 0 if that is under `at_least`."""
    view = memoryview(other)
    if len(other) < at_least or not content.startswith(view[:at_least]):
        return 0
    lengths = range(len(other) + 1)
    return bisect_left(lengths, True, at_least, key=lambda n: not content.startswith(view[:n])) - 1


class Series:
    """The latest committed bodies of each series, such as one mission's requests to one URL."""

    def __init__(self) -> None:
        self._bodies: LRUCache[tuple[str, str], list[Earlier]] = LRUCache(
            256 << 20, getsizeof=lambda bodies: sum(len(body.content) for body in bodies)
        )

    def closest(self, series: tuple[str, str], content: bytes) -> Earlier | None:
        """Several conversations may share a series, so it is not always the latest."""
        best, longest = None, -1
        for body in self._bodies.get(series, ()):
            if (length := _shared(content, body.content, longest + 1)) > longest:
                best, longest = body, length
        return best if best and best.depth < _DEEPEST else None

    def add(self, series: tuple[str, str], body: Earlier) -> None:
        bodies, room = [body], (128 << 20) - len(body.content)
        for old in self._bodies.get(series, [])[:_CANDIDATES]:
            continued = body.content.startswith(memoryview(old.content)[: -len(old.content) // 8])
            if not (continued and old.depth < body.depth) and (room := room - len(old.content)) > 0:
                bodies.append(old)
        self._bodies[series] = bodies
