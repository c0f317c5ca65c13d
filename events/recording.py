"""One mission apart from the log: its rows and all the content that they lead to."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched

from .blobs import Blob, compress
from .model import Event
from .references import Contents
from .requests import Fetch
from .rows import Row, decode
from .writer import Submit, Writer


@dataclass
class Recording:
    rows: list[Row]
    blobs: dict[str, Blob]
    secrets: dict[str, bytes] = field(default_factory=dict[str, bytes])  # never in a bundle
    seal: str = ""

    @property
    def mission(self) -> str:
        return self.rows[0].mission

    @cached_property
    def contents(self) -> Contents:
        return Contents(self.blobs.get)

    def events(self) -> list[Event]:
        return list(map(decode, self.rows))


async def gather(writer: Writer, submit: Submit) -> Recording:
    rows, blobs, asked = await writer.rows(), dict[str, Blob](), set[str]()
    contents, own = Contents(blobs.get), set[str]()

    async def fetch(names: set[str]) -> None:
        while names := names - asked:
            asked.update(names)
            batches = batched(names, 2_000, strict=False)
            pages = [await submit(Fetch(list(batch))) for batch in batches]
            found: dict[str, Blob] = {name: blob for page in pages for name, blob in page.items()}
            blobs.update(found)
            names = {blob.base for blob in found.values() if blob.base}

    for names in contents.walk(row.payload for row in rows):
        await fetch(names)
        own |= names & blobs.keys()
    # A body may rest on one of another mission, which must not come along.
    standing = {n: b for n, b in blobs.items() if n in own and (not b.base or b.base in own)}
    loose = {name: compress(contents.read(name)) for name in own - standing.keys()}
    return Recording(rows, standing | loose)
