"""What the scribe counts for monitoring, from its start on."""

from bisect import bisect_left
from collections import Counter, defaultdict

import orjson

from ..events.log import Log
from ..events.requests import COMMIT_BOUNDS, Readings
from ..events.rows import Row


class Vitals:
    def __init__(self) -> None:
        self._events = Counter[str]()
        self._commits, self._seconds = [0] * len(COMMIT_BOUNDS), 0.0
        self._usage = defaultdict[tuple[str, str], float](float)
        self._load_failures: dict[str, str] = {}

    def committed(self, rows: list[Row], seconds: float) -> None:
        self._commits[bisect_left(COMMIT_BOUNDS, seconds)] += 1
        self._seconds += seconds
        self._events.update([row.type for row in rows])
        for row in rows:
            if row.type == "ExchangeEnded" and '"usage":{' in row.payload:
                usage = orjson.loads(row.payload)["usage"]
                for field in ("input_tokens", "output_tokens", "usd"):
                    self._usage[row.agent, field] += usage.get(field, 0)
            elif row.type == "StepFailed" or row.agent in self._load_failures:
                self._track_load_failure(row)

    def _track_load_failure(self, row: Row) -> None:
        """A step's outcome has `code` if its worker has imported the agent's module."""
        if row.type == "CallStarted":
            self._load_failures.pop(row.agent, None)
        elif row.type in ("StepCompleted", "StepFailed"):
            outcome = orjson.loads(row.payload)
            if outcome.get("code"):
                if not outcome.get("reused"):
                    self._load_failures.pop(row.agent, None)
            elif outcome.get("failure", {}).get("kind") in ("fatal", "crashed"):
                self._load_failures[row.agent] = outcome["failure"]["message"]

    def read(self, log: Log, queued: dict[str, int]) -> Readings:
        log.index()
        steps = Counter(step.agent for head in log.live.values() for step in head.open.values())
        missions, doubts = log.store.standing()
        return Readings(
            missions,
            dict(steps),
            queued,
            sum(len(head.approvals) for head in log.live.values()),
            doubts,
            dict(self._events),
            list(self._commits),
            self._seconds,
            dict(self._usage),
            dict(self._load_failures),
        )
