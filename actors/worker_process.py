"""Inspects and kills a worker from another process on the same node."""

import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from .activity_table import Header, Record, find_table, read_table
from .programs import KEEPER_PATH

_MIN_STALL_SECONDS = 1.0
_CPU_SAMPLE_SECONDS = 0.4
_MIN_CPU_SHARE = 0.3  # of the busiest thread's CPU time; threads that wait for the GIL use far less


class StalledStep(NamedTuple):
    mission: str
    attempt_seq: int
    remaining_seconds: float  # negative once the step is overdue
    is_importing: bool
    has_thread: bool


class Stall(NamedTuple):
    """The state of a worker whose event loop makes no progress."""

    start_time: float  # on the worker's monotonic clock; it identifies the stall
    seconds: float
    is_stopped: bool  # by a signal or a debugger
    is_attributed: bool
    steps: list[StalledStep]  # the causes if `is_attributed`, otherwise the overdue steps


def _find_busy_threads(process: psutil.Process, thread_ids: set[int]) -> set[int]:
    """Those of `thread_ids` that use CPU now."""
    before = {thread.id: thread.user_time + thread.system_time for thread in process.threads()}
    time.sleep(_CPU_SAMPLE_SECONDS)
    used = {
        thread.id: thread.user_time + thread.system_time - before.get(thread.id, 0)
        for thread in process.threads()
    }
    threshold = max(max(used.values()) * _MIN_CPU_SHARE, 0.025)  # over two scheduler ticks
    return {thread_id for thread_id in thread_ids if used.get(thread_id, 0) > threshold}


def _find_causes(process: psutil.Process, header: Header, records: dict[int, Record]) -> set[int]:
    """The record indexes of the steps that keep the event loop from running."""
    step_indexes = {one.thread_id: one.step_index for one in records.values() if one.thread_id}
    is_gil_held = time.monotonic() - header.gil_time > _MIN_STALL_SECONDS
    if is_gil_held and step_indexes:
        loop_thread_id = int(header.loop_thread_id)
        busy_ids = _find_busy_threads(process, {loop_thread_id, *step_indexes})
        if busy_ids and loop_thread_id not in busy_ids:
            return {step_indexes[thread_id] for thread_id in busy_ids} & records.keys()
    return {int(header.loop_step_index)} & records.keys()


def inspect_worker(pid: int, process_token: bytes) -> Stall | None:
    """Returns None if the worker makes progress, or has exited."""
    if not (path := find_table(pid, process_token)):
        return None
    try:
        header, records = read_table(path)
        if time.monotonic() - header.loop_time < _MIN_STALL_SECONDS:
            return None
        process = psutil.Process(pid)
        causes = _find_causes(process, header, records)
        is_stopped = process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        now = time.monotonic()
        if read_table(path)[0].loop_time != header.loop_time:
            return None
    except OSError, psutil.Error:
        return None
    threaded_indexes = {record.step_index for record in records.values() if record.thread_id}

    def describe_step(index: int) -> StalledStep:
        record = records[index]
        elapsed = now - (header.excluded_seconds if record.is_running else header.loop_time)
        return StalledStep(
            record.mission.rstrip(b"\0").decode(),
            record.attempt_seq,
            record.seconds - elapsed,
            record.is_importing,
            index in threaded_indexes,
        )

    if causes:
        steps = [describe_step(index) for index in causes]
    else:
        running = (describe_step(index) for index, one in records.items() if one.is_running)
        steps = [step for step in running if step.remaining_seconds < 0]
    return Stall(header.loop_time, now - header.loop_time, is_stopped, bool(causes), steps)


def kill_worker(pid: int, process_token: bytes) -> None:
    """Kill the worker and its descendants, which could otherwise go on with a step's work."""
    if not find_table(pid, process_token):
        return
    with suppress(psutil.Error):
        worker = psutil.Process(pid)
        descendants = worker.children(recursive=True)
        worker.kill()
        for process in descendants:
            with suppress(psutil.Error):
                if KEEPER_PATH not in process.cmdline():  # a keeper kills its own tree, then exits
                    process.kill()
