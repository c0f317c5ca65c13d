"""A mission's head: the fold of its envelopes that decides which events the log still takes."""

from dataclasses import dataclass

import orjson

from .errors import ConflictError
from .meter import Meter
from .model import ENDINGS, STEP_OUTCOMES, Scope, Status, step_of, within
from .requests import Outline, Summary
from .rows import SLOTS, Draft, Row

ROWS_KEPT = 1_000
# Begins the key of an exchange that a worker records for a request that the recorder lost. After
# it, the log admits one more `ExchangeStarted` of that try: the late request's, or its resend's.
LOST_EXCHANGE_PREFIX = "lost-"


@dataclass(slots=True)
class OpenStep:
    agent: str
    lease: int  # the seq of the event that gave the step to its present owner
    withdrawn: bool = False


class Head:
    def __init__(self, first: Row) -> None:
        self.id = first.mission
        self.first = first
        self.started: int | None = None
        self.ending: Row | None = None
        self.last, self.closed = first, False
        self._is_imported = False
        self._rows: list[Row] = []  # the latest, which is all that a follower needs
        self.open: dict[str, OpenStep] = {}
        self.doubts: dict[str, str] = {}  # a call's key, and its step's path
        self.approvals: dict[str, str] = {}  # likewise, for those that wait
        registered = orjson.loads(first.payload)
        self.session: str | None = registered.get("session")
        self._title: str = registered.get("title", "")
        self.allowed: dict[str, Scope] = dict.fromkeys(registered.get("allowed", ()), "session")
        self.meter = Meter(registered.get("budget", {}))
        self.outputs: dict[str, Row] = {}  # the workflow's completed steps, by path
        self._agent = "start"
        self._results: dict[str, Row | None] = {}  # by step, in the order of assignment
        self._succeeded: set[str] = set()
        self._given_up: set[int] = set()  # the seqs of the tries that may start no exchange
        self._resent_tries: set[int] = set()  # the seqs of the tries that have a lost exchange
        self._slots: dict[tuple[str, str, str, int], tuple[str, int, int]] = {}
        self.apply(first)

    @property
    def status(self) -> Status:
        if self.ending:
            return ENDINGS[self.ending.type]
        if self.started is None:
            return "registered"
        return "waiting" if (self.doubts or self.approvals) and self._stuck() else "running"

    def _stuck(self) -> set[str]:
        """The open steps that wait for a person."""
        return self.open.keys() & [*self.doubts.values(), *self.approvals.values()]

    def _ran(self, now: int) -> int:
        return now - self.last.time if self.status == "running" else 0

    @property
    def conducted(self) -> bool:
        return self.started is not None and self.ending is None

    @property
    def live(self) -> bool:
        """An actor owes this mission an event. A cancelled step owes one until it has stopped."""
        return self.conducted or bool(self.open)

    @property
    def busy(self) -> bool:
        """Something can happen without a person."""
        stuck = self._stuck()
        return self.status == "running" or any(
            not any(within(doubt, path) for doubt in stuck) for path in self.open
        )

    def summary(self) -> Summary:
        usd, tokens, *_ = self.meter.spent
        return Summary(
            self.id,
            self.first.position,
            self.last.position,
            self.status,
            self.live,
            len(self.doubts),
            self.first.time,
            self.started,
            self.ending and self.ending.time,
            self._agent,
            sum(row is not None for row in self._results.values()),
            self.session,
            *(("", 0, 0) if self.last.type == "MissionErased" else (self._title, usd, tokens)),
            self._is_imported,
        )

    def outline(self) -> Outline:
        outcomes = [row for row in self._results.values() if row]
        return Outline(
            self.status,
            self._agent,
            self.first,
            outcomes,
            self.ending,
            len(self.doubts),
            len(self.approvals),
            dict(self.allowed),
            self.meter.spent,
        )

    def rows(self, after: int, limit: int) -> list[Row] | None:
        """None if some of them are only on disk."""
        start = after + 1 - self._rows[0].seq
        return self._rows[start : start + limit] if start >= 0 else None

    def receipt(self, draft: Draft) -> tuple[int, int] | None:
        """The seq and time of this very draft, if it was committed before and is sent again."""
        taken = self._slots.get((SLOTS[draft.type], draft.path, draft.key, draft.ordinal))
        return taken[1:] if taken and taken[0] == draft.digest else None

    def check_lease(self, lease: tuple[str, int] | None) -> None:
        if lease and ((step := self.open.get(lease[0])) is None or step.lease != lease[1]):
            raise ConflictError(f"Step {lease[0]} has ended or was given to another process.")

    def admit(self, drafts: list[Draft], lease: tuple[str, int] | None, now: int) -> None:
        self.check_lease(lease)
        for draft in drafts:
            if draft.type == "ExchangeStarted" and draft.cause in self._given_up:
                raise ConflictError("Its call was put in doubt or resent, and may have been made.")
            if self.closed and draft.type != "MissionErased":
                raise ConflictError("The mission is erased or imported, and takes no more events.")
            if draft.type == "ApprovalDecided" and draft.key not in self.approvals:
                raise ConflictError("That approval no longer waits.")
            if (SLOTS[draft.type], draft.path, draft.key, draft.ordinal) in self._slots:
                what = "That call is settled" if draft.key else f"The mission is {self.status}"
                raise ConflictError(f"{what} already.")
            if self.ending and not lease and draft.type in ("MissionStarted", "StepAssigned"):
                raise ConflictError(f"The mission is {self.status} already.")
            if draft.key in self._succeeded:
                raise ConflictError("That call has succeeded already.")
            if self.meter.limits:
                self.meter.admit(draft, self._ran(now))

    def apply(self, row: Row) -> None:
        kind, path = row.type, row.path
        self.meter.apply(row, self._ran(row.time))
        self.last = row
        self._slots[SLOTS[kind], path, row.key, row.ordinal] = row.digest, row.seq, row.time
        self._rows.append(row)
        if len(self._rows) > ROWS_KEPT:
            del self._rows[: ROWS_KEPT // 2]
        if kind == "StepAssigned":
            self.open[path] = OpenStep(row.agent, row.seq)
            if "/" not in path:
                self._agent = step_of(path)
                self._results.setdefault(self._agent)
        elif kind in STEP_OUTCOMES:
            self.open.pop(path, None)
            if self.approvals:
                self.approvals = {key: own for key, own in self.approvals.items() if own != path}
            if "/" not in path:
                self._results[step_of(path)] = row
                if kind == "StepCompleted":
                    self.outputs[path] = row
        elif kind == "CallCompleted":
            self._succeeded.add(row.key)
        elif kind == "StepResumed":
            self.open[path].lease = row.seq
        elif kind == "StepWithdrawn" and path in self.open:
            self.open[path].withdrawn = True
        elif kind == "CallDoubted":
            self.doubts[row.key] = path
            self._given_up.add(row.cause)
        elif kind == "ExchangeStarted":
            if row.key.startswith(LOST_EXCHANGE_PREFIX):
                self._resent_tries.add(row.cause)
            elif row.cause in self._resent_tries:
                self._given_up.add(row.cause)
        elif kind == "CallSettled":
            self.doubts.pop(row.key, None)
        elif kind == "ApprovalRequested" and not self.ending:
            self.approvals[row.key] = path
        elif kind == "ApprovalDecided":
            del self.approvals[row.key]
            decided = orjson.loads(row.payload)
            if (
                decided.get("scope", "call") != "call"
                and self.allowed.get(decided["tool"]) != "session"
            ):
                self.allowed[decided["tool"]] = decided["scope"]
        elif kind in ("MissionErased", "MissionImported"):  # it is only a record from here on
            self.session, self.closed = None, True
            self._is_imported |= kind == "MissionImported"
            self.doubts.clear()
        elif kind == "MissionStarted":
            self.started = row.time
        elif kind in ENDINGS:
            self.ending = row
            self.approvals.clear()
