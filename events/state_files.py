"""The files of a state directory that belong together, and the error for one that is lost."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from .errors import LogError
from .private import sync_path

LOG = "log.duckdb"
WAL = "log.duckdb.wal"
SECRETS = "secrets.sqlite"
MASKING_KEY = "masking.key"
SIGNING_KEY = "signing.key"
ACKNOWLEDGED = "acknowledged"
ACCEPTING_LOSS = "accepting-loss"  # exists while `accept-loss` runs
RESTORED = "restored"  # a directory with the files of a restore that are still to be moved


class Loss(NamedTuple):
    file: str
    problem: str  # continues a sentence that begins with the file's name

    def __str__(self) -> str:
        return f"{self.file} {self.problem}."


def build_loss_error(directory: Path, losses: Iterable[Loss]) -> LogError:
    return LogError(
        f"The state directory {directory} is refused: {' '.join(map(str, losses))}"
        " Put the original back, or restore a backup into a new state directory with"
        " `missionlog restore FILE`. To go on without it, run `missionlog accept-loss`,"
        " which cancels the unfinished missions that the loss may affect."
    )


def read_key(path: Path) -> bytes | Loss:
    try:
        text = path.read_bytes().strip()
    except FileNotFoundError:
        return Loss(path.name, "is missing")
    except OSError as error:
        raise LogError(f"Cannot read {path}: {error.strerror}.") from None
    if not re.fullmatch(rb"[0-9a-f]{64}", text):
        return Loss(path.name, "is damaged: it does not hold 64 hexadecimal digits")
    return bytes.fromhex(text.decode())


def require_key(path: Path) -> bytes:
    if isinstance(key := read_key(path), Loss):
        raise build_loss_error(path.parent, [key])
    return key


def compute_fingerprint(key: bytes) -> str:
    return sha256(b"missionlog key fingerprint\n" + key).hexdigest()[:32]


def set_aside(path: Path) -> None:
    """Rename a file that cannot be used. It may be the only copy of another installation's."""
    with suppress(FileNotFoundError):
        path.rename(f"{path}.rejected-{time.time_ns()}")


def complete_restore(directory: Path) -> None:
    """Move the files of a restore into the state directory, also after a crash interrupted that."""
    with suppress(FileNotFoundError):
        for path in list((directory / RESTORED).iterdir()):
            with suppress(FileNotFoundError):  # another process has moved it
                path.replace(directory / path.name)
        sync_path(directory)
        (directory / RESTORED).rmdir()
