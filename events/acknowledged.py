"""The file `acknowledged`: how far the log had come, kept outside it so that a cut is detected."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from .private import replace_file
from .state_files import ACKNOWLEDGED, Loss

# Of a fixed size, and within one disk sector, so that it is overwritten atomically.
_TEMPLATE = "%020d %s %020d %s\n"
_RECORD = re.compile(rb"(\d{20}) ([0-9a-f]{64}) (\d{20}) ([0-9a-f]{32})\n")


class Acknowledged(NamedTuple):
    position: int
    hash: str  # of the event at `position`
    secrets_version: int
    masking_key_fingerprint: str  # for processes that use the key and do not open the log


def read_acknowledged(directory: Path) -> Acknowledged | Loss:
    try:
        fields = _RECORD.fullmatch((directory / ACKNOWLEDGED).read_bytes())
    except FileNotFoundError:
        return Loss(ACKNOWLEDGED, "is missing, so the log may lack its latest events")
    if not fields:
        return Loss(ACKNOWLEDGED, "is damaged, so the log may lack its latest events")
    return Acknowledged(int(fields[1]), fields[2].decode(), int(fields[3]), fields[4].decode())


class AcknowledgedFile:
    def __init__(self, directory: Path, record: Acknowledged) -> None:
        if read_acknowledged(directory) != record:
            replace_file(directory / ACKNOWLEDGED, (_TEMPLATE % record).encode())
        self._descriptor = os.open(directory / ACKNOWLEDGED, os.O_WRONLY)
        self._fingerprint = record.masking_key_fingerprint

    def write(self, position: int, event_hash: str, secrets_version: int) -> None:
        """Call after the commit. It is not synced: a power failure leaves it behind the log."""
        record = _TEMPLATE % (position, event_hash, secrets_version, self._fingerprint)
        os.pwrite(self._descriptor, record.encode(), 0)

    def close(self) -> None:
        os.close(self._descriptor)
