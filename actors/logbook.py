"""The files in `logs/`: what a process prints, with times, and with handles for secrets."""

import logging
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from ..events.masking import Masker
from .home import Home

_LARGEST = 20 << 20  # bytes of a file; one older file is kept beside it
_LONGEST = 1 << 20  # bytes that wait for the end of their line
_LONGEST_KEY = 16 << 10
_KEY_EDGE = re.compile(rb"-----(BEGIN|END) [A-Z ]*PRIVATE KEY-----")


def append(home: Home, name: str, text: bytes) -> None:
    with suppress(OSError):  # a full disk must not block whoever prints
        path = home.output(name)
        with path.open("ab") as file:
            file.write(text)
            if file.tell() > _LARGEST:
                path.replace(f"{path}.1")


def _whole(text: bytes) -> int:
    """How much of it can be masked now. A private key is known only by both of its ends."""
    end = text.rfind(b"\n") + 1
    edges = list(_KEY_EDGE.finditer(text, max(end - _LONGEST_KEY, 0), end))
    if edges and edges[-1][1] == b"BEGIN":
        end = text.rfind(b"\n", 0, edges[-1].start()) + 1
    return end if len(text) - end <= _LONGEST else len(text)


def _piped(source: int) -> Iterator[bytes]:
    with os.fdopen(source, "rb", 0) as pipe:
        yield from iter(lambda: pipe.read(_LONGEST), b"")


def _spooled(path: Path) -> Iterator[bytes]:
    """It goes on where the last process of this actor left off."""
    mark = os.open(path.with_suffix(".read"), os.O_RDWR | os.O_CREAT)
    with path.open("rb+", 0) as spool:
        spool.seek(int.from_bytes(os.read(mark, 8)))
        while True:
            if data := spool.read(_LONGEST):
                yield data
            elif spool.tell() > _LARGEST:
                spool.truncate(spool.seek(0))
            else:
                time.sleep(0.1)
                continue
            with suppress(OSError):
                os.pwrite(mark, spool.tell().to_bytes(8), 0)


class Logbook(logging.Handler):
    def __init__(self, home: Home, name: str, masker: Masker) -> None:
        super().__init__()
        self._home, self._file, self._masker = home, name.replace("/", "-"), masker
        self.setFormatter(logging.Formatter("%(levelname)s %(message)s"))

    def _write(self, text: bytes) -> None:
        now = datetime.now(UTC).isoformat(" ", "milliseconds").encode()
        # A secret may span lines, and one pattern holds only at the start of a text.
        mask = self._masker.widened().mask
        lines = (mask(line) if b"=" in line else line for line in mask(text).splitlines())
        append(self._home, self._file, b"".join(b"%s %s\n" % (now, line) for line in lines))

    def emit(self, record: logging.LogRecord) -> None:
        self._write(self.format(record).encode(errors="backslashreplace"))

    def _copy(self, chunks: Iterable[bytes]) -> None:
        rest = b""
        for data in chunks:
            if end := _whole(text := rest + data):
                self._write(text[:end])
            rest = text[end:]
        if rest:
            self._write(rest)

    def _follow(self, chunks: Iterable[bytes]) -> None:
        threading.Thread(target=self._copy, args=[chunks], name="logbook", daemon=True).start()

    def pipe(self) -> IO[str]:
        """For a child: what it writes there goes to the file."""
        source, sink = os.pipe()
        self._follow(_piped(source))
        return os.fdopen(sink, "w")

    def listen(self) -> None:
        logger = logging.getLogger("missionlog")
        logger.handlers, logger.propagate = [self], False
        logger.setLevel(logging.INFO)

    def capture(self, folder: Path) -> None:
        """Take all output of this process, by way of a file in a private, temporary folder.

        A pipe would lose a crash's last words, and block native code that holds the GIL for good.
        """
        self.listen()
        with (spool := folder / f"{self._file}.spool").open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        self._follow(_spooled(spool))
