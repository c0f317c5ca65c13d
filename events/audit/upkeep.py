"""What the scribe does to the open log for an erasure and for a copy."""

import asyncio
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from ..errors import ConflictError
from ..log import Log
from ..model import MissionErased
from ..requests import Append, Erase
from ..rows import seal
from ..state_files import ACKNOWLEDGED, LOG
from ..store import CHECKPOINT, sql
from .backups import FILES
from .erasing import purge


def find_view_calls(log: Log, missions: list[str]) -> list[str]:
    """Return the missions that the views of `missions` started, and that their views started."""
    log.store.file_tail()
    found: list[str] = []
    while missions:
        rows = log.store.db.execute(sql("view_calls"), [missions]).fetchall()
        missions = [mission for (mission,) in rows if mission not in found]
        found += missions
    return found


def erase(log: Log, request: Erase) -> tuple[list[str], list[str]]:
    """If it has erased any, the log must be opened anew."""
    log.index()
    missions = request.missions
    for summary in map(log.summary, missions):
        if summary.live or summary.doubts or not summary.ended:
            raise ConflictError(
                f"Mission {summary.id} must have ended, with no write in doubt, to be erased."
            )
    if request.before is not None:
        found = log.store.db.execute(sql("expired"), [request.before, request.spared])
        missions = [mission for (mission,) in found.fetchall()]
    if not missions:
        return [], []
    for mission in missions:
        with suppress(ConflictError):  # a crash came before its content was gone
            log.stage(Append(mission, [seal(MissionErased())], {}, {}, None, True), True)
    log.commit()
    log.index()
    log.vault.forget(missions)
    return missions, purge(log.store, log.folder / LOG)


async def snapshot(log: Log, folder: Path) -> None:
    """Commits go on meanwhile. They must change only the write-ahead log.

    So there is no checkpoint, and no optimistic write of a large insert to the main file.
    """
    log.store.db.execute("SET checkpoint_threshold = '1TB'; SET enable_optimistic_write = false")
    try:
        # In another process: to close the file here would give up DuckDB's lock on it.
        copy = ["cp", "--", log.folder / LOG, folder]
        if (done := await asyncio.to_thread(subprocess.run, copy, capture_output=True)).returncode:
            raise OSError(done.stderr.decode(errors="replace").strip())
        log.index()
        for name in {*FILES, ACKNOWLEDGED} - {LOG}:
            with suppress(FileNotFoundError):
                shutil.copyfile(log.folder / name, folder / name)
    finally:
        log.store.db.execute(
            f"SET checkpoint_threshold = '{CHECKPOINT}'; RESET enable_optimistic_write"
        )
