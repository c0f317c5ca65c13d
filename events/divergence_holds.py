"""Holds a call that diverges from its step's history, until a person settles it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from .call_history import is_open_divergence
from .call_intents import IntentBuilder
from .call_sender import build_doubt
from .call_terms import Terms, build_diff
from .errors import ConflictError
from .folds import Call, Step
from .model import ApprovalDecided, CallDoubted, CallSettled, Event
from .rows import same_try
from .writer import Writer

END_OF_STEP = "end of the step"  # the name of the call that is held if the code ends too early


class DivergenceHolds:
    def __init__(
        self,
        step: Step,
        writer: Writer,
        intents: IntentBuilder,
        settled: Callable[[Call], Awaitable[None]],
        record: Callable[[Event], Awaitable[None]],
    ) -> None:
        self._step, self._writer, self._intents = step, writer, intents
        self._settled, self._record = settled, record
        open_calls = filter(is_open_divergence, step.calls.values())
        self._open = {str(call.first.replaces): call for call in open_calls}  # by recorded call

    async def hold_call(self, terms: Terms, recorded: Call) -> Call | None:
        """Show a person that `terms` takes the place of `recorded`, and wait for the decision."""
        replaced_key = recorded.first.key
        intent = self._intents.build_intent(
            terms, None, held=True, diverged=True, replaces=replaced_key
        )
        held = self._open.get(replaced_key)
        if held and (held.first.name, held.first.request) != (intent.name, intent.request):
            await self._withdraw_call(held)
            held = None
        if held is None:
            await self._record(intent)
            held = self._open[replaced_key] = self._step.calls[intent.key]
        if held.outcome is None:
            diff = await build_diff(self._writer, recorded.first, terms, held.first.body)
            reason = f"the code now makes this call where it made {recorded.first.label}"
            if terms.name == END_OF_STEP:
                reason = (
                    f"the code now ends without making the recorded call {recorded.first.label}"
                )
            await self._record(build_doubt(held.started, reason, diff))
        await self._settled(held)
        self._open.pop(replaced_key, None)
        if getattr(held.outcome, "decision", None) == "withdrawn":
            return None
        if (approval := self._step.approvals.get(replaced_key)) and not approval.decided:
            asked = approval.requested
            envelope: dict[str, Any] = same_try(asked) | {"cause": asked.seq}
            with suppress(ConflictError):  # a person was quicker
                await self._record(
                    ApprovalDecided(**envelope, tool=asked.tool, decision="withdrawn")
                )
        return held

    async def _withdraw_call(self, held: Call) -> None:
        if isinstance(doubt := held.outcome, CallDoubted):
            with suppress(ConflictError):  # a person was quicker
                await self._record(
                    CallSettled(**same_try(doubt), cause=doubt.seq, decision="withdrawn")
                )

    async def withdraw_hold(self, recorded_key: str) -> None:
        """The code has made the recorded call after all."""
        if held := self._open.pop(recorded_key, None):
            await self._withdraw_call(held)

    async def withdraw_all(self) -> None:
        for held in list(self._open.values()):
            await self._withdraw_call(held)
