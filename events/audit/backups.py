"""A state folder as one file, and back."""

import shutil
import tarfile
import zlib
from contextlib import closing
from pathlib import Path

from ..errors import InputError, LogError
from ..log import STORAGE_ERRORS, Log, lock_log
from ..private import sync_path
from ..state_check import check_state_directory, find_losses
from ..state_files import (
    ACCEPTING_LOSS,
    ACKNOWLEDGED,
    LOG,
    MASKING_KEY,
    RESTORED,
    SECRETS,
    SIGNING_KEY,
    WAL,
    complete_restore,
    set_aside,
)
from .cancelling import cancel_unfinished_missions

NEEDED = (LOG, SECRETS, MASKING_KEY, SIGNING_KEY)
# Without `acknowledged`, a backup unpacked by hand is refused, so its missions do not resume.
FILES = (*NEEDED, WAL)


def pack(snapshot: Path, file: Path, state_directory: Path) -> None:
    check_state_directory(snapshot, state_directory)
    with tarfile.open(file, "w:gz", compresslevel=1) as archive:
        for name in FILES:
            if (snapshot / name).exists():
                archive.add(snapshot / name, name)


def _unpack(file: Path, directory: Path) -> None:
    with tarfile.open(file, "r:gz") as archive:
        for member in archive:
            if member.name not in FILES or not member.isfile():
                raise InputError(f"{file} is no backup: it holds {member.name[:100]!r}.")
            archive.extract(member, directory, filter="data")
        archive.fileobj.read()  # pyright: ignore  # the checksum is at the end
    if lacking := [one for one in NEEDED if not (directory / one).exists()]:
        raise InputError(f"{file} is no backup: it lacks {lacking[0]}.")


def _check_backup(directory: Path) -> None:
    if losses := [loss for loss in find_losses(directory) if loss.file != ACKNOWLEDGED]:
        raise LogError(" ".join(map(str, losses)))


def restore(file: Path, folder: Path) -> list[str]:
    """Returns the unfinished missions. They may have gone on after the backup, so are cancelled."""
    complete_restore(folder)
    if (folder / LOG).exists():
        raise InputError(f"{folder} has a log already. Move it away, or set MISSIONLOG_HOME.")
    with lock_log(folder):
        if (folder / LOG).exists():
            raise InputError(f"Another process has just created a log in {folder}.")
        shutil.rmtree(draft := folder / "restoring", ignore_errors=True)  # that a crash has left
        try:
            draft.mkdir()
            _unpack(file, draft)
            with closing(Log(draft, _check_backup)) as log:
                cancelled = cancel_unfinished_missions(log)
            (draft / "log.lock").unlink(missing_ok=True)  # it must not replace the one held here
            for path in (*draft.iterdir(), draft):
                sync_path(path)
            for name in (WAL, f"{SECRETS}-journal"):  # they would be applied to the restored files
                set_aside(folder / name)
            (folder / ACCEPTING_LOSS).unlink(missing_ok=True)
            draft.rename(
                folder / RESTORED
            )  # the commit point: after a crash, a start does the rest
        except (tarfile.TarError, EOFError, LogError, zlib.error, *STORAGE_ERRORS) as error:
            raise InputError(f"{file} cannot be restored: {error}") from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        complete_restore(folder)
    return cancelled
