"""Reads a step's recorded calls as the matcher needs them."""

import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import batched

from .call_index import RecordedCall, RequestDigest, digest_request
from .folds import Call, Step
from .model import CallCompleted, CallFailed, CallSettled, CallStarted
from .values import Value
from .writer import Writer

_BATCH_SIZE = 256


async def reveal_identities(
    writer: Writer, calls: Sequence[tuple[str, str, Value]]
) -> list[tuple[str, str, RequestDigest]]:
    """Turn each stored name, label and request into the true name and label, and a digest."""
    identities: list[tuple[str, str, RequestDigest]] = []
    for batch in batched(calls, _BATCH_SIZE, strict=False):
        requests = await writer.shown([request for _, _, request in batch])
        names = json.dumps([(name, label) for name, label, _ in batch])
        text = await writer.reveal("\n".join([names, *requests]).encode(), in_json=True)
        names, *requests = text.decode().split("\n")
        pairs = zip(json.loads(names), requests, strict=True)
        identities += [(name, label, digest_request(request)) for (name, label), request in pairs]
    return identities


def get_user_key(label: str, suffix: int | None) -> str | None:
    """Return the `key` that the code gave a call, from the call's label."""
    key = label.removesuffix(f"~{suffix}") if suffix else label
    return key[1:] if key.startswith("=") else None


def _get_task_path(label: str) -> str:
    return label.rpartition("/")[0]


def get_evidence(call: Call) -> str | None:
    """Return what is known about the latest try of a write that did not clearly succeed."""
    outcome = call.outcome
    if call.started.effect != "write" or not isinstance(outcome, CallFailed | CallCompleted):
        return None
    if isinstance(outcome, CallFailed) and outcome.evidence is None:  # as in formats 1 to 3
        return "not_applied" if outcome.failure.kind == "cancelled" else "unknown"
    return outcome.evidence


def is_open_divergence(call: Call) -> bool:
    return bool(call.started.diverged) and not isinstance(call.outcome, CallSettled)


def is_failed_divergence(call: Call) -> bool:
    return bool(call.started.diverged) and getattr(call.outcome, "decision", None) == "fail"


def may_have_effect(call: Call) -> bool:
    if call.started.effect == "read" or get_evidence(call) == "not_applied":
        return False
    if isinstance(call.outcome, CallSettled):
        sent = not call.started.diverged
        return call.outcome.decision == "result" or (call.outcome.decision == "fail" and sent)
    return not call.started.diverged


class CallHistory:
    """The calls of a step, as the attempt that began at `attempt_seq` meets them."""

    def __init__(self, step: Step, attempt_seq: int) -> None:
        self._step, self._attempt_seq = step, attempt_seq
        self._survived = step.survived()

    def is_answered(self, call: Call) -> bool:
        """Return whether the recorded outcome stands. A retry makes most failed calls again."""
        match call.outcome:
            case CallFailed(seq=seq, failure=failure):
                return self._is_failure_kept(seq) and failure.kind != "cancelled"
            case CallSettled(decision=decision):
                return decision in ("result", "fail")
            case outcome:
                return isinstance(outcome, CallCompleted)

    def was_abandoned(self, call: Call) -> bool:
        """Return whether the code cancelled this call and went on, as it will again."""
        return isinstance(call.outcome, CallFailed) and self._is_failure_kept(call.failed)

    def _is_failure_kept(self, seq: int) -> bool:
        return seq > self._attempt_seq or seq in self._survived

    def find_failure_handlers(self) -> set[str]:
        """Return the keys of the calls that an earlier attempt made because it was failing.

        Such a call, in an `except` or `finally` block, is not made by an attempt that succeeds.
        """
        calls = self._step.calls
        attempt_ends = sorted({*(retry.seq for retry in self._step.retries), self._attempt_seq})
        # By attempt and task path: the first failure, in or under that task, that is not kept.
        failure_seqs: dict[tuple[int, str], int] = {}
        errors = sorted(
            (seq, call.first.label) for call in calls.values() for seq in call.error_seqs
        )
        for seq, path in (error for error in errors if not self._is_failure_kept(error[0])):
            while path:
                path = _get_task_path(path)
                failure_seqs.setdefault((bisect_right(attempt_ends, seq), path), seq)

        def is_handler(first: CallStarted) -> bool:
            path = "" if first.effect == "read" else _get_task_path(first.label)
            failure_seq = failure_seqs.get((bisect_right(attempt_ends, first.seq), path), first.seq)
            return first.seq < self._attempt_seq and (first.cleanup or first.seq > failure_seq)

        return {key for key, call in calls.items() if is_handler(call.first)}

    def _measure_delays(self, calls: Sequence[Call]) -> Iterator[float]:
        """Yield the time from the previous outcome in each call's task to the call's start."""
        outcome_times: dict[str, datetime] = {}  # by task path
        wake_times = self._step.wake_times
        for call in calls:
            path = task_path = _get_task_path(call.first.label)
            while path and path not in outcome_times:
                path = _get_task_path(path)
            since = outcome_times.get(path, self._step.assigned.time)
            if index := bisect_right(wake_times, call.first.time):
                since = max(since, wake_times[index - 1])
            yield max((call.first.time - since).total_seconds(), 0)
            outcome_times[task_path] = (call.outcome or call.started).time

    async def load_calls(self, writer: Writer) -> list[RecordedCall]:
        calls = [
            call
            for call in self._step.calls.values()
            if not is_open_divergence(call) and getattr(call.outcome, "decision", "") != "withdrawn"
        ]
        stored = [(call.first.name, call.first.label, call.first.request) for call in calls]
        identities = await reveal_identities(writer, stored)
        handlers = self.find_failure_handlers()
        accepted = [
            call.first for call in calls if call.first.diverged and not is_failed_divergence(call)
        ]
        replaced = {first.replaces for first in accepted}
        # A person chose to go on from a divergence, so the reads before that no longer apply.
        diverged_seq = max((first.seq for first in accepted), default=0)
        recorded: list[RecordedCall] = []
        for call, (name, label, digest), delay_seconds in zip(
            calls, identities, self._measure_delays(calls), strict=True
        ):
            first, answered = call.first, self.is_answered(call)
            is_current = call.started.seq > self._attempt_seq
            if may_have_effect(call):
                guarded = first.key not in replaced
                expected = guarded and (is_current or first.key not in handlers)
            else:
                applies = first.seq >= diverged_seq
                guarded = applies and is_current and first.effect == "read"
                expected = applies and (is_current or (answered and first.key not in handlers))
            recorded.append(
                RecordedCall(
                    name=name,
                    request_digest=digest,
                    effect=first.effect,
                    label=label,
                    user_key=get_user_key(label, first.label_suffix),
                    hints=first.hints or {},
                    code_version=first.code_version,
                    id=first.key,
                    start_seq=call.started.seq if first.key in handlers else first.seq,
                    outcome_seq=call.outcome.seq if call.outcome and answered else 0,
                    expected=expected,
                    guarded=guarded,
                    delay_seconds=delay_seconds,
                )
            )
        return recorded
