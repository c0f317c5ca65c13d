"""The source of event timestamps. A step of the system clock does not move it."""

import time
from contextlib import suppress
from pathlib import Path

_ANCHOR_FILE = "clock.anchor"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def _read_uptime() -> int:
    """Microseconds since boot. Unlike `time.monotonic`, this includes system suspend."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1000


class LogClock:
    """Uptime plus an offset that is fixed when the log is opened."""

    def __init__(self, state_directory: Path, latest_live_time: int | None) -> None:
        """`latest_live_time` is the newest timestamp of any mission in flight, if there is one.

        Such a mission has durations that span the restart, so the previous offset is kept if it
        is from this boot. Otherwise the offset comes from the system clock.
        """
        anchor_path, uptime = state_directory / _ANCHOR_FILE, _read_uptime()
        self._offset = time.time_ns() // 1000 - uptime
        if latest_live_time is not None:
            with suppress(OSError, ValueError):
                boot_id, offset = anchor_path.read_text("ascii").split()
                if boot_id == _BOOT_ID.read_text("ascii").strip():
                    self._offset = int(offset)
            self._offset = max(self._offset, latest_live_time - uptime)
        with suppress(OSError):  # without the file, the next start uses the system clock
            new_path = anchor_path.with_suffix(".new")
            new_path.write_text(f"{_BOOT_ID.read_text('ascii').strip()} {self._offset}", "ascii")
            new_path.replace(anchor_path)

    def get_time(self) -> int:
        """Microseconds since 1970, UTC."""
        return _read_uptime() + self._offset
