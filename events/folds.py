"""The state of calls, steps and missions, as folds over their events."""

from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from .model import (
    ENDINGS,
    ApprovalDecided,
    ApprovalRequested,
    CallbackReceived,
    CallCompleted,
    CallDoubted,
    CallFailed,
    CallSettled,
    CallStarted,
    Event,
    MissionCancelled,
    MissionCompleted,
    MissionFailed,
    MissionRegistered,
    MissionStarted,
    Status,
    StepAssigned,
    StepCancelled,
    StepCompleted,
    StepFailed,
    StepResumed,
    StepRetried,
    WorkspaceSaved,
    step_of,
)
from .values import File

type CallOutcome = CallCompleted | CallFailed | CallDoubted | CallSettled
type StepOutcome = StepCompleted | StepFailed | StepCancelled
type Ending = MissionCompleted | MissionFailed | MissionCancelled

_WAKE_EVENTS = frozenset({"StepResumed", "StepRetried", "CallSettled", "ApprovalDecided"})


@dataclass(slots=True)
class Call:
    first: CallStarted
    started: CallStarted  # the latest try
    since: datetime  # when it began, not counting tries that a crash cut short
    outcome: CallOutcome | None = None
    failed: int = 0  # the seq of its latest failure
    error_seqs: tuple[int, ...] = ()  # of its failures, other than cancels


@dataclass(slots=True)
class Approval:
    requested: ApprovalRequested
    decided: ApprovalDecided | None = None


class Saved(NamedTuple):
    seq: int
    file: File


@dataclass(slots=True)
class Step:
    """One visit of a workflow's step, or one ask. A repeated ask keeps its calls."""

    assigned: StepAssigned
    outcome: StepOutcome | None = None
    withdrawn: int = 0  # the seq at which it stopped being wanted
    calls: dict[str, Call] = field(default_factory=dict[str, Call])
    files: dict[str, Saved] = field(default_factory=dict[str, Saved])
    workspace: WorkspaceSaved | None = None
    retries: list[StepRetried] = field(default_factory=list[StepRetried])
    callbacks: dict[int, CallbackReceived] = field(default_factory=dict[int, CallbackReceived])
    approvals: dict[str, Approval] = field(default_factory=dict[str, Approval])  # by key
    told: set[str] = field(default_factory=set[str])  # keys of thoughts, actions and observations
    resumed: StepResumed | None = None
    # When its code began again, or went on after waiting for a person
    wake_times: list[datetime] = field(default_factory=list[datetime])
    crashes: int = 0  # in a row, with no call completed between them

    @property
    def attempts(self) -> list[StepRetried]:
        """The failed attempts at the present assignment."""
        counted = (retry for retry in self.retries if not retry.unanswered_call)
        return [retry for retry in counted if retry.seq > self.assigned.seq]

    @property
    def attempt(self) -> int:
        """The seq at which the present attempt began."""
        return max(self.assigned.seq, self.retries[-1].seq if self.retries else 0)

    def survived(self) -> set[int]:
        """The seqs of failed calls after which the code went on to change or pay something.

        A retry must take the same way, or it might do that again under another key.
        """
        if not (calls := self.calls.values()):
            return set()
        failed = [call.outcome for call in calls if isinstance(call.outcome, CallFailed)]
        if not failed:
            return set()
        changes = (
            c
            for c in calls
            if c.started.kind == "model"
            or (c.started.effect != "read" and c.failed < c.started.seq)
            or getattr(c.outcome, "evidence", None) not in (None, "not_applied")
        )
        attempt_ends = [retry.seq for retry in self.retries]
        tries = sorted(one.seq for call in changes for one in (call.first, call.started))
        latest = {bisect(attempt_ends, seq): seq for seq in tries}  # by attempt
        survived = {f.seq for f in failed if f.seq < latest.get(bisect(attempt_ends, f.seq), 0)}
        for began, retry in zip([None, *self.retries], self.retries, strict=False):
            for key in retry.failed_calls or ():
                if self.calls[key].failed < retry.seq:
                    survived.discard(self.calls[key].failed)
            if retry.failed_calls is None:  # formats 1 to 3
                during = (f for f in failed if (began.seq if began else 0) < f.seq < retry.seq)
                fatal = (f.seq for f in during if f.failure.message == retry.failure.message)
                survived.discard(max(fatal, default=0))
        return survived

    def apply(self, event: Event) -> None:
        if event.type in _WAKE_EVENTS:
            self.wake_times.append(event.time)
        match event.type:
            case "StepCompleted" | "StepFailed" | "StepCancelled":
                self.outcome = event
            case "CallStarted":
                call = self.calls.setdefault(event.key, Call(event, event, event.time))
                call.since = event.time if call.outcome else call.since
                call.started, call.outcome = event, None
            case "CallCompleted" | "CallFailed" | "CallDoubted" | "CallSettled":
                call = self.calls[event.key]
                call.outcome = event
                if event.type == "CallFailed":
                    call.failed = event.seq
                    if event.failure.kind != "cancelled":
                        call.error_seqs += (event.seq,)
                elif event.type == "CallCompleted":
                    self.crashes = 0
            case "StepAssigned":
                self.assigned, self.outcome, self.withdrawn, self.crashes = event, None, 0, 0
            case "StepResumed":
                self.resumed = event
                self.crashes += event.crashed
            case "StepRetried":
                self.retries.append(event)
            case "FileSaved":
                self.files[event.file.name] = Saved(event.seq, event.file)
            case "WorkspaceSaved":
                self.workspace = event
                self.files = {file.name: Saved(event.seq, file) for file in event.files}
            case "StepWithdrawn" | "MissionCompleted" | "MissionFailed" | "MissionCancelled":
                self.withdrawn = self.withdrawn or event.seq
            case "ApprovalRequested":
                self.approvals[event.key] = Approval(event)
            case "ApprovalDecided":
                self.approvals[event.key].decided = event
            case "ThoughtFormed" | "ActionChosen" | "ObservationMade" | "UsageReported":
                self.told.add(event.key)
            case "CallbackReceived":
                self.callbacks[event.ordinal] = event
            case _:
                pass


def fold_step(steps: dict[str, Step], event: Event) -> None:
    if step := steps.get(event.path):
        step.apply(event)
    elif event.type == "StepAssigned":
        steps[event.path] = Step(event)
    elif event.type in ENDINGS:
        for step in steps.values():
            if step.outcome is None:
                step.apply(event)


class Mission:
    def __init__(self, events: Iterable[Event]) -> None:
        first, *rest = events
        assert isinstance(first, MissionRegistered)
        self.id = first.mission
        self.registered = first
        self.started: MissionStarted | None = None
        self.ending: Ending | None = None
        self.erased = False
        self.steps: dict[str, Step] = {}  # by path, in the order of their assignment
        for event in rest:
            self.apply(event)

    def apply(self, event: Event) -> None:
        fold_step(self.steps, event)
        match event.type:
            case "MissionStarted":
                self.started = event
            case "MissionCompleted" | "MissionFailed" | "MissionCancelled":
                self.ending = event
            case "MissionErased":
                self.erased = True
            case _:
                pass

    @property
    def status(self) -> Status:
        if self.ending:
            return ENDINGS[self.ending.type]
        if not self.started:
            return "registered"
        stuck = any(not self.steps[doubt.path].outcome for _, doubt in self.doubts)
        return "waiting" if stuck or self.approvals else "running"

    @property
    def approvals(self) -> list[ApprovalRequested]:
        """Those that wait."""
        steps = (step for step in self.steps.values() if not step.outcome and not self.ending)
        return [one.requested for s in steps for one in s.approvals.values() if not one.decided]

    @property
    def doubts(self) -> list[tuple[CallStarted, CallDoubted]]:
        calls = (call for step in self.steps.values() for call in step.calls.values())
        return [(c.started, c.outcome) for c in calls if isinstance(c.outcome, CallDoubted)]

    @property
    def with_asks(self) -> dict[str, list[Step]]:
        """Each visit of a workflow's step, by path, followed by all the asks beneath it."""
        found: dict[str, list[Step]] = {}
        for path, step in self.steps.items():
            found.setdefault(path.partition("/")[0], []).append(step)
        return found

    @property
    def files(self) -> dict[tuple[str, str], File]:
        """The latest saved files, by step and name."""
        saved = ((path, one) for path, step in self.steps.items() for one in step.files.values())
        ordered = sorted(saved, key=lambda pair: pair[1].seq)
        ordered = [] if self.erased else ordered
        return {(step_of(path), one.file.name): one.file for path, one in ordered}
