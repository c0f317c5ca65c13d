"""Tracks which step's code a worker executes, and publishes that in the activity table.

Nothing here enforces a timeout. The log service does that from outside (`stall_detector.py`).
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from ..events.folds import Step
from . import fork_guard
from .activity_table import (
    EXCLUDED_SECONDS,
    GIL_TIME,
    LOOP_STEP_INDEX,
    LOOP_THREAD_ID,
    LOOP_TIME,
    ActivityTable,
)
from .link import HEARTBEAT_SECONDS, Link
from .pause_tracker import Interval, measure_overlap

if TYPE_CHECKING:
    from .clock import Clock

_MIN_BLOCK_SECONDS = 0.5  # a shorter block of the event loop counts toward every step's timeout
_MIN_CPU_SHARE = 0.1  # of a block's duration, for a thread to count as its cause
_SETUP_SECONDS = 120.0  # how long a step may block the worker before its first clock starts

current_activity: ContextVar[StepActivity | None] = ContextVar("activity", default=None)


class ActivityMonitor:
    """One for each worker. It defines timeout time: monotonic, without downtime and blocks."""

    def __init__(self, link: Link) -> None:
        self.table = ActivityTable(link.process_token)
        self.header = self.table.header
        self.header[LOOP_THREAD_ID] = threading.get_native_id()
        self.header[LOOP_TIME] = self._accounted_time = time.monotonic()
        self.thread_jobs: set[ThreadJob[Any]] = set()
        self.finished_jobs = deque[ThreadJob[Any]]()
        self.fork_depth = fork_guard.fork_depth
        self._link, self._blocked_seconds, self._gil_block_end_time = link, 0.0, 0.0
        self._loop, self._context = asyncio.get_running_loop(), Context()
        self._has_steps: Callable[[], object] | None = None
        self.clocks: WeakSet[Clock] = WeakSet()
        self._gap_end_time = 0.0  # when the event loop last resumed after making no progress
        self._blocks = deque[tuple[Interval, int]](maxlen=16)  # with the `id` of the cause
        self._probe_sample: tuple[float, float] | None = None  # monotonic time and CPU time
        self._freezes: list[Interval] = []  # replaced, not mutated, by the probe's thread
        link.on_pauses = self._exclude_pauses

    def _exclude_pauses(self, pauses: list[Interval], counted_seconds: float) -> None:
        """Extend each timeout by the part of `pauses` that was counted toward it."""
        for clock in self.clocks:
            blocks = [block for block, cause in self._blocks if cause != id(clock.activity)]
            seconds = sum(
                clock.measure_running_seconds(*pause) - measure_overlap(blocks, *pause)
                for pause in pauses
            )
            clock.extend(max(seconds - counted_seconds, 0))

    def _find_freeze(self) -> list[Interval]:
        """The interval, if any, in which the probe is overdue and the process used no CPU."""
        if (sample := self._probe_sample) is None:
            return []
        now = time.monotonic()
        start_time = sample[0] + time.process_time() - sample[1]
        return [(start_time, now)] if now - start_time > _MIN_BLOCK_SECONDS else []

    def list_unreported_freezes(self) -> list[Interval]:
        """Recent intervals that the next pause report may show to be downtime."""
        current = self._find_freeze()
        known_time = self._link.pauses_known_until
        limit = current[0][0] if current else time.monotonic()
        return [one for one in self._freezes if known_time < one[1] <= limit] + current

    def defer_for_pause_report(self, callback: Callable[[], object]) -> bool:
        """If the process may have been paused, run `callback` after the report and return True."""
        known_time = self._link.pauses_known_until
        is_probe_late = time.monotonic() - self.header[GIL_TIME] > _MIN_BLOCK_SECONDS
        did_all_threads_stop = is_probe_late or self._gil_block_end_time > known_time
        if is_deferred := did_all_threads_stop and self._gap_end_time > known_time:
            self._link.request_pause_report(callback)
        return is_deferred

    def get_time(self) -> float:
        self.header[EXCLUDED_SECONDS] = excluded = self._link.downtime + self._blocked_seconds
        return time.monotonic() - excluded

    def start_heartbeat(self, has_steps: Callable[[], object]) -> None:
        """Send heartbeats to the log service until `has_steps()` is false."""
        if self._has_steps is None:
            self._has_steps, self._accounted_time = has_steps, time.monotonic()
            self._loop.call_later(HEARTBEAT_SECONDS, self._send_heartbeat, context=self._context)

    def _send_heartbeat(self) -> None:
        self.account_thread_block()
        while self.finished_jobs:
            self.thread_jobs.discard(self.finished_jobs.popleft())
        for job in self.thread_jobs.copy():
            job.take_cpu_seconds()  # so that earlier work does not count toward a later block
        self._link.send_heartbeat()
        self.get_time()  # publishes the downtime
        has_steps, self._has_steps = self._has_steps, None
        if has_steps and has_steps():
            self.start_heartbeat(has_steps)

    def start_gil_probe(self) -> None:
        """Lets an inspector tell a blocked event loop from a thread that holds the GIL."""

        def write_times() -> None:
            while True:
                self.header[GIL_TIME] = sleep_time = time.monotonic()
                self._probe_sample = sleep_time, time.process_time()
                time.sleep(HEARTBEAT_SECONDS)
                if time.monotonic() - sleep_time > _MIN_BLOCK_SECONDS:
                    self._gil_block_end_time = time.monotonic()
                    self._freezes = self._freezes[-15:] + self._find_freeze()

        threading.Thread(target=write_times, name="gil-probe", daemon=True).start()

    def account_task_block(self, activity: StepActivity, start_time: float) -> None:
        """A task of `activity` has kept the event loop since `start_time`."""
        now = time.monotonic()
        is_probe_late = now - self.header[GIL_TIME] > _MIN_BLOCK_SECONDS
        was_gil_held = is_probe_late or self._gil_block_end_time > start_time
        # The task may only have waited for the GIL, which another step's thread held.
        cause = self._find_busy_step(now - start_time) if was_gil_held else None
        self._exclude_block(cause or activity, now - start_time)

    def account_thread_block(self) -> None:
        """If the event loop was starved, attribute that to the thread that used the most CPU."""
        self.header[LOOP_TIME] = now = time.monotonic()
        seconds, self._accounted_time = now - self._accounted_time - HEARTBEAT_SECONDS, now
        if seconds > _MIN_BLOCK_SECONDS:
            self._gap_end_time = now
            if cause := self._find_busy_step(seconds):
                self._exclude_block(cause, seconds)

    def _find_busy_step(self, block_seconds: float) -> StepActivity | None:
        cause, max_cpu_seconds = None, block_seconds * _MIN_CPU_SHARE
        for job in self.thread_jobs.copy():
            if (cpu_seconds := job.take_cpu_seconds()) > max_cpu_seconds:
                cause, max_cpu_seconds = job.activity, cpu_seconds
        return cause

    def _exclude_block(self, cause: StepActivity, seconds: float) -> None:
        """Exclude `seconds` from the timeout of every step except `cause`."""
        self._blocked_seconds += seconds
        self._accounted_time = self._gap_end_time = now = time.monotonic()
        self._blocks.append(((now - seconds, now), id(cause)))
        self.get_time()
        if cause.clock:
            cause.clock.charge(seconds)


class StepActivity:
    """A step's record. It is freed once no task or thread of the step refers to it."""

    def __init__(self, monitor: ActivityMonitor, mission: str, step: Step) -> None:
        self.monitor, self._mission, self._step = monitor, mission.encode(), step
        self.index = monitor.table.allocate_record()
        self.clock: Clock | None = None  # set while it runs
        self._attempt_seq, self._is_importing = step.attempt, False
        self.publish_deadline(_SETUP_SECONDS, is_running=False)

    def __del__(self) -> None:
        if fork_guard.fork_depth == self.monitor.fork_depth:  # a forked child shares the table
            self.monitor.table.free_record(self.index)

    def begin_attempt(self, is_importing: bool) -> None:
        self._attempt_seq, self._is_importing = self._step.attempt, is_importing

    def publish_deadline(self, seconds: float, is_running: bool) -> None:
        self.monitor.table.write_step(
            self.index, self._mission, self._attempt_seq, seconds, is_running, self._is_importing
        )


class ThreadJob[T]:
    """A function that a step runs in a thread. Create it on the event loop."""

    def __init__(self, activity: StepActivity, function: Callable[[], T]) -> None:
        self.activity, self._function = activity, function
        self._index = activity.monitor.table.allocate_record()
        self._clock_id, self._cpu_seconds = 0, 0.0
        self._final_cpu_seconds: float | None = None  # the thread goes on to other jobs

    def run_function(self) -> T:
        monitor = self.activity.monitor
        self._clock_id = time.pthread_getcpuclockid(threading.get_ident())
        self._cpu_seconds = time.thread_time()
        monitor.thread_jobs.add(self)
        monitor.table.write_thread(self._index, threading.get_native_id(), self.activity.index)
        try:
            with fork_guard.ForkGuard():
                return self._function()
        finally:
            self._final_cpu_seconds = time.thread_time()
            monitor.table.free_record(self._index)
            # Not removed at once: the event loop may have yet to account for a block by this job.
            monitor.finished_jobs.append(self)

    def take_cpu_seconds(self) -> float:
        """The thread's CPU time since the job started, or since the previous call."""
        previous = self._cpu_seconds
        with suppress(OSError):  # the thread has exited
            self._cpu_seconds = self._final_cpu_seconds or time.clock_gettime(self._clock_id)
        return self._cpu_seconds - previous


class _TrackedCoroutine(Coroutine[Any, Any, Any]):
    """Publishes the step each time that its task executes."""

    __slots__ = ("_activity", "_coroutine")

    def __init__(self, coroutine: Coroutine[Any, Any, Any], activity: StepActivity) -> None:
        self._coroutine, self._activity = coroutine, activity

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)  # `__qualname__`, `cr_frame` and the like

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._coroutine.__await__()

    def close(self) -> None:
        self._coroutine.close()

    def throw(self, *error: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.send(error, is_error=True)

    def send(self, value: Any, is_error: bool = False) -> Any:
        activity, fork_depth = self._activity, fork_guard.fork_depth
        header = activity.monitor.header
        outer_index = header[LOOP_STEP_INDEX]  # not 0 if this task starts eagerly inside another
        header[LOOP_STEP_INDEX] = activity.index
        header[LOOP_TIME] = start_time = time.monotonic()
        try:
            return self._coroutine.throw(*value) if is_error else self._coroutine.send(value)
        except BaseException as error:
            if fork_guard.fork_depth != fork_depth:
                fork_guard.exit_child(None if isinstance(error, StopIteration) else error)
            raise
        finally:
            if fork_guard.fork_depth != fork_depth:
                message = "A child of os.fork() cannot await on the worker's event loop."
                fork_guard.exit_child(RuntimeError(message))
            header[LOOP_STEP_INDEX] = outer_index
            if time.monotonic() - start_time > _MIN_BLOCK_SECONDS and not outer_index:
                activity.monitor.account_task_block(activity, start_time)


def install_task_tracking(loop: asyncio.AbstractEventLoop) -> None:
    """Wrap the task factory that `loop` has, so that each task of a step is tracked."""
    inner_factory: Any = loop.get_task_factory()

    def create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        context: Context | None = options.get("context")
        activity = current_activity.get() if context is None else context.get(current_activity)
        if activity and asyncio.iscoroutine(coroutine):
            coroutine = _TrackedCoroutine(coroutine, activity)
        return inner_factory(loop, coroutine, **options)

    loop.set_task_factory(create_task)
