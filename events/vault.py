"""The private store: the secrets behind the log's handles, kept apart for each mission."""

import sqlite3
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path

from .state_files import LOG, SECRETS, Loss, build_loss_error

DAMAGED_VAULT = Loss(SECRETS, "is damaged")
_MAX_RECENT_VERSION_COUNT = 1_024


class Vault:
    def __init__(self, folder: Path, may_create: bool = False) -> None:
        """Beside an existing log, a missing store is created only with `may_create`."""
        if not may_create and (folder / LOG).exists() and (loss := check_vault(folder)):
            raise build_loss_error(folder, [loss])
        self._db = sqlite3.connect(folder / SECRETS)
        self._db.execute("PRAGMA secure_delete = ON")
        self._db.execute(
            "CREATE TABLE IF NOT EXISTS secrets (mission TEXT, handle TEXT, value BLOB,"
            " PRIMARY KEY (mission, handle)) WITHOUT ROWID"
        )
        [(version,)] = self._db.execute("PRAGMA user_version")
        self.version: int = version
        """Counts the commits that added a mission's secret, so that an older copy is detected."""
        # The missions and handles of each of the latest versions, newest first.
        self._recent_additions = deque[list[tuple[str, str]]](maxlen=_MAX_RECENT_VERSION_COUNT)

    def close(self) -> None:
        self._db.close()

    def get_log_id(self) -> str | None:
        if not any(self._db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'log_id'")):
            return None
        return next((log_id for (log_id,) in self._db.execute("SELECT id FROM log_id")), None)

    def set_log_id(self, log_id: str) -> None:
        """It also adds the tables of format 4, so that merely opening the store changes nothing."""
        with self._db:
            self._db.execute("BEGIN")
            self._db.execute("CREATE TABLE IF NOT EXISTS log_id (id TEXT)")
            self._db.execute("CREATE TABLE IF NOT EXISTS lost_handles (handle TEXT PRIMARY KEY)")
            self._db.execute("DELETE FROM log_id")
            self._db.execute("INSERT INTO log_id VALUES (?)", (log_id,))

    def has_mission_secrets(self) -> bool:
        """A tool server that runs with no log stores its secrets under the mission ""."""
        return any(self._db.execute("SELECT 1 FROM secrets WHERE mission != '' LIMIT 1"))

    def keep(self, secrets: list[tuple[str, str, bytes]]) -> None:
        version = self.version
        with self._db:
            added = self._db.executemany("INSERT OR IGNORE INTO secrets VALUES (?, ?, ?)", secrets)
            if added.rowcount > 0 and any(mission for mission, _, _ in secrets):
                version += 1
                self._db.execute(f"PRAGMA user_version = {version:d}")
        if version > self.version:
            self._recent_additions.appendleft([(mission, handle) for mission, handle, _ in secrets])
        self.version = version

    def reveal_since(self, mission: str, version: int) -> tuple[int, list[bytes]]:
        """Return the current version, and at least the mission's secrets added after `version`."""
        if not 0 <= (count := self.version - version) <= len(self._recent_additions):
            return self.version, list(self.reveal(mission, []).values())
        additions = islice(self._recent_additions, count)
        handles = [handle for added in additions for owner, handle in added if owner == mission]
        return self.version, list(self.reveal(mission, handles).values()) if handles else []

    def reveal(self, mission: str, handles: list[str]) -> dict[str, bytes]:
        query = "SELECT handle, value FROM secrets WHERE mission = ?"
        if not handles:
            return dict(self._db.execute(query, (mission,)))
        query += " AND handle = ?"
        return dict(row for handle in handles for row in self._db.execute(query, (mission, handle)))

    def disclose(self, handle: str) -> bytes | None:
        found = self._db.execute("SELECT value FROM secrets WHERE handle = ? LIMIT 1", (handle,))
        return next((value for (value,) in found), None)

    def forget(self, missions: list[str]) -> None:
        with self._db:
            self._db.executemany("DELETE FROM secrets WHERE mission = ?", zip(missions))
        self._db.execute("VACUUM")

    def mark_lost(self, handles: Iterable[str]) -> None:
        with self._db:
            self._db.executemany("INSERT OR IGNORE INTO lost_handles VALUES (?)", zip(handles))

    def is_lost(self, handle: str) -> bool:
        return any(self._db.execute("SELECT 1 FROM lost_handles WHERE handle = ?", (handle,)))


def check_vault(directory: Path) -> Loss | None:
    if not (path := directory / SECRETS).exists():
        return Loss(SECRETS, "is missing")
    # Not read-only: SQLite may have to roll back the journal that a crash has left.
    with closing(sqlite3.connect(path)) as db:
        try:
            if not any(db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'secrets'")):
                return Loss(SECRETS, "is empty")
            [(page_count,)] = db.execute("PRAGMA page_count")
            [(page_size,)] = db.execute("PRAGMA page_size")
            is_complete = path.stat().st_size >= page_count * page_size
            if is_complete and db.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
                return None
        except sqlite3.OperationalError:  # such as a lock or a permission, which is no damage
            raise
        except sqlite3.DatabaseError:
            pass
    return DAMAGED_VAULT
