"""The journal of a replay: it answers from the recording, and notes where the code departs."""

import asyncio
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...events.call_index import RecordedCall
from ...events.call_intents import compute_call_key
from ...events.call_matcher import CallMatcher
from ...events.call_sender import Gate
from ...events.call_terms import BODY_DIGESTS, Terms, build_diff, decode_body
from ...events.divergence_holds import END_OF_STEP
from ...events.errors import BudgetError
from ...events.folds import Call, Step
from ...events.journal import Journal
from ...events.likeness import alike, difference, laid_out
from ...events.masking import Masker
from ...events.model import CallStarted, StepFailed
from ...events.recording import Recording
from ...events.requests import Request, Reveal
from ...events.values import Body
from ...events.writer import Writer
from ..approvals import ASKS_FOR

STALL_SECONDS = 10  # of virtual time, so a random pause in the code is no divergence
_CHANGED = "It asks something other than was recorded."
_HELD = "A restart would hold the step here, as diverged."


def has_local_keys(step: Step, writer: Writer) -> bool:
    """Return whether this installation's masking key made the step's call keys."""
    calls = (call.first for call in step.calls.values() if "[secret:" not in call.first.label)
    first = next(calls, None)
    return not first or first.key == compute_call_key(writer, first.path, first.label)


class Departure(NamedTuple):
    kind: str
    call: str | None
    message: str
    diff: str = ""
    seq: int | None = None


class Reader(Writer):
    """Reads the recording, and writes nowhere."""

    def __init__(self, recording: Recording, masker: Masker) -> None:
        super().__init__(recording.mission, self._answer, masker)
        self._recording = recording
        self.packed: dict[str, bytes] = {}

    def _answer(self, request: Request) -> asyncio.Future[Any]:
        answer: asyncio.Future[Any] = asyncio.Future()
        answer.set_result(self._recording.secrets if isinstance(request, Reveal) else (0, 0))
        return answer

    def _keep(self, data: bytes, series: str = "", level: int = 1) -> str:
        self.packed[name := f"new {len(self.packed)}"] = data
        return name

    async def fetch(self, hashes: list[str]) -> list[bytes]:
        read = self._recording.contents.read
        return [self.packed[name] if name in self.packed else read(name) for name in hashes]


async def _never(*_: object) -> Any:
    await asyncio.Future()


async def _discard_event(event: object) -> None:
    return None


class Replaying(Journal):
    def __init__(self, step: Step, writer: Writer, exact: bool) -> None:
        """With `exact`, calls are compared as a restart compares them, secrets included."""
        super().__init__(step, writer, Gate(), _never, _discard_event)
        self._exact = exact
        self.changed: asyncio.Future[Departure] = asyncio.Future()
        self.reached_end: asyncio.Future[None] = asyncio.Future()  # of an unfinished history
        # A branch that lost a race may get further than it did. So these alone are no departure.
        self.strays: list[Departure] = []
        self.writing: list[Departure] = []  # those that would change something, and still wait

    def _build_matcher(self, calls: list[RecordedCall], other_seqs: list[int]) -> CallMatcher:
        if not has_local_keys(self._step, self._writer):  # its hints have another key too
            for call in calls:
                call.hints = {}
        return CallMatcher(calls, self._writer.outline, STALL_SECONDS, math.inf, other_seqs)

    def missed(self) -> Sequence[Call]:
        """The calls that the last attempt completed, and that the code has not made."""
        return [
            self._step.calls[call.id]
            for call in (self.matcher.calls if self.matcher else ())
            if call.expected
            and not call.claimed
            and call.outcome_seq
            and self._step.calls[call.id].started.seq > self._attempt_seq
        ]

    def _report_change(self, departure: Departure) -> None:
        if not self.changed.done():
            self.changed.set_result(departure)

    async def _find_call(self, terms: Terms, node: Any) -> tuple[Call | None, bool]:
        """A bundle has no secrets and other digests, so an equal call may look different."""
        if self.matcher and not self._exact and terms.user_key not in self._keyed_calls:
            identity = await terms.get_identity(self._writer)
            if not self.matcher.has_match(identity):
                for recorded in self.matcher.list_namesakes(identity):
                    call = self._step.calls[recorded.id]
                    if not await self._changes(call, terms) and not recorded.claimed:
                        self.matcher.claim(recorded)
                        return call, True
        return await super()._find_call(terms, node)

    async def _accept_match(self, terms: Terms, recorded: RecordedCall) -> Call:
        call = self._step.calls[recorded.id]
        if not self._exact and (diff := await self._changes(call, terms)):
            self._report_change(
                Departure("changed call", call.first.label, _CHANGED, diff, call.first.seq)
            )
            await _never()
        return call

    async def _hold_call(self, terms: Terms, recorded: Call) -> Call | None:
        first, masker = recorded.first, self._writer.masker
        diff = await build_diff(self._writer, first, terms, terms.body())
        message = _CHANGED if self._step.outcome else _HELD
        departure = Departure("changed call", first.label, message, diff, first.seq)
        if terms.name == END_OF_STEP:
            departure = departure._replace(kind="missing call")
        elif not alike(first.name, terms.name) and await self._differs_in_request(first, terms):
            departure = Departure("new call", masker.mask_text(terms.label), message, diff)
        self._report_change(departure)
        return await _never()

    async def _differs_in_request(self, recorded: CallStarted, terms: Terms) -> bool:
        [request] = await self._writer.shown([recorded.request])
        return not alike(laid_out(request), laid_out(terms.request))

    async def _finish_call(self, terms: Terms, key: str, first_use: bool) -> Any:
        call = self._step.calls.get(key)
        if call and self._history.is_answered(call):
            return await self._answer_call(call)
        finished = not self.matcher or not self.matcher.has_unclaimed_calls()
        if finished and not self._step.outcome and not self.reached_end.done():
            self.reached_end.set_result(None)
        return await (_never() if call else self._stray(terms))

    async def _stray(self, terms: Terms) -> Any:
        """A call that was not recorded is never answered, unless the budget refused it."""
        masker, ended = self._writer.masker, self._step.outcome
        if isinstance(ended, StepFailed) and ended.failure.message.startswith(BudgetError.START):
            raise BudgetError(ended.failure.message)
        asked = difference("", masker.mask_json(terms.request.encode()).decode())
        new = Departure("new call", masker.mask_text(terms.label), "It was not recorded.", asked)
        self.strays.append(new)
        if terms.effect == "write":
            self.writing.append(new)
        try:
            await _never()
        finally:
            self.writing = [one for one in self.writing if one is not new]

    async def _changes(self, call: Call, terms: Terms) -> str:
        name, effect, request = terms.name, terms.effect, terms.request
        writer, started = self._writer, call.started
        [recorded] = await writer.shown([started.request])
        if not alike(started.name, name):
            return difference(started.name, writer.masker.mask_text(name))
        if effect != started.effect and not started.reused:
            return difference(f"effect: {started.effect}", f"effect: {effect}")
        if recorded == request:
            return ""
        masked = writer.masker.mask_json(request.encode()).decode()
        old, new, true = (
            laid_out(BODY_DIGESTS.sub(r"\1", one)) for one in (recorded, masked, request)
        )
        # A secret may be known here sooner than it was then.
        if not alike(old, true if new.count("[secret:") > old.count("[secret:") else new):
            return difference(old, new)
        # An approval's body is only for the person. The write itself is compared when it is made.
        if not BODY_DIGESTS.search(request) or name.startswith(ASKS_FOR):
            return ""
        bodies = await writer.bodies([one or Body(size=0) for one in (started.body, terms.body())])
        old, new = (laid_out(decode_body(one)) for one in bodies)
        return "" if alike(old, new) else difference(old, new)
