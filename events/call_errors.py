"""Traces the exception that ended an attempt back to the calls that raised it."""

from typing import Any

from .call_history import get_evidence
from .folds import Call
from .model import CallFailed

_MAX_KEPT_ERRORS = 10_000


class CallErrors:
    def __init__(self) -> None:
        self._errors: dict[int, tuple[BaseException, Call]] = {}  # by the exception's id

    def add_error(self, error: BaseException, call: Call) -> None:
        self._errors[id(error)] = error, call
        if len(self._errors) > _MAX_KEPT_ERRORS:
            del self._errors[next(iter(self._errors))]

    def find_failed_calls(self, error: BaseException) -> list[Call]:
        """Return the calls whose errors the code let through as `error`, or wrapped in it."""
        calls: list[Call] = []
        causes, seen = [(error, True)], set[int]()
        for cause, is_explicit in causes:
            if id(cause) in seen:
                continue
            seen.add(id(cause))
            if id(cause) in self._errors:
                call = self._errors[id(cause)][1]
                # An error that was only being handled may have had a fallback, which has run.
                if is_explicit or get_evidence(call) == "unanswered":
                    calls.append(call)
                continue
            members: Any = cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()  # pyright: ignore
            causes += [(one, is_explicit) for one in (*members, cause.__cause__) if one]
            causes += [(cause.__context__, False)] if cause.__context__ else []
        return [call for call in calls if isinstance(call.outcome, CallFailed)]

    def find_unanswered_cause(self, error: BaseException) -> Call | None:
        """Return the write with no response whose error the code did not handle."""
        calls = self.find_failed_calls(error)
        return next((call for call in calls if get_evidence(call) == "unanswered"), None)
