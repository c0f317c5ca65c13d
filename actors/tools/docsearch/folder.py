"""Lists the documents of a folder, and knows without a look when none can have changed."""

import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inotify_simple import INotify, flags

from ....events.errors import InputError, TooLargeError
from .formats import READERS, type_of

MAX_FILES = 200_000
# A part of each stamp. Raising it rereads every file, and unchanged text keeps its embedding.
_READER_VERSION = 2
_TRUSTED = 60  # seconds; the kernel does not hear what another machine does to a shared disk
_GENERATED = ("node_modules", "__pycache__")
_OF_FILES = flags.MODIFY | flags.ATTRIB | flags.CREATE | flags.DELETE
_CHANGES = _OF_FILES | flags.MOVED_FROM | flags.MOVED_TO | flags.MOVE_SELF | flags.DELETE_SELF


@dataclass
class Listing:
    stamps: dict[str, str] = field(default_factory=dict[str, str])  # by name; new if it changes
    paths: dict[str, str] = field(default_factory=dict[str, str])
    unreadable: dict[str, str] = field(default_factory=dict[str, str])
    ignored: Counter[str] = field(default_factory=Counter[str])


class Folder:
    def __init__(self, root: Path, state: Path) -> None:
        self.root, self._state = root.resolve(), str(state.resolve())
        self._watch: Any = None
        self._trusted_until = 0.0

    def untouched(self) -> bool:
        """Since the last listing. The kernel queues an event before the write returns."""
        if not self._watch or time.monotonic() > self._trusted_until or self._watch.read(0):
            self._trusted_until = 0
        return self._trusted_until > 0

    def listed(self) -> Listing:
        if not os.path.isdir(self.root):  # noqa: PTH112
            raise InputError(f"There is no folder {self.root}. Set DocSearch's path to one.")
        if self.root.is_relative_to(self._state):
            raise InputError(f"{self.root} is Missionlog's own state, which is not searched.")
        self._trusted_until = 0
        with suppress(OSError):  # with no watch, each search lists the folder
            self._watch = self._watch or INotify()
            self._watch.read(0)
        listing, waiting = Listing(), [(str(self.root), "")]
        while waiting:
            path, prefix = waiting.pop()
            try:
                waiting += self._scan(path, prefix, listing)
            except OSError as error:
                listing.unreadable[prefix or "./"] = str(error.strerror)
            if len(listing.stamps) > MAX_FILES:
                raise TooLargeError(f"{self.root} has over {MAX_FILES:,} documents. Split it.")
        self._trusted_until = time.monotonic() + _TRUSTED
        return listing

    def _scan(self, path: str, prefix: str, listing: Listing) -> list[tuple[str, str]]:
        folders: list[tuple[str, str]] = []
        with os.scandir(path) as entries:
            try:
                if self._watch:
                    self._watch.add_watch(path, _CHANGES)
            except OSError:
                self.close()
            for entry in entries:
                if entry.name.startswith((".", "~$")) or entry.name in _GENERATED:
                    continue
                name = prefix + os.fsencode(entry.name).decode(errors="backslashreplace")
                if entry.is_symlink():  # it leads out, or to what is listed under its own name
                    listing.ignored["symlink"] += 1
                elif entry.is_dir():
                    folders += [(entry.path, f"{name}/")] if entry.path != self._state else []
                elif not entry.is_file() or type_of(name) not in READERS:
                    listing.ignored[type_of(name) if "." in entry.name else "other"] += 1
                else:
                    with suppress(FileNotFoundError):
                        seen = entry.stat()
                        stamp = f"{seen.st_size} {seen.st_ctime_ns} {seen.st_ino}"
                        listing.stamps[name] = f"{_READER_VERSION} {stamp}"
                        listing.paths[name] = entry.path
        return folders

    def close(self) -> None:
        watch, self._watch = self._watch, None
        if watch:
            watch.close()
