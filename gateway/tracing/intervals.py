"""Pairs the event that ends a mission, step, call or exchange with the one that began it."""

from collections.abc import Sequence
from typing import NamedTuple

import orjson

from ...events.model import ANSWERS, ENDINGS, QUESTIONS, STEP_OUTCOMES, asker_of
from ...events.rows import Row

ROOT = 1  # the seq that names a mission's own interval
_CALL_OUTCOMES = {"CallCompleted", "CallFailed", "CallDoubted"}
_NOTES = {"StepRetried", "StepResumed", "StepWithdrawn", *QUESTIONS, *ANSWERS}
_MOST_NOTES = 128  # of a step, which is also the SDK's limit
TELLING = frozenset(
    {"MissionRegistered", "MissionStarted", "StepAssigned", "CallStarted"}
    | {"ExchangeStarted", "ExchangeEnded", *ENDINGS, *STEP_OUTCOMES, *_CALL_OUTCOMES, *_NOTES}
)


class Open(NamedTuple):
    start: Row
    parent: int  # the seq at which the enclosing interval began, or 0
    began: int  # a time
    notes: list[Row]


type Interval = tuple[Open, Row]


class Intervals:
    """A fold of one mission's rows. It keeps only what is open."""

    def __init__(self, registered: Row) -> None:
        self._mission = Open(registered, 0, registered.time, [])
        self._ended = False
        self._steps: dict[str, Open] = {}  # by path
        self._calls: dict[str, Open] = {}  # by key, as are the exchanges
        self._exchanges: dict[str, Open] = {}

    @property
    def over(self) -> bool:
        return self._ended and not self._steps and not self._exchanges

    def _within(self, call: str, path: str) -> int:
        around = self._calls.get(call) or self._steps.get(path)
        return around.start.seq if around else ROOT

    def apply(self, row: Row) -> list[Interval]:
        """The intervals that this row ends."""
        kind, path = row.type, row.path
        ended: Sequence[Open | None] = ()
        if kind in _NOTES and (step := self._steps.get(path)) and len(step.notes) < _MOST_NOTES:
            step.notes.append(row)
        if kind == "StepAssigned":
            parent = row.cause if asker_of(path) else ROOT
            self._steps[path] = Open(row, parent, row.time, [])
        elif kind in STEP_OUTCOMES:
            left = [key for key, call in self._calls.items() if call.start.path == path]
            ended = [*map(self._calls.pop, left), self._steps.pop(path, None)]
        elif kind == "CallStarted":
            ended = [self._calls.pop(row.key, None)]  # a try that a crash cut short
            if not orjson.loads(row.payload).get("held"):
                self._calls[row.key] = Open(row, self._within("", path), row.time, [])
        elif kind in _CALL_OUTCOMES:
            ended = [self._calls.pop(row.key, None)]
        elif kind == "ExchangeStarted":
            parent = self._within(orjson.loads(row.payload).get("call", ""), path)
            self._exchanges[row.key] = Open(row, parent, row.time, [])
        elif kind == "ExchangeEnded":
            ended = [self._exchanges.pop(row.key, None)]
        elif kind == "MissionStarted":
            self._mission = self._mission._replace(began=row.time)
        elif kind in ENDINGS:
            ended, self._ended = [self._mission], True
        return [(one, row) for one in ended if one]
