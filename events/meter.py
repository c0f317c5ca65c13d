"""What a mission has spent, and whether its budget allows one more call."""

from collections import Counter
from typing import Any

import orjson

from .errors import BudgetError
from .requests import Spent
from .rows import Draft, Row

# A broken stream may name only an alias of a model that has a price, so one proves nothing.
MAX_UNPRICED_ESTIMATES = 3


def _counts(event: Draft | Row) -> bool:
    """Within a string of the payload, these quotes would be escaped."""
    if event.type == "ExchangeStarted":  # a CLI's calls to its model are not journaled
        return '"gist":"' in event.payload and '"replayed":true' not in event.payload
    if event.type != "CallStarted":
        return False
    return '"kind":"own"' not in event.payload and '"held":true' not in event.payload


class Meter:
    """It sits where all of a mission's calls pass, so no two agents can take the last one."""

    def __init__(self, limits: dict[str, float]) -> None:
        self.limits = limits
        self._usd, self._tokens, self._microseconds = 0.0, 0, 0
        self._calls: set[str] = set()  # a call that runs again counts once
        self._unpriced_calls = Counter[str]()  # by model
        self._estimated_call_count = 0
        self._unpriced_estimate_count = 0  # since the last priced answer
        self._unpriced_model: str | None = None  # one whose spending a `usd` limit cannot stop

    @property
    def spent(self) -> Spent:
        return Spent(
            round(self._usd, 9),
            self._tokens,
            len(self._calls),
            self._microseconds / 1e6,
            self._unpriced_calls.total(),
            sorted(self._unpriced_calls),
            self._estimated_call_count,
        )

    def apply(self, row: Row, ran: int) -> None:
        """`ran` is the time for which the mission has run since the row before."""
        if row.type != "StepResumed":  # what came before that was downtime
            self._microseconds += ran
        if _counts(row):
            self._calls.add(row.key)
        elif row.type == "ExchangeEnded" and '"usage":{' in row.payload:
            self._add_usage(orjson.loads(row.payload)["usage"])

    def _add_usage(self, usage: dict[str, Any]) -> None:
        self._usd += usage.get("usd", 0)
        self._tokens += usage.get("input_tokens", 0) + usage.get("output_tokens", 0)
        self._estimated_call_count += "estimated" in usage
        if "usd" in usage:
            self._unpriced_estimate_count = 0
            return
        self._unpriced_calls[usage["model"]] += 1
        if not usage.get("output_tokens"):
            return  # an embedding, whose price cannot be set, or a stream with no output
        if "estimated" in usage:
            self._unpriced_estimate_count += 1
        if "estimated" not in usage or self._unpriced_estimate_count >= MAX_UNPRICED_ESTIMATES:
            self._unpriced_model = usage["model"]

    def admit(self, call: Draft, ran: int) -> None:
        if not _counts(call):
            return
        spent = self.spent._asdict()
        spent["seconds"] += ran / 1e6
        spent["calls"] -= call.key in self._calls
        for name, limit in self.limits.items():
            if spent[name] >= limit:
                raise BudgetError(
                    f"{BudgetError.START} is spent: {spent[name]:,.9g} of {limit:,.9g} {name}."
                )
        if self._unpriced_model is not None and self.limits.keys() - {"seconds"} == {"usd"}:
            raise BudgetError(
                f"{BudgetError.START} cannot be kept, since the usd of model"
                f" '{self._unpriced_model}' cannot be counted. Add a limit on calls or tokens,"
                " or set the model's price."
            )
