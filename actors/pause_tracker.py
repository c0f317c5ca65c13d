"""Detects the intervals in which the log service did not run, as when the whole server is paused.

A worker cannot tell such a pause from a stop of its own process, so the log service reports them.
"""

import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from .worker_process import Stall

type Interval = tuple[float, float]  # start and end, in monotonic seconds

_MIN_PAUSE_SECONDS = 0.5


class PauseReport(NamedTuple):
    """The answer to a `Ping`. Its intervals are relative to the time at which it is sent."""

    pauses: list[Interval]  # since the connection's previous report


def measure_overlap(intervals: Iterable[Interval], start: float, end: float) -> float:
    """The seconds of the disjoint `intervals` that lie between `start` and `end`."""
    return sum(max(min(last, end) - max(first, start), 0) for first, last in intervals)


class PauseTracker:
    def __init__(self) -> None:
        self._pauses = deque[Interval](maxlen=256)
        self._progress_time = self._due_time = time.monotonic()

    def record_progress(self, next_tick_seconds: float = 0) -> float:
        """Note that the event loop runs, and will again in `next_tick_seconds`. Return the time."""
        now = time.monotonic()
        if now - self._due_time > _MIN_PAUSE_SECONDS:
            self._pauses.append((self._progress_time, now))
        self._progress_time, self._due_time = now, max(self._due_time, now + next_tick_seconds)
        return now

    def build_report(self, since_time: float) -> PauseReport:
        """The pauses between `since_time` and the latest `record_progress`."""
        now = self._progress_time
        return PauseReport(
            [(start - now, end - now) for start, end in self._pauses if end > since_time]
        )

    def exclude_pauses(self, stall: Stall) -> Stall:
        """A stalled worker reads no reports, so the deadlines that it published lack the pauses."""
        now = self.record_progress()
        seconds = measure_overlap(self._pauses, now - stall.seconds, now)
        steps = [s._replace(remaining_seconds=s.remaining_seconds + seconds) for s in stall.steps]
        return stall._replace(seconds=stall.seconds - seconds, steps=steps)
