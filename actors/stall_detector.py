"""Enforces timeouts and cancels on workers whose event loop has stalled.

It runs in the log service. A worker that has steps and sends no heartbeat is inspected once a
second. It is killed if the step that blocks it is overdue or cancelled.
"""

import logging
from dataclasses import dataclass, field
from typing import Literal
from weakref import WeakKeyDictionary

import orjson

from ..events.log import Log
from .clock import IMPORT_TIMEOUT_SECONDS
from .dispatch import Replica
from .mailbox import Mailbox
from .protocol import Job, Order, Orders, Overdue
from .worker_process import Stall, StalledStep

_logger = logging.getLogger(__name__)

_SILENT_TICKS = 2  # counted, not measured, so that a pause of the log service adds none
_TIMEOUT_GRACE_SECONDS = 1.0
_CANCEL_GRACE_SECONDS = 3.0
# Added if the process runs, but no step is known to block it: it may be collecting garbage.
_UNATTRIBUTED_GRACE_SECONDS = 10.0


@dataclass(slots=True)
class _StallHistory:
    """Values of `Stall.seconds` at which something happened, or will, during one stall."""

    start_time: float
    cancel_times: dict[Job, float] = field(default_factory=dict[Job, float])
    deadlines: dict[Job, float] = field(default_factory=dict[Job, float])


class StallDetector:
    def __init__(self, log: Log, send_order: Orders) -> None:
        self._log, self._send_order = log, send_order
        self._histories = WeakKeyDictionary[Mailbox, _StallHistory]()

    def _order_for_process(self, verb: Literal["inspect", "kill"], box: Mailbox) -> None:
        hello = box.hello
        self._send_order(Order(verb, hello.address, hello.node, hello.pid, hello.process))

    def request_inspections(self, busy_replicas: list[Replica]) -> None:
        """Call it once a second."""
        for replica in busy_replicas:
            if box := replica.last_box:
                box.silent_ticks += 1
                if box.silent_ticks >= _SILENT_TICKS:
                    self._order_for_process("inspect", box)

    def handle_stall(self, replica: Replica, stall: Stall) -> None:
        box = replica.last_box
        if not box or box.silent_ticks < _SILENT_TICKS:  # it has sent a message meanwhile
            return
        history = self._histories.get(box)
        if history is None or history.start_time != stall.start_time:
            history = self._histories[box] = _StallHistory(stall.start_time)
        if (overdue := self._find_overdue(replica.jobs, stall, history)) is None:
            return
        if replica.overdue is None:
            replica.overdue = overdue
            names = [f"{path} of mission {mission}" for mission, path in overdue]
            _logger.warning(
                "Killing %s, which has made no progress for %.0f s. Overdue steps: %s",
                *(box.hello.address, stall.seconds, ", ".join(names) or "none"),
            )
        self._order_for_process("kill", box)

    def _find_overdue(
        self, jobs: set[Job], stall: Stall, history: _StallHistory
    ) -> dict[Job, Overdue] | None:
        """The attempts to end by killing the worker, possibly none. None if it may go on."""
        grace = 0 if stall.is_attributed or stall.is_stopped else _UNATTRIBUTED_GRACE_SECONDS
        suspects = {self._get_job(step) for step in stall.steps} if stall.is_attributed else jobs
        cancelled = {
            job: Overdue(0, is_importing=False, is_cancelled=True)
            for job in suspects & jobs
            if self._is_cancelled(job)
            and stall.seconds - history.cancel_times.setdefault(job, stall.seconds)
            >= _CANCEL_GRACE_SECONDS + grace
        }
        if cancelled:
            return cancelled
        if any(step.remaining_seconds < -_TIMEOUT_GRACE_SECONDS - grace for step in stall.steps):
            # One step gets the timeout. The others only waited, as far as anyone can tell.
            step = min(
                (step for step in stall.steps if step.remaining_seconds < 0),
                key=lambda step: (not step.has_thread, step.remaining_seconds),
            )
            job = self._get_job(step)
            return {job: Overdue(step.attempt_seq, step.is_importing, self._is_cancelled(job))}
        if not stall.is_attributed and self._has_expired_job(jobs, stall, history):
            return {}
        return None

    def _has_expired_job(self, jobs: set[Job], stall: Stall, history: _StallHistory) -> bool:
        """Whether a step whose clock does not run has waited for the worker for a whole timeout."""
        for job in jobs - history.deadlines.keys():
            timeout = self._get_timeout(job)
            if not stall.is_stopped:  # it may be loading a long history
                timeout = max(timeout, IMPORT_TIMEOUT_SECONDS)
            history.deadlines[job] = stall.seconds + timeout + 2 * _TIMEOUT_GRACE_SECONDS
        return any(history.deadlines[job] < stall.seconds for job in jobs)

    def _get_job(self, step: StalledStep) -> Job:
        """The path is empty if the mission has ended."""
        if step.mission not in self._log.live:
            return step.mission, ""
        return step.mission, self._log.read(step.mission, step.attempt_seq - 1, 1)[0].path

    def _is_cancelled(self, job: Job) -> bool:
        head = self._log.live.get(job[0])
        step = head and head.open.get(job[1])
        return bool(head and step and (head.ending or step.withdrawn))

    def _get_timeout(self, job: Job) -> float:
        mission, path = job
        rows = reversed(self._log.read(mission))
        assigned = next(row for row in rows if row.type == "StepAssigned" and row.path == path)
        return orjson.loads(assigned.payload)["timeout"]
