"""Which stored content a mission's events lead to, and reading it with little memory."""

import re
from collections.abc import Callable, Iterable, Iterator
from compression.zstd import ZstdError
from hashlib import sha256

import orjson
from cachetools import LRUCache

from .blobs import Blob, decompress
from .errors import LogError
from .rows import Row

_LARGEST = 100 << 20
_DEEPEST = 1_000
_OWN = re.compile(r'"blob":"([^"]*)"')
# JSON content may name more: a list of files, an HTTP call's result, a fork's answers.
# Some of what this finds is only a user's text.
_ANY = re.compile(r'(json\\*", ?\\*")?blob\\*": ?\\*"([0-9a-f]{64})')


class Contents:
    def __init__(
        self, stored: Callable[[str], Blob | None], has: Callable[[str], object] | None = None
    ) -> None:
        self._stored, self._has = stored, has or stored
        self._whole: set[str] = set()
        self._read: LRUCache[str, bytes] = LRUCache(_LARGEST + 1_000, lambda data: len(data) + 200)

    def read(self, name: str, blob: Blob | None = None) -> bytes:
        """Raises `LogError` if it is missing, or is not what its hash says."""
        chain: list[tuple[str, Blob]] = []
        below: str | None = name
        while below and below not in self._read:
            if not (blob := blob or self._stored(below)) or len(chain) > _DEEPEST:
                raise LogError(f"its content {below[:12]} is missing")
            chain.append((below, blob))
            below, blob = blob.base, None
        content = self._read[below] if below else b""
        for step, blob in reversed(chain):
            try:
                content = decompress(blob, content, _LARGEST)
                sound = sha256(content).hexdigest() == step
            except ZstdError:
                sound = False
            if not sound:
                raise LogError(f"its content {step[:12]} has been changed")
            self._read[step] = content
        return content

    def needed_by(self, row: Row) -> list[str]:
        """The content without which the event is not whole."""
        names: list[str] = _OWN.findall(row.payload)
        if row.type == "MissionRegistered" and (files := orjson.loads(row.payload).get("files")):
            listed = orjson.loads(files.get("inline") or self.read(files["blob"]))
            names += [file["blob"] for file in listed]
        return names

    def check(self, row: Row) -> None:
        for name in set(self.needed_by(row)) - self._whole:
            self.read(name)
            self._whole.add(name)

    def walk(self, texts: Iterable[str]) -> Iterator[set[str]]:
        """The hashes in these payloads, then those in the JSON that they name, and so on.

        Each set is given before its content is read, so the caller can fetch that first.
        """
        opened: set[str] = set()
        while named := {pair for text in texts if "blob" in text for pair in _ANY.findall(text)}:
            yield {name for _, name in named}
            unread = {name for is_json, name in named if is_json and self._has(name)} - opened
            opened |= unread
            texts = (self.read(name).decode(errors="replace") for name in unread)

    def reach(self, texts: Iterable[str]) -> set[str]:
        """All that these payloads lead to and that is stored, less the bases beneath it."""
        return {name for names in self.walk(texts) for name in names if self._has(name)}
