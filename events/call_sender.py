"""Makes one try of a call, with its intent and its outcome on the log."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cached_property
from hashlib import sha256
from typing import Any
from uuid import UUID

from . import failures
from .call_terms import Check, Terms
from .errors import CallError, MissionlogError
from .folds import Call, Step
from .model import CallCompleted, CallDoubted, CallFailed, CallSettled, CallStarted, Event
from .rows import same_try
from .unknown_requests import UnknownRequestIndex
from .values import Failure
from .write_evidence import WriteTracker, current_tracker
from .writer import Writer

enclosing: ContextVar[Call | None] = ContextVar("enclosing", default=None)  # that is being made

CHECK = "the tool's check"
_CHECKED_TRIES = 3  # after which a write that never gets through is left to a person
_CANCELLED = Failure(kind="cancelled", message="The call was cancelled.")


class Gate:
    """Shut when a process is about to stop, so that stopping leaves no write in doubt."""

    def __init__(self) -> None:
        self.shut = False
        self.writes: set[asyncio.Future[None]] = set()


def get_idempotency_key() -> str:
    """Return a UUID that is the same on every try of the call that is being made."""
    if (call := enclosing.get()) is None:
        raise CallError("get_idempotency_key() works only in a function that ctx.call runs.")
    return derive_idempotency_key(call.first.origin or call.first.key)


def derive_idempotency_key(call_key: str) -> str:
    return str(UUID(bytes=sha256(call_key.encode()).digest()[:16], version=4))


def build_doubt(started: CallStarted, reason: str, diff: str | None = None) -> CallDoubted:
    return CallDoubted(**same_try(started), cause=started.seq, reason=reason, diff=diff)


class CallSender:
    def __init__(
        self, step: Step, writer: Writer, gate: Gate, record: Callable[[Event], Awaitable[None]]
    ) -> None:
        self._step, self._writer, self._gate, self._record = step, writer, gate, record
        self.writes: set[asyncio.Future[None]] = set()  # that are in flight

    @cached_property
    def _unknown_requests(self) -> UnknownRequestIndex:
        return UnknownRequestIndex(self._step)

    async def put_in_doubt(self, call: Call, reason: str, check: Check | None) -> None:
        """A doubt that the check settles is committed with its answer, so nobody is asked."""
        events: list[Event] = []
        if check and call.started.ordinal <= _CHECKED_TRIES:
            try:
                found = await check(call)
            except CallError as error:
                reason = self._writer.masker.mask_text(f"{reason}. Its check failed: {error}")
            else:
                settled = CallSettled(
                    **same_try(call.started),
                    cause=call.started.seq,
                    decision="result" if found else "retry",
                    result=found and self._writer.pack_result(found[0])[0],
                    by=CHECK,
                )
                events.append(settled)
        await asyncio.gather(*map(self._record, [self._build_doubt(call, reason), *events]))

    def _build_doubt(self, call: Call, reason: str) -> CallDoubted:
        self._unknown_requests.add_replacement(call)
        requests = self._unknown_requests.get_requests(call.first.key)
        return build_doubt(call.started, reason).model_copy(update={"unknown_requests": requests})

    def _create_tracker(self, key: str, terms: Terms) -> WriteTracker:
        """A try that a person has allowed may repeat the requests of other calls."""
        index, earlier = self._unknown_requests, self._step.calls.get(key)
        is_allowed = earlier is not None and isinstance(earlier.outcome, CallSettled)
        if is_allowed:
            index.remove_call(key)
        is_repeat = None if is_allowed else index.is_repeat
        return WriteTracker(self._writer.masker.digest, terms.required_keys, is_repeat)

    def _index_requests(self, call: Call, tracker: WriteTracker) -> dict[str, str] | None:
        """Return the value of `unknown_requests` for the outcome of `call`."""
        index = self._unknown_requests
        if tracker.has_requests:
            for fingerprint in tracker.list_applied_fingerprints():
                index.remove_fingerprint(fingerprint)
            index.add_requests(call.first.key, tracker.collect_unknown_requests())
        return index.get_requests(call.first.key)

    async def send(self, intent: CallStarted, terms: Terms) -> tuple[Any] | None:
        """Return the try's result in a tuple, or None if it is left in doubt."""
        done: asyncio.Future[None] = asyncio.Future()
        tracker = None
        if intent.effect == "write":
            self.writes.add(done)
            self._gate.writes.add(done)
            tracker = self._create_tracker(intent.key, terms)
        try:
            try:
                await self._record(intent)
            except asyncio.CancelledError:
                await self._record(CallFailed(**same_try(intent), failure=_CANCELLED))
                raise
            call = self._step.calls[intent.key]
            outer_call, outer_tracker = enclosing.set(call), current_tracker.set(tracker)
            try:
                try:
                    result = await terms.perform(call)
                finally:
                    enclosing.reset(outer_call)
                    current_tracker.reset(outer_tracker)
            except asyncio.CancelledError:
                # A write that was sent stays open. A retry or the step's end then puts it in doubt.
                if tracker:
                    self._index_requests(call, tracker)
                else:
                    await self._record(CallFailed(**_get_envelope(call), failure=_CANCELLED))
                raise
            except Exception as error:
                return await self._record_error(call, terms, error, tracker)
            return await self._record_result(call, result, tracker)
        finally:
            done.set_result(None)
            self.writes.discard(done)
            self._gate.writes.discard(done)

    async def _record_error(
        self, call: Call, terms: Terms, error: Exception, tracker: WriteTracker | None
    ) -> tuple[Any] | None:
        """Raise `error` once it is on the log, unless the write is held or its check finds it."""
        failure = failures.record(error, self._writer)
        evidence = tracker.classify_error(error) if tracker else None
        keys = tuple(tracker.idempotency_keys) if tracker else ()
        requests = self._index_requests(call, tracker) if tracker else None
        if evidence == "unanswered" and (terms.check or terms.wait_for_settlement):
            return await self.put_in_doubt(call, failure.message, terms.check)
        if evidence == "unknown" and terms.check:
            try:
                found = await terms.check(call)
            except CallError:
                pass
            else:
                self._unknown_requests.remove_call(call.first.key)
                if found:
                    return await self._record_result(call, found[0], None)
                evidence = "not_applied"
        if evidence == "not_applied" and terms.repeats_key:  # the earlier try may have applied
            evidence, keys = "idempotent", terms.required_keys
        if evidence == "not_applied":
            self._unknown_requests.remove_call(call.first.key)
            requests = None
        await self._record(
            CallFailed(
                **_get_envelope(call),
                failure=failure,
                evidence=evidence,
                idempotency_keys=keys if evidence == "idempotent" else None,
                unknown_requests=requests,
            )
        )
        raise error

    async def _record_result(
        self, call: Call, result: object, tracker: WriteTracker | None
    ) -> tuple[Any] | None:
        envelope = _get_envelope(call)
        if tracker and (requests := self._index_requests(call, tracker)):
            envelope["unknown_requests"] = requests
        try:
            # The code gets the result as a resumed step would: a tuple as a list, and so on.
            value, result = self._writer.pack_result(result)
        except (TypeError, ValueError, RecursionError, MissionlogError) as cause:
            reason = f"its result cannot be recorded: {cause}"
            if call.started.effect == "write":
                return await self._record(self._build_doubt(call, reason))
            error = CallError(f"Call {call.started.name} ran, but {reason}.")
            await self._record(CallFailed(**envelope, failure=failures.record(error, self._writer)))
            raise error from None
        if tracker and (evidence := tracker.classify_result()):
            keys = tuple(tracker.idempotency_keys) if evidence == "idempotent" else None
            envelope |= {"evidence": evidence, "idempotency_keys": keys}
        await self._record(CallCompleted(**envelope, result=value))
        return (result,)


def _get_envelope(call: Call) -> dict[str, Any]:
    return same_try(call.started) | {"cause": call.started.seq}
