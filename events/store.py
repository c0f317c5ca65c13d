"""The DuckDB file: every statement that reads or writes it."""

from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import msgspec

from .blobs import Blob
from .errors import LogError
from .private import sync_path
from .requests import Assignments, Find, ListSessions, Session, Sessions, Summary, Totals, Trend
from .rows import FORMAT, Row

CHECKPOINT = "48MB"
_CONFIG: dict[str, Any] = {
    "threads": 1,  # handing a small commit to a pool costs more than making it
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "1GB",
    "checkpoint_threshold": CHECKPOINT,
}
_SOUGHT = "(contains(lower(title), {0}) OR starts_with(id, {0}))"
_TAIL = 4 << 20  # bytes


def sql(name: str) -> str:
    return files(__package__).joinpath("sql", f"{name}.sql").read_text("utf-8")


def _marks(values: list[Any]) -> str:
    return ", ".join("?" * len(values))


class StateFiles(NamedTuple):
    """The row of the table `state_files`."""

    log_id: str
    masking_key_fingerprint: str | None
    signing_key_fingerprint: str | None
    secrets_version: int


def connect(path: Path, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(path, read_only=read_only, config=_CONFIG)


def read_format(db: duckdb.DuckDBPyConnection, path: Path) -> int:
    """0 if the database has no schema yet. Raises `LogError` for a format above `FORMAT`."""
    if not db.execute("FROM duckdb_tables() WHERE table_name = 'meta'").fetchall():
        return 0
    [(found,)] = db.execute("SELECT format FROM meta").fetchall()
    if found > FORMAT:
        db.close()
        raise LogError(f"{path} has format {found}, from a newer Missionlog. Upgrade this one.")
    return found


def read_state_files(db: duckdb.DuckDBPyConnection) -> StateFiles:
    return StateFiles._make(*db.execute("FROM state_files").fetchall())


def _create_database(path: Path) -> None:
    """Atomically: a file with an incomplete header could not be told from a truncated log."""
    (draft := path.with_name("created.duckdb")).unlink(missing_ok=True)
    connect(draft).close()
    draft.replace(path)
    sync_path(path.parent)


class Store:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            _create_database(path)
        self.db = connect(path)
        if not (found := read_format(self.db, path)):
            self.db.execute(f"BEGIN; {sql('schema')} COMMIT")
            found = 1
        [(self.indexed,)] = self._all("SELECT indexed FROM meta")
        for version in range(found + 1, FORMAT + 1):
            self.db.execute(f"BEGIN; {sql(f'format{version}')} COMMIT")
        self._tail = self.db.appender("tail")
        [(self._unfiled,)] = self._all("SELECT coalesce(sum(length(rows)), 0) FROM tail")
        self._unfiled_from = 0  # a position
        self._content = self.db.appender("content")
        self._heads = self.db.appender("heads", action="upsert")

    def close(self) -> None:
        self.db.close()

    def _all(self, query: str, parameters: object = None) -> list[Any]:
        return self.db.execute(query, parameters).fetchall()

    def write(self, rows: list[Row], blobs: dict[str, Blob], seals: bytes) -> None:
        """One transaction, on disk when this returns. `blobs` is left with those that were new."""
        if begun := bool(blobs):
            self.db.begin()
            hashes = list(blobs)
            for (known,) in self._all(
                f"SELECT hash FROM content WHERE hash IN ({_marks(hashes)})", hashes
            ):
                del blobs[known]
            self._content.append_rows((new, *blob) for new, blob in blobs.items())
            self._content.flush()
        line = msgspec.json.encode(rows) + (seals and b"\n" + seals)
        self._tail.append_row(line.decode())
        self._tail.flush()
        if begun:
            self.db.commit()
        if not self._unfiled:
            self._unfiled_from = rows[0].position
        self._unfiled += len(line)

    def keep_seals(self, seals: bytes) -> None:
        self.db.execute("INSERT INTO seals SELECT unnest(?::VARCHAR[])", [seals.decode().split()])

    def write_state_files(self, files: StateFiles) -> None:
        assignments = ", ".join(f"{column} = ?" for column in files._fields)
        self.db.execute(f"UPDATE state_files SET {assignments}", files)

    def file_tail(self, only_if_due: bool = False) -> None:
        """Move the newest rows into the table `log`, where queries see them."""
        if self._unfiled > (_TAIL if only_if_due else 0):
            self.db.execute(sql("file_tail"))
            self._unfiled = 0

    def _rows(self, query: str, parameters: object) -> list[Row]:
        hexed = ", ".join(f"lower(hex({name})) AS {name}" for name in ("hash", "digest", "salt"))
        found = self._all(f"SELECT * REPLACE ({hexed}) FROM ({query})", parameters)
        return [Row(*row) for row in sorted(found)]

    def index(self, summaries: Iterable[Summary], position: int, secrets_version: int) -> None:
        self.file_tail()
        self.db.begin()
        self._heads.append_rows(summaries)
        self._heads.flush()
        self.db.execute("UPDATE meta SET indexed = ?", [position])
        self.db.execute("UPDATE state_files SET secrets_version = ?", [secrets_version])
        self.db.commit()
        self.indexed = position

    def unsettled(self) -> list[Row]:
        self.file_tail()
        return self._rows(sql("unsettled"), {"indexed": self.indexed})

    def summary(self, mission: str) -> Summary | None:
        found = self._all("FROM heads WHERE id = ?", [mission])
        return Summary._make(found[0]) if found else None

    def rows(self, mission: Summary, after: int, limit: int) -> list[Row]:
        if mission.last >= self._unfiled_from:
            self.file_tail()
        # The range of positions lets DuckDB skip the rest of the log.
        return self._rows(
            "FROM log WHERE position BETWEEN ? AND ? AND mission = ? AND seq BETWEEN ? AND ?",
            [mission.first, mission.last, mission.id, after + 1, after + limit],
        )

    def between(self, first: int, last: int) -> list[Row]:
        if last >= self._unfiled_from:
            self.file_tail()
        return self._rows("FROM log WHERE position BETWEEN ? AND ?", [first, last])

    def blobs(self, hashes: list[str]) -> dict[str, Blob]:
        found = self._all(f"FROM content WHERE hash IN ({_marks(hashes)})", hashes)
        return {name: Blob(data, base) for name, data, base in found}

    def find(self, query: Find) -> tuple[int, list[tuple[Summary, Row]]]:
        filters = [
            ("status = {}", query.status),
            ("starts_with(id, {})", query.prefix),
            ("session = {}", query.session),
            *((_SOUGHT, word) for word in query.search.lower().split()),
        ]
        given = [(clause, value) for clause, value in filters if value]
        clauses = (clause.format(f"${n}") for n, (clause, _) in enumerate(given, 1))
        stuck = "(doubts > 0 OR status = 'waiting')" if query.needs_a_person else "true"
        where, values = " AND ".join([*clauses, stuck]), [value for _, value in given]
        [(total,)] = self._all(f"SELECT count(*) FROM heads WHERE {where}", values)
        page = f"LIMIT {query.limit:d} OFFSET {query.offset:d}"
        lines = self._all(f"FROM heads WHERE {where} ORDER BY first DESC {page}", values)
        found = list(map(Summary._make, lines))
        firsts = self._at([summary.first for summary in found])
        return total, list(zip(found, firsts, strict=True))

    def _at(self, positions: list[int]) -> list[Row]:
        query = f"FROM log WHERE position IN ({_marks(positions)})"
        rows = {row.position: row for row in self._rows(query, positions)} if positions else {}
        return [rows[position] for position in positions]

    def assignments(self, query: Assignments) -> tuple[int, list[Row]]:
        self.file_tail()
        found = self._all(sql("assignments"), [query.agent])
        page = found[query.offset : query.offset + query.limit]
        return len(found), self._at([position for (position,) in page])

    def sessions(self, query: ListSessions) -> Sessions:
        found = self._all(sql("sessions"), [query.limit, query.offset])
        firsts = self._at([first for _, _, first, *_ in found])
        page = [
            Session(one[0], one[1], row, one[3]) for one, row in zip(found, firsts, strict=True)
        ]
        total, messages = found[0][4:] if found else (0, 0)
        return Sessions(total, messages, page)

    def standing(self) -> tuple[dict[Any, int], int]:
        """Missions by status, and the writes in doubt."""
        found = self._all("SELECT status, count(*), sum(doubts) FROM heads GROUP BY status")
        return {status: count for status, count, _ in found}, sum(row[2] for row in found)

    def trend(self, query: Trend) -> list[Any]:
        """Reads the log on a cursor of its own, so that another thread may call it."""
        with self.db.cursor() as cursor:
            parameters = {"since": query.since, "period": query.period}
            return cursor.execute(sql("trend"), parameters).fetchall()

    def totals(self) -> Totals:
        """Reads the whole log, on a cursor of its own, so that another thread may call it."""
        with self.db.cursor() as cursor:
            return Totals(
                cursor.execute(sql("mission_totals")).fetchall(),
                cursor.execute(sql("agent_totals")).fetchall(),
            )
