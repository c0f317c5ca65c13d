"""Keeps the index in step with the folder, and answers from it."""

import asyncio
import math
import time
import unicodedata
from asyncio import to_thread
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from hashlib import sha256
from itertools import batched, islice
from pathlib import Path

from filelock import FileLock, Timeout

from ....events.errors import CallError
from ...programs import user_home
from ..host import Host
from ..kinds import DocSearchSettings
from . import chunks
from .answers import Found, Stats
from .embeddings import Api, Local
from .folder import Folder, Listing
from .formats import type_of
from .snapshot import Snapshot, Vectors
from .store import FORMAT, Store

type Progress = Callable[[str, int, int], Awaitable[None]]  # the stage, how much is done, of what

_STRETCH = 1  # seconds of reading that a kill can lose
_NAMED = 100  # unreadable files; more would fill a model's context
_NAMED_IN_NOTE = 3


class Index:
    def __init__(self, own: DocSearchSettings, host: Host) -> None:
        self._own, self._home = own, host.settings.home
        path = user_home().joinpath(*own.path.parts[1:]) if own.path.parts[:1] == ("~",) else None
        self._folder = Folder(path or host.settings.folder / own.path, self._home.path)
        name = sha256(repr((FORMAT, self._folder.root, own.base_url, own.model)).encode())
        self.store = Store(self._home.path / "docsearch" / f"{name.hexdigest()[:16]}.duckdb")
        self.model = Api(own, host) if own.base_url else Local(own, host)
        self._turn = asyncio.Lock()
        self._listing, self._current = Listing(), False
        self._snapshot: Snapshot | None = None

    def _read_some(self, waiting: deque[str], listing: Listing) -> None:
        documents: list[chunks.Document] = []
        until = time.monotonic() + _STRETCH
        while waiting and time.monotonic() < until:
            name = waiting.popleft()
            documents.append(chunks.read(name, listing.stamps[name], Path(listing.paths[name])))
        self.store.put(documents)

    async def _read(self, listing: Listing, progress: Progress) -> None:
        await to_thread(self._home.create)
        stored = await to_thread(self.store.stamps)
        if gone := stored.keys() - listing.stamps.keys():
            await to_thread(self.store.put, [], gone)
        waiting = deque(name for name, now in listing.stamps.items() if stored.get(name) != now)
        total = len(waiting)
        while waiting:
            await progress("Reading files", total - len(waiting), total)
            await to_thread(self._read_some, waiting, listing)
        if total:
            await progress("Reading files", total, total)
        if total or gone:
            await to_thread(self.store.prune)  # last, so that a renamed file finds its vectors

    async def _catch_up(self, progress: Progress, look: bool) -> None:
        """Stores every file's text, but no vectors."""
        async with self._turn:
            if self._current and not look and self._folder.untouched():
                return
            self._current = False
            self._listing = await to_thread(self._folder.listed)
            if not self._snapshot or self._snapshot.stamps != self._listing.stamps:
                self._snapshot = None
                await self._read(self._listing, progress)
            self._current = True

    async def _loaded(self) -> Snapshot:
        async with self._turn:
            if not self._snapshot:
                self._snapshot = await to_thread(self.store.load)
                # Another process may have stored the folder as it saw it earlier.
                self._current &= self._snapshot.stamps == self._listing.stamps
            return self._snapshot

    def _may_lack_vectors(self) -> bool:
        whole = self._snapshot and not self._snapshot.unembedded
        return self._own.ranking != "keywords" and not whole

    async def _embed(self, progress: Progress, until: float) -> None:
        """One caller embeds at a time, of all processes, and the others find it done."""
        lock = FileLock(self.store.path.with_suffix(".embedding"), blocking=False)
        while not lock.is_locked:
            try:
                lock.acquire()
            except Timeout:
                if time.monotonic() > until:
                    return
                await asyncio.sleep(0.1)
        try:
            waiting, done = await to_thread(self.store.unembedded), 0
            for batch in batched(waiting, self.model.batch, strict=False):
                await progress("Embedding chunks", done, len(waiting))
                vectors = await self.model.embed([text for _, text in batch])
                await to_thread(self.store.put_vectors, [key for key, _ in batch], vectors)
                done += len(batch)
                if time.monotonic() > until:
                    break
            await progress("Embedding chunks", done, len(waiting))
        finally:
            lock.release()

    async def _meaning(self, query: str, snapshot: Snapshot) -> Vectors | None:
        if self._own.ranking == "keywords" or not len(snapshot.vectors):
            return None
        [vector] = await self.model.embed([query])
        if len(vector) != snapshot.vectors.shape[1]:
            raise self.store.other_model()
        return vector

    async def search(self, query: str, limit: int, progress: Progress) -> Found:
        until = time.monotonic() + self._own.timeout / 2
        query, meaning, note = unicodedata.normalize("NFC", query), None, None
        await self._catch_up(progress, look=False)
        snapshot = None
        try:
            async with asyncio.timeout(until + self._own.timeout / 4 - time.monotonic()):
                if self._may_lack_vectors():
                    await self._embed(progress, until)
                    self._snapshot = None
                meaning = await self._meaning(query, snapshot := await self._loaded())
        except CallError as error:
            note = f"Only keywords were used. {error}"
        except TimeoutError:
            note = "Only keywords were used. The model was not ready in time."
        snapshot = snapshot or await self._loaded()
        if self._own.ranking != "keywords" and snapshot.unembedded and not note:
            note = f"{snapshot.unembedded:,} of {len(snapshot.chunks):,} chunks were matched"
            note += " by keywords only. The next search goes on embedding them."
        words = query if note or self._own.ranking != "embeddings" else None
        note = " ".join(filter(None, [note, self._describe_unread_files(snapshot)])) or None
        return Found(hits=await to_thread(snapshot.best, words, meaning, limit), note=note)

    def _describe_unread_files(self, snapshot: Snapshot) -> str:
        unreadable = self._listing.unreadable | snapshot.problems
        return " ".join(
            f"{label}: {', '.join(islice(files, _NAMED_IN_NOTE))}"
            f"{' and others' * (len(files) > _NAMED_IN_NOTE)} (see document_stats)."
            for label, files in (
                ("Read only in part", snapshot.partly_read),
                ("Not read", unreadable),
            )
            if files
        )

    async def build(self, progress: Progress) -> Stats:
        await self._catch_up(progress, look=True)
        if self._may_lack_vectors():
            await self._embed(progress, math.inf)
        return await self.stats(progress)

    async def stats(self, progress: Progress) -> Stats:
        await self._catch_up(progress, look=True)
        if self._may_lack_vectors():
            self._snapshot = None  # another process may have added some
        return await to_thread(self._counted, await self._loaded())

    def _counted(self, snapshot: Snapshot) -> Stats:
        types = Counter(map(type_of, snapshot.stamps.keys() - snapshot.problems.keys()))
        unreadable = sorted((self._listing.unreadable | snapshot.problems).items())
        return Stats(
            files=types.total(),
            files_by_type=dict(sorted(types.items())),
            chunks=len(snapshot.chunks),
            embedded=len(snapshot.vectors),
            ranking=self._own.ranking,
            model=None if self._own.ranking == "keywords" else self._own.model,
            unreadable_files=len(unreadable),
            unreadable=dict(unreadable[:_NAMED]),
            partly_read_files=len(snapshot.partly_read),
            partly_read=dict(islice(snapshot.partly_read.items(), _NAMED)),
            encodings=dict(islice(snapshot.encodings.items(), _NAMED)),
            ignored_by_type=dict(self._listing.ignored.most_common(_NAMED)),
        )

    async def aclose(self) -> None:
        self._folder.close()
        self.model.close()
