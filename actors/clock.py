"""A step's timeout. It leaves out downtime, waiting for people, and blocks by other steps."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable

from ..events.folds import Step
from ..events.values import Failure
from .activity import StepActivity
from .pause_tracker import Interval, measure_overlap
from .protocol import Overdue

IMPORT_TIMEOUT_SECONDS = 120


class Clock:
    def __init__(
        self,
        seconds: float,
        activity: StepActivity,
        expire: Callable[[], object],
        is_importing: bool = False,
    ) -> None:
        self.activity, self._monitor, self._expire = activity, activity.monitor, expire
        self._remaining_seconds = seconds  # valid while there is no deadline
        self._deadline: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._running_intervals = deque[Interval](maxlen=16)
        self._has_expired = False
        self._monitor.clocks.add(self)
        activity.begin_attempt(is_importing)
        self.run(True)

    @property
    def left(self) -> float:
        """Lenient, for a step that ends right after a pause and before the report of it."""
        if self._has_expired:
            return 0
        freezes = self._monitor.list_unreported_freezes()
        frozen_seconds = sum(self.measure_running_seconds(*freeze) for freeze in freezes)
        return self._get_remaining_seconds() + frozen_seconds

    def _get_remaining_seconds(self) -> float:
        if self._deadline is None:
            return self._remaining_seconds
        return self._deadline - self._monitor.get_time()

    def run(self, running: bool) -> None:
        if running and self._deadline is None:
            self._running_intervals.append((time.monotonic(), math.inf))
        elif not running and self._deadline is not None:
            self._running_intervals[-1] = self._running_intervals[-1][0], time.monotonic()
        self._remaining_seconds = seconds = self._get_remaining_seconds()
        self._deadline = self._monitor.get_time() + seconds if running else None
        self.activity.clock = self if running else None
        self.activity.publish_deadline(
            seconds if self._deadline is None else self._deadline, running
        )
        if self._timer:
            self._timer.cancel()
        if running:
            self._timer = asyncio.get_running_loop().call_later(max(seconds, 0.01), self._check)

    def charge(self, seconds: float) -> None:
        """Count `seconds` that were excluded from timeout time, since this step caused them."""
        if self._deadline is not None:
            self._deadline -= seconds
            self.activity.publish_deadline(self._deadline, is_running=True)

    def measure_running_seconds(self, start_time: float, end_time: float) -> float:
        return measure_overlap(self._running_intervals, start_time, end_time)

    def extend(self, seconds: float) -> None:
        self._remaining_seconds += seconds
        self.charge(-seconds)

    def _check(self, is_report_current: bool = False) -> None:
        self._monitor.account_thread_block()
        if self._get_remaining_seconds() > 0:
            self.run(True)
            return
        timer = self._timer

        def check_again() -> None:
            if self._timer is timer and self._deadline is not None:  # `run` was not called since
                self._check(is_report_current=True)

        # Deferred only once, or a step that blocks repeatedly would never time out.
        if is_report_current or not self._monitor.defer_for_pause_report(check_again):
            self._has_expired = True
            self._expire()


def describe_timeout(step: Step, is_importing: bool) -> Failure:
    if is_importing:
        message = f"Importing its code took over {IMPORT_TIMEOUT_SECONDS} s."
        return Failure(kind="fatal", message=message)
    return Failure(kind="timeout", message=f"It hit its timeout of {step.assigned.timeout:g} s.")


def get_overdue_failure(step: Step, overdue: Overdue | None) -> Failure | None:
    """The result of the step's current attempt, if a worker was killed for it."""
    if overdue and (overdue.attempt_seq == step.attempt or overdue.is_cancelled):
        return describe_timeout(step, overdue.is_importing)
    return None
