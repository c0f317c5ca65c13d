"""A set of names that survives a restart: one file for each, which holds its expiry time."""

import time
from contextlib import suppress
from pathlib import Path

from .private import replace_file, sync_path


class ExpiringSet:
    """One process owns `directory`. A change is on disk when its method returns."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._expiry_times: dict[str, float] = {}
        for path in directory.glob("*"):
            with suppress(OSError, ValueError):  # a damaged entry counts as absent
                if not path.suffix:  # otherwise it is the draft of an interrupted write
                    self._expiry_times[path.name] = float(path.read_bytes())
        self._expiry_times = dict(sorted(self._expiry_times.items(), key=lambda item: item[1]))

    def get_expiry_time(self, name: str) -> float | None:
        """Return the Unix time at which `name` expires, or None if it is absent or has expired."""
        expiry_time = self._expiry_times.get(name, 0)
        return expiry_time if expiry_time > time.time() else None

    def list_names(self) -> list[str]:
        return [name for name in self._expiry_times if self.get_expiry_time(name)]

    def add_name(self, name: str, lifetime_seconds: float) -> float:
        """Return the expiry time of `name`, which must be a file name with no dot."""
        now = time.time()
        # Entries are in order of expiry, so the scan can stop at the first valid one.
        while (oldest := next(iter(self._expiry_times), None)) and self._expiry_times[oldest] < now:
            self.remove_name(oldest)
        if not self._directory.exists():
            self._directory.mkdir(0o700)
            sync_path(self._directory.parent)
        expiry_time = int(now + lifetime_seconds)
        replace_file(self._directory / name, b"%d" % expiry_time)
        self._expiry_times.pop(name, None)
        self._expiry_times[name] = expiry_time
        return expiry_time

    def remove_name(self, name: str) -> None:
        if name in self._expiry_times:
            with suppress(FileNotFoundError):
                (self._directory / name).unlink()
                sync_path(self._directory)
            del self._expiry_times[name]
