"""Shared memory in which a worker publishes what it runs. Reading it needs no help from the worker.

The table is a sparse memory file: a header of doubles, then fixed-size records.
"""

import ctypes
import mmap
import os
import struct
from collections import deque
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

# Indexes into the header, in the order of `Header`'s fields.
LOOP_TIME, GIL_TIME, LOOP_THREAD_ID, LOOP_STEP_INDEX, EXCLUDED_SECONDS, _RECORD_COUNT = range(6)

_HEADER = struct.Struct("6d")
_RECORD = struct.Struct("64sqd??qq")
_MAX_RECORDS = 1 << 20
_MFD_CLOEXEC = 1


class Header(NamedTuple):
    loop_time: float  # the monotonic time at which the event loop last made progress
    gil_time: float  # the monotonic time at which a background thread last had the GIL
    loop_thread_id: float
    loop_step_index: float  # the record of the step whose task is executing, or 0
    excluded_seconds: float  # monotonic time minus timeout time
    record_count: float


class Record(NamedTuple):
    """A step, or with a `thread_id`, a thread that runs code of the step at `step_index`."""

    mission: bytes
    attempt_seq: int
    seconds: float  # the deadline in timeout time if `is_running`, otherwise the remaining seconds
    is_running: bool
    is_importing: bool
    thread_id: int
    step_index: int


def _get_file_name(process_token: bytes) -> str:
    return f"missionlog-activity-{process_token.hex()}"


def _create_memory_file(name: str) -> int:
    """Portable builds of Python have no `os.memfd_create`."""
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"memfd_create({name!r}) failed")
    return descriptor


class ActivityTable:
    def __init__(self, process_token: bytes) -> None:
        size = _HEADER.size + _RECORD.size * _MAX_RECORDS
        with os.fdopen(_create_memory_file(_get_file_name(process_token)), "rb") as file:
            os.ftruncate(file.fileno(), size)
            self._memory = mmap.mmap(file.fileno(), size)  # holds a duplicate of the descriptor
        self.header = memoryview(self._memory)[: _HEADER.size].cast("d")
        self._new_indexes, self._free_indexes = count(1), deque[int]()

    def allocate_record(self) -> int:
        """Returns 0, which readers ignore, if the table is full."""
        if self._free_indexes:
            return self._free_indexes.pop()
        if (index := next(self._new_indexes)) >= _MAX_RECORDS:
            return 0
        self.header[_RECORD_COUNT] = index + 1
        return index

    def free_record(self, index: int) -> None:
        """Thread-safe."""
        if index:
            self.write_thread(index, 0, 0)
            self._free_indexes.append(index)

    def write_step(
        self,
        index: int,
        mission: bytes,
        attempt_seq: int,
        seconds: float,
        is_running: bool,
        is_importing: bool,
    ) -> None:
        offset = _HEADER.size + _RECORD.size * index
        fields = mission, attempt_seq, seconds, is_running, is_importing, 0, 0
        _RECORD.pack_into(self._memory, offset, *fields)

    def write_thread(self, index: int, thread_id: int, step_index: int) -> None:
        offset = _HEADER.size + _RECORD.size * index
        _RECORD.pack_into(self._memory, offset, b"", 0, 0, False, False, thread_id, step_index)


def find_table(pid: int, process_token: bytes) -> Path | None:
    """Returns None if the process has exited, or `pid` now belongs to another process."""
    with suppress(OSError):
        for path in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if _get_file_name(process_token) in str(path.readlink()):
                    return path
    return None


def read_table(path: Path) -> tuple[Header, dict[int, Record]]:
    with path.open("rb") as file:
        header = Header(*_HEADER.unpack(file.read(_HEADER.size)))
        data = file.read(_RECORD.size * int(header.record_count))
    records = enumerate(map(Record._make, _RECORD.iter_unpack(data)))
    return header, {index: record for index, record in records if index}
