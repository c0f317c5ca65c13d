"""Checks a copy of the log, with memory that does not grow with it."""

from collections.abc import Iterator
from itertools import chain, groupby, starmap
from operator import attrgetter
from pathlib import Path
from typing import Any

from ..blobs import Blob
from ..errors import InputError, LogError
from ..references import Contents
from ..rows import Row
from ..store import Store, sql
from . import seals
from .chains import Flaw, flaw_in


def _stream(store: Store, query: str, parameters: object = None) -> Iterator[Any]:
    with store.db.cursor() as cursor:
        cursor.execute(query, parameters)
        while page := cursor.fetchmany(64 if "content" in query else 2_048):
            yield from page


class Verification:
    def __init__(self, store: Store, mission: str | None) -> None:
        """With a mission, of that one alone."""
        self._store, self._mission, self._db = store, mission, store.db
        self._contents = Contents(lambda name: store.blobs([name]).get(name))
        store.file_tail()
        self._db.execute(sql("verifying"))
        query = (
            "SELECT count(DISTINCT mission), count(*) FROM log WHERE mission = coalesce(?, mission)"
        )
        [(self.missions, self.events)] = self._db.execute(query, [mission]).fetchall()

    def _chains(self) -> Iterator[Flaw]:
        needs = self._db.appender("needs")

        def note(row: Row) -> None:
            for name in self._contents.needed_by(row):
                needs.append_row(row.mission, row.seq, name)

        hexed = ", ".join(f"lower(hex({name})) AS {name}" for name in ("hash", "digest", "salt"))
        query = f"SELECT * REPLACE ({hexed}) FROM log WHERE mission = coalesce(?, mission)"
        found = _stream(self._store, f"{query} ORDER BY mission, position", [self._mission])
        for _, rows in groupby(starmap(Row, found), attrgetter("mission")):
            if flaw := flaw_in(rows, note):
                yield flaw
        needs.flush()

    def _content(self) -> Iterator[Flaw]:
        for mission, seq, name, data, base in _stream(self._store, sql("needed_content")):
            try:
                self._contents.read(name, None if data is None else Blob(data, base))
            except LogError as error:
                yield Flaw(mission, seq, str(error))

    def _seals(self, key: str, kept: Path | None, pinned: str | None) -> Iterator[Flaw]:
        sealed = self._db.appender("sealed")

        def note(seal: str | bytes, signer: str | None) -> bool:
            heads = seals.heads_in(seal, signer)
            sealed.append_rows(head for head in heads or () if self._mission in (None, head[0]))
            return heads is not None

        query = "FROM seals WHERE contains(seal, ?)"
        for (seal,) in _stream(self._store, query, [self._mission or ""]):
            note(seal, pinned or key)  # where it does not hold, an ending is left unsigned
        if kept:
            with kept.open("rb") as file:
                held = {note(line, pinned) for line in filter(bytes.strip, file)}
            if held != {True}:
                raise InputError("That seal is damaged, or another key signed it.")
        sealed.flush()
        yield from map(Flaw._make, self._db.execute(sql("unsealed"), [self._mission]).fetchall())

    def first_flaw(self, key: str, kept: Path | None, pinned: str | None) -> Flaw | None:
        return next(chain(self._chains(), self._content(), self._seals(key, kept, pinned)), None)
