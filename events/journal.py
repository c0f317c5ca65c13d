"""The journal of one attempt at a step: it answers the calls that it knows and records the rest."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextvars import Context
from dataclasses import replace
from functools import cached_property
from typing import Any

from . import branches, failures
from .call_errors import CallErrors
from .call_hints import HintBuilder
from .call_history import CallHistory, get_evidence, is_failed_divergence
from .call_index import RecordedCall
from .call_intents import IntentBuilder
from .call_matcher import CallMatcher, Divergence
from .call_sender import CallSender, Gate, enclosing
from .call_terms import Check, PackBody, Perform, Terms
from .content import describe
from .divergence_holds import END_OF_STEP, DivergenceHolds
from .errors import CallError, FatalError
from .folds import Call, Step
from .model import (
    CallCompleted,
    CallDoubted,
    CallFailed,
    CallKind,
    Effect,
    Event,
)
from .node_executions import list_node_executions
from .node_runs import NodeRun, NodeRuns
from .repeat_guard import RepeatGuard, describe_repeat, permit_repeat
from .rows import moment
from .write_evidence import run_nested_call
from .writer import Writer

type Screen = Callable[["Journal", Terms], Awaitable[None]]

_MAX_STALL_SECONDS = 30


class Journal:
    def __init__(
        self,
        step: Step,
        writer: Writer,
        gate: Gate,
        settled: Callable[[Call], Awaitable[None]],
        record: Callable[[Event], Awaitable[None]],
    ) -> None:
        """`settled` waits for a person to settle a call. `record` commits and folds an event."""
        self.record = record
        self._step, self._writer, self._gate, self._settled = step, writer, gate, settled
        self._loop = asyncio.get_running_loop()
        self._attempt_seq = step.attempt
        self._history = CallHistory(step, self._attempt_seq)
        self.root = branches.Branch()
        self.matcher: CallMatcher | None = None  # None if the step has no history
        self._present_seq = 0
        self._keyed_calls: dict[str, tuple[Terms, Call]] = {}  # by the code's `key`
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._callers: set[asyncio.Task[Any]] = set()
        self._closed = self._has_held = False
        self.cancelling = False  # the step's timeout or cancel has reached the code
        self.fatal_error: FatalError | None = None  # a person settled a divergence as failed
        self.screen: Screen | None = None  # of a fork: it may answer a call, or hold it up

    # These are built on first use, since many steps make no call.
    @cached_property
    def _sender(self) -> CallSender:
        return CallSender(self._step, self._writer, self._gate, self.record)

    @cached_property
    def _intents(self) -> IntentBuilder:
        return IntentBuilder(self._step, self._writer)

    @cached_property
    def _holds(self) -> DivergenceHolds:
        return DivergenceHolds(self._step, self._writer, self._intents, self._settled, self.record)

    @cached_property
    def _hints(self) -> HintBuilder:
        return HintBuilder(self._writer.masker.digest)

    _repeats = cached_property(lambda _: RepeatGuard())
    _node_runs = cached_property(lambda _: NodeRuns())
    errors = cached_property(lambda _: CallErrors())

    async def load_history(self, skip_earlier_attempts: bool = False) -> None:
        """`skip_earlier_attempts` is for code that does not make those attempts' calls again."""
        step = self._step
        if not step.calls:
            return
        if failed := next(filter(is_failed_divergence, step.calls.values()), None):
            self.fatal_error = _build_divergence_error(failed)
        calls = await self._history.load_calls(self._writer)
        for call in calls if skip_earlier_attempts else ():
            if call.start_seq < self._attempt_seq:
                call.expected = call.guarded = False
        other_seqs = [step.withdrawn] if step.withdrawn else []
        self.matcher = self._build_matcher(calls, other_seqs)
        # A new call comes after all that this attempt did before it was interrupted.
        seqs = [*other_seqs, *(call.outcome_seq for call in calls)]
        self._present_seq = max((seq + 1 for seq in seqs if seq > self._attempt_seq), default=0)

    def _build_matcher(self, calls: list[RecordedCall], other_seqs: list[int]) -> CallMatcher:
        max_stall_seconds = min(self._step.assigned.timeout / 4, _MAX_STALL_SECONDS)
        return CallMatcher(calls, self._writer.outline, 1, max_stall_seconds, other_seqs)

    async def wait_for_turn(self, seq: int) -> None:
        if self.matcher and seq:
            await self.matcher.wait_for_turn(seq)

    def pass_over(self, key: str) -> bool:
        """If the call with this key is answered, expect none of those whose keys begin with it."""
        last = self.matcher and self.matcher.find_by_label(f"={key}")
        if not self.matcher or not last or not last.outcome_seq:
            return False
        for recorded in self.matcher.calls:
            if recorded.label.startswith(f"={key} ") and not recorded.claimed:
                self.matcher.release(recorded)
                if get_evidence(call := self._step.calls[recorded.id]) not in (None, "not_applied"):
                    self._repeats.add_write(recorded, call)
        return True

    async def call(
        self,
        name: str,
        request: object,
        effect: Effect,
        perform: Perform,
        key: str | None = None,
        body: PackBody = lambda: None,
        kind: CallKind | None = None,
        check: Check | None = None,
        *,
        captured: Mapping[str, Any] | None = None,
        code_version: str | None = None,
        wait_for_settlement: bool = False,
        idempotency_key: str | None = None,
        screened: bool = True,
    ) -> Any:
        """Answer a call from the log, or make it.

        `request` must be the same on a resume. `body` packs what is only for the record.
        `captured` are values that tell equal calls apart, in the source of `code_version`.
        With `wait_for_settlement`, a write that gets no response waits for a person, and raises
        nothing. `idempotency_key` is the one that the request carries. A call that is not
        `screened` is never answered by a fork's parent.
        """
        if asyncio.get_running_loop() is not self._loop:
            raise CallError(f"Call {name} must be made on the step's own event loop.")
        if enclosing.get():
            return await run_nested_call(
                name, lambda: describe(request), effect, lambda: perform(None)
            )
        if self._closed:
            raise asyncio.CancelledError
        # A thread that the user started has no context.
        branch = branches.current.get() or self.root.child("thread", Context())
        described = describe(request)
        hints = self._hints.build_hints(captured) if captured else {}
        code_version = code_version if hints else None
        if key is None:
            branch.add_caller_hints(self._hints, hints, f"{name} {described}")
        label = branch.label(name) if key is None else f"={key}"
        terms = Terms(name, label, key, described, hints, effect, perform, body, kind, check)
        terms.wait_for_settlement, terms.code_version = wait_for_settlement, code_version
        terms.cleanup = self.cancelling or branches.is_handling_error()
        if idempotency_key:
            terms.idempotency_key = self._hints.digest_text(idempotency_key)
        caller = asyncio.current_task()
        assert caller
        if self.screen and screened:
            await self.screen(self, terms)
        self._callers.add(caller)
        inside = branches.current.set(None)
        try:
            if key is not None:
                async with self._locks[key]:
                    return await self._dispatch_call(terms)
            if list_node_executions() and (node := self._node_runs.get_current_run()):
                return await self._dispatch_node_call(terms, node)
            return await self._dispatch_call(terms)
        finally:
            branches.current.reset(inside)
            self._callers.discard(caller)

    async def _dispatch_node_call(self, terms: Terms, node: NodeRun) -> Any:
        identity = await terms.get_identity(self._writer)
        node_key = identity.signature, identity.captured_hints
        if call := node.claim_call(node_key):
            return await self._read_outcome(call)
        return await self._dispatch_call(terms, (node, node_key))

    async def _dispatch_call(
        self, terms: Terms, node: tuple[NodeRun, Hashable] | None = None
    ) -> Any:
        call, first_use = await self._find_call(terms, node)
        if call and node:
            node[0].add_call(node[1], call)
        key = call.first.key if call else self._intents.allocate_key(terms)
        abandoned = False
        try:
            return await self._finish_call(terms, key, first_use)
        except asyncio.CancelledError:
            abandoned = True
            raise
        except Exception as error:
            if failed := self._step.calls.get(key):
                self.errors.add_error(error, failed)
            raise
        finally:
            if made := self._step.calls.get(key):
                if node and not call:
                    node[0].add_call(node[1], made)
                if terms.user_key is not None:
                    self._keyed_calls[terms.user_key] = terms, made
                if terms.effect == "write":
                    await self._track_write(terms, made, abandoned)

    async def _track_write(self, terms: Terms, call: Call, abandoned: bool) -> None:
        """Remember a write whose outcome is unknown, so that an equal call does not repeat it."""
        outcome = call.outcome
        if type(outcome) is CallCompleted and not outcome.evidence and not call.first.replaces:
            return
        if call.started.diverged and not getattr(outcome, "result", None):
            return
        unsettled = abandoned and isinstance(call.outcome, CallDoubted | None)
        abandoned = unsettled or getattr(call.outcome, "decision", None) == "fail"
        if abandoned or get_evidence(call) not in (None, "not_applied"):
            self._repeats.add_write(await terms.get_identity(self._writer), call, abandoned)
        elif call.first.replaces:
            self._repeats.remove_write(await terms.get_identity(self._writer))

    async def _find_call(
        self, terms: Terms, node: tuple[NodeRun, Hashable] | None
    ) -> tuple[Call | None, bool]:
        """Return the recorded call of `terms`, if any, and whether this run meets it first."""
        if self.fatal_error:
            raise self.fatal_error
        if terms.user_key in self._keyed_calls:
            earlier, call = self._keyed_calls[terms.user_key]
            old, new = [await one.get_identity(self._writer) for one in (earlier, terms)]
            if old.signature == new.signature:
                return call, False
        else:
            call = None
        while self.matcher:
            found = await self.matcher.match(await terms.get_identity(self._writer))
            if found is None:
                break
            if isinstance(found, RecordedCall):
                return await self._accept_match(terms, found), True
            if held := await self._hold_divergence(terms, found):
                return held, True
        if node and terms.effect != "read":
            call = node[0].pop_changed_write(node[1], self._writer.masker.mask_text(terms.name))
        while call:  # only a person lifts a hold that the matcher did not raise
            if held := await self._hold_call(terms, call):
                return held, True
        return None, True

    async def _accept_match(self, terms: Terms, recorded: RecordedCall) -> Call:
        await self._holds.withdraw_hold(recorded.id)
        return self._step.calls[recorded.id]

    async def _hold_divergence(self, terms: Terms, divergence: Divergence) -> Call | None:
        """Return the call that a person has settled, or None if the history matches after all."""
        assert self.matcher
        recorded = divergence.recorded
        try:
            held = await self._hold_call(terms, self._step.calls[recorded.id])
        finally:
            self.matcher.cancel_divergence(divergence)
        if held and not is_failed_divergence(held):
            self.matcher.release(recorded)
            self.matcher.release_reads()
        return held

    async def _hold_call(self, terms: Terms, recorded: Call) -> Call | None:
        self._has_held = True
        return await self._holds.hold_call(terms, recorded)

    async def _finish_call(self, terms: Terms, key: str, first_use: bool) -> Any:
        """Take the call through its tries and doubts until it has an outcome."""
        while True:
            if self.fatal_error:
                raise self.fatal_error
            call = self._step.calls.get(key)
            if call and self._history.is_answered(call):
                return await self._answer_call(call)
            if call and isinstance(call.outcome, CallDoubted):
                await self._settled(call)
                continue
            if call and first_use and self._history.was_abandoned(call):
                # The code gets the time to cancel it again. It may not, if it fails elsewhere now.
                assert call.outcome
                await self.wait_for_turn(call.outcome.seq)
                await asyncio.sleep(1 + 1.5 * (call.outcome.time - call.since).total_seconds())
            if call and call.outcome is None and call.started.effect == "write":
                if not first_use:
                    await self._find_repeated_write(terms)
                if call.started.held or not permit_repeat(call, terms):
                    reason = "a crash or a timeout came before the answer"
                    await self._sender.put_in_doubt(call, reason, terms.check)
                    continue
            await self.wait_for_turn(self._present_seq)
            if self._gate.shut or self._closed:
                await asyncio.Future()
            if terms.effect == "write" and await self._hold_repeat(terms, key):
                continue
            answer = await self._sender.send(self._intents.build_intent(terms, key), terms)
            if answer is not None:
                return answer[0]

    async def _find_repeated_write(self, terms: Terms) -> Call | None:
        """Return the equal write of this run whose outcome is unknown."""
        if terms.name not in self._repeats.names:
            return None
        earlier = self._repeats.find_write(await terms.get_identity(self._writer))
        if earlier and earlier.abandoned and not permit_repeat(earlier.call, terms):
            raise CallError(
                f"Call {terms.name} is not sent again: it got no answer, and may have happened."
            )
        return earlier and earlier.call

    async def _hold_repeat(self, terms: Terms, key: str) -> bool:
        """Put the next try in doubt if an earlier one may have had an effect."""
        if earlier := self._step.calls.get(key):
            if not isinstance(earlier.outcome, CallFailed):
                return False
            retries = self._step.retries
            asks_person = any(
                one.unanswered_call == key and one.seq > earlier.failed for one in retries
            )
            if not asks_person and permit_repeat(earlier, terms):
                return False
        elif earlier := await self._find_repeated_write(terms):
            terms.replaces = earlier.first.key
            terms.origin = earlier.first.origin or earlier.first.key
            if permit_repeat(earlier, terms):
                return False
        else:
            return False
        reason = describe_repeat(earlier)
        await self.record(self._intents.build_intent(terms, key, held=True))
        await self._sender.put_in_doubt(self._step.calls[key], reason, terms.check)
        return True

    async def _answer_call(self, call: Call) -> Any:
        assert call.outcome
        try:
            result = await self._read_outcome(call)
        except Exception:
            await self.wait_for_turn(call.outcome.seq)
            raise
        await self.wait_for_turn(call.outcome.seq)
        return result

    async def _read_outcome(self, call: Call) -> Any:
        outcome = call.outcome
        assert outcome and not isinstance(outcome, CallDoubted)
        if isinstance(outcome, CallFailed):
            raise await failures.rebuild(outcome.failure, self._writer)
        if outcome.result is not None:
            return (await self._writer.unpack(outcome.result))[0]
        if not call.started.diverged:
            raise CallError(f"Call {call.started.name} was in doubt and was settled as failed.")
        self.fatal_error = _build_divergence_error(call)
        raise self.fatal_error

    async def hold_early_end(self, error: BaseException | None) -> None:
        """Hold a resumed step whose code ends without a write that it made before the restart."""
        resumed = self._step.resumed
        if not self.matcher or not resumed or self._step.withdrawn or self.fatal_error:
            return
        if not any(one.start_seq < resumed.seq for one in self.matcher.list_unclaimed_writes()):
            return
        request = describe({"error": failures.summarise(error)} if error else {})
        terms = Terms(
            END_OF_STEP, END_OF_STEP, None, request, {}, "read", _return_none, lambda: None
        )
        terms.kind = "own"
        # It is blocked by the same calls as a write.
        identity = replace(await terms.get_identity(self._writer), effect="write")
        while found := await self.matcher.match(identity):
            if not isinstance(found, Divergence):
                held = self._step.calls[found.id]
            elif not (held := await self._hold_divergence(terms, found)):
                continue
            return await self._finish_call(terms, held.first.key, True)

    async def finish_writes(self) -> None:
        """The code has returned. Take no new call, and let the writes that it left running end."""
        self._closed = True
        if self._callers and self._sender.writes:
            await asyncio.wait(self._sender.writes)

    async def close(self, timeout_seconds: float) -> None:
        """Cancel the calls still running, and wait until all that they recorded is folded."""
        self._closed = True
        if callers := set(self._callers):
            for caller in callers:
                caller.cancel()
            await asyncio.wait(callers, timeout=timeout_seconds)
        if self.matcher:
            self.matcher.close()
        if (latest := self._writer.latest) and not latest.done():
            await asyncio.wait([latest])
        if self.matcher or self._has_held:
            await self._holds.withdraw_all()


def _build_divergence_error(held: Call) -> FatalError:
    return FatalError(f"The step diverged from its history at '{held.first.name}' and was failed.")


async def _return_none(call: Call | None) -> None:
    return None


def record(apply: Callable[[Event], None], writer: Writer, event: Event) -> asyncio.Future[None]:
    """Commit a new event, set its seq and time, and fold it, even if the caller is cancelled."""
    folded: asyncio.Future[None] = asyncio.Future()

    def fold(receipt: asyncio.Future[tuple[int, int]]) -> None:
        if not (refusal := receipt.exception()):
            seq, time = receipt.result()
            vars(event).update(seq=seq, time=moment(time))  # a copy would cost a tenth of a call
            apply(event)
        if not folded.done():
            folded.set_exception(refusal) if refusal else folded.set_result(None)

    writer.append(event).add_done_callback(fold, context=Context())
    return folded
