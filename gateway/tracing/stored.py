"""Reads the values and bodies that spans tell of. They stay masked."""

from contextlib import suppress

from cachetools import LRUCache

from ...events import Json
from ...events.blobs import Blob
from ...events.errors import LogError
from ...events.references import Contents
from ...events.requests import Fetch
from ...events.writer import Submit

_CACHE = 16 << 20  # bytes
_LONGEST = 8_000  # characters of one text


def cut(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"


class Stored:
    """A request to a model rests on the one before, so the latest are kept."""

    def __init__(self, submit: Submit) -> None:
        self._submit = submit
        self._blobs: LRUCache[str, Blob] = LRUCache(_CACHE, lambda blob: len(blob.data) + 300)
        self._chain: dict[str, Blob] = {}
        self._contents = Contents(self._chain.get)

    async def read(self, value: Json | None) -> bytes:
        """Empty if it is erased or damaged, which must not hold up other missions' spans."""
        if not value or not (wanted := value.get("blob")):
            return value.get("inline", "").encode() if value else b""
        self._chain.clear()
        name: str | None = wanted
        while name and name not in self._chain:
            blob = self._blobs.get(name) or (await self._submit(Fetch([name]))).get(name)
            if not blob:
                return b""
            with suppress(ValueError):  # it is larger than the cache
                self._blobs[name] = blob
            self._chain[name], name = blob, blob.base
        with suppress(LogError):
            return self._contents.read(wanted)
        return b""

    async def text(self, value: Json | None) -> str:
        return cut((await self.read(value))[: 4 * _LONGEST + 4].decode(errors="replace"))
