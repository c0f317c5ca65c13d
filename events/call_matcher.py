"""Matches the calls of running code with recorded calls. Resume, replay and fork all use it."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from contextvars import Context
from heapq import heappop, heappush
from itertools import count, islice
from typing import NamedTuple

from .call_index import CallIdentity, CallIndex, RecordedCall

_WRITES = "writes"
_MAX_NAMESAKES = 256
_ROUND_TRIPS_PER_CALL = 4  # to read a recorded result, its body and their secrets
_MAX_ORDER_STALLS = 3  # after which outcomes are no longer delivered in their recorded order


class Divergence(NamedTuple):
    """The code makes a new call where the history has `recorded`."""

    recorded: RecordedCall


type Match = RecordedCall | Divergence | None
type _Waiter = tuple[CallIdentity, asyncio.Future[Match]]


async def yield_to_tasks() -> None:
    """Yield often enough for a result to pass through `gather`, `wait` and their like."""
    for _ in range(8):
        await asyncio.sleep(0)


def _get_kind(call: CallIdentity) -> tuple[str, bool]:
    return call.name, call.effect == "read"


def _list_guard_conditions(call: RecordedCall) -> list[Hashable]:
    """Return the conditions that block new calls for as long as `call` is unclaimed."""
    if not call.guarded:
        return []
    return [_get_kind(call), *([_WRITES] if call.expected and call.effect != "read" else [])]


def _list_values(call: CallIdentity) -> list[Hashable]:
    return [*call.request_digest.list_values(), *call.captured_hints]


def _list_similarities(calls: Iterable[CallIdentity]) -> list[Callable[[CallIdentity], Hashable]]:
    """Return key functions, the strongest sign that one call replaces another first."""
    counts = Counter(value for call in calls for value in set(_list_values(call)))

    def get_item_id(call: CallIdentity) -> Hashable:
        """A value that just two calls share, such as an order's number."""
        shared = (value for value in _list_values(call) if counts[value] == 2)
        return next(shared, call), call.effect == "read"

    return [
        lambda call: (call.name, call.user_key) if call.user_key else call,
        lambda call: (call.request_digest, call.captured_hints, call.effect == "read"),
        lambda call: (_get_kind(call), frozenset(call.hints.items())) if call.hints else call,
        lambda call: (_get_kind(call), get_item_id(call)),
        lambda call: (_get_kind(call), call.label),
        _get_kind,
        lambda call: call if call.effect == "read" else _WRITES,
    ]


class CallMatcher:
    """Gives each call its recorded counterpart, and delivers outcomes in their recorded order.

    A call with no exact counterpart waits while another task may still claim what blocks it. When
    no task makes progress for the stall timeout, it is matched by similarity, or is a divergence.
    """

    def __init__(
        self,
        calls: Sequence[RecordedCall],
        query_log: Callable[[], Awaitable[object]],
        stall_seconds: float = 1,
        max_stall_seconds: float = 30,
        other_seqs: Iterable[int] = (),
    ) -> None:
        """`query_log` makes one round trip to the log.

        `other_seqs` are events besides outcomes for which `wait_for_turn` will be called.
        """
        self.calls, self._query_log = calls, query_log
        self._stall_seconds, self._max_stall_seconds = stall_seconds, max_stall_seconds
        self._index = CallIndex(calls)
        self._guard_counts = Counter(one for call in calls for one in _list_guard_conditions(call))
        self._expected = deque(call for call in calls if call.expected)
        # A call's start is passed when it is claimed, and any other event when it is delivered.
        history: list[tuple[int, RecordedCall | None]] = [(seq, None) for seq in other_seqs]
        history += [(call.start_seq, call) for call in self._expected if call.start_seq]
        history += [(call.outcome_seq, None) for call in self._expected if call.outcome_seq]
        self._history = deque(sorted(history, key=lambda entry: entry[0]))
        self._skipped_seqs: set[int] = set()
        self._turns: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = count()
        self._blocked: defaultdict[Hashable, list[_Waiter]] = defaultdict(list)
        self._unmatched: set[CallIdentity] = set()  # they resemble none of their candidates
        self._reserved: set[RecordedCall] = set()  # named by a divergence that is not settled
        self._guessed: dict[Hashable, RecordedCall] = {}
        self._order_stall_count = 0
        self._reads_released = False
        self._progress = asyncio.Event()
        self._scheduler: asyncio.Task[None] | None = None

    def find_by_label(self, label: str) -> RecordedCall | None:
        return self._index.find_by_label(label)

    def has_match(self, call: CallIdentity) -> bool:
        """Return whether an unclaimed call has the name and request of `call`."""
        return bool(self._index.find_exact(call)) or self._index.has_candidates(call)

    def has_unclaimed_calls(self) -> bool:
        while self._expected and (self._expected[0].claimed or not self._expected[0].expected):
            self._expected.popleft()
        return bool(self._expected)

    def list_namesakes(self, call: CallIdentity) -> list[RecordedCall]:
        """Return the next unclaimed calls with the name and key of `call`, its label's first."""
        self.has_unclaimed_calls()
        nearby = self.find_by_label(call.label), *islice(self._expected, _MAX_NAMESAKES)
        return [
            one
            for one in nearby
            if one and not one.claimed and (one.name, one.user_key) == (call.name, call.user_key)
        ]

    def list_unclaimed_writes(self) -> list[RecordedCall]:
        return [call for call in self._expected if _WRITES in _list_guard_conditions(call)]

    def claim(self, call: RecordedCall) -> RecordedCall:
        self._index.mark_claimed(call)
        self._remove_guard(call)
        if not self._index.has_candidates(call):
            self._wake_waiters(call.signature)
        return call

    def release(self, call: RecordedCall) -> None:
        """Stop expecting `call`. The code may still claim it."""
        self._remove_guard(call)
        call.expected = False
        self._skipped_seqs |= {call.start_seq, call.outcome_seq}

    def release_reads(self) -> None:
        """The code has left its history for good, so only recorded writes still block it."""
        for call in () if self._reads_released else self.calls:
            if call.effect == "read" and not call.claimed and call not in self._reserved:
                self.release(call)
        self._reads_released = True

    def _remove_guard(self, call: RecordedCall) -> None:
        for condition in _list_guard_conditions(call):
            self._guard_counts[condition] -= 1
            if not self._guard_counts[condition]:
                self._wake_waiters(condition)
        call.guarded = False
        self._progress.set()

    def _wake_waiters(self, condition: Hashable) -> None:
        for _, future in self._blocked.pop(condition, ()):
            if not future.done():
                future.set_result(None)

    async def match(self, call: CallIdentity) -> Match:
        """Claim and return the counterpart of `call`. None means that it is new and may be made."""
        while True:
            if recorded := self._index.find_exact(call):
                return self.claim(recorded)
            if self._guessed and (
                taken := self._guessed.pop((call.signature, call.captured_hints), None)
            ):
                return Divergence(taken)  # an earlier call was wrongly given this one's result
            if (condition := self._get_blocking_condition(call)) is None:
                return None
            future: asyncio.Future[Match] = asyncio.Future()
            self._blocked[condition].append((call, future))
            self._start_scheduler()
            if found := await future:
                return found

    def _get_blocking_condition(self, call: CallIdentity) -> Hashable | None:
        if call not in self._unmatched and self._index.has_candidates(call):
            return call.signature
        if call.effect != "read" and self._guard_counts[_WRITES]:
            return _WRITES
        return _get_kind(call) if self._guard_counts[_get_kind(call)] else None

    async def wait_for_turn(self, seq: int) -> None:
        """Return once the code has passed every recorded event before `seq`."""
        if self._history or self._turns:
            turn: asyncio.Future[None] = asyncio.Future()
            heappush(self._turns, (seq, next(self._arrivals), turn))
            self._start_scheduler()
            await turn

    def _start_scheduler(self) -> None:
        self._progress.set()
        self._scheduler = self._scheduler or asyncio.Task(self._schedule(), context=Context())

    def close(self) -> None:
        if self._scheduler:
            self._scheduler.cancel()
            self._scheduler = None

    async def _schedule(self) -> None:
        while self._turns or self._blocked:
            if self._is_next_turn_due():
                await self._deliver_next_turn()
            elif await self._wait_for_progress() or self._match_similar_calls():
                continue
            elif self._turns and self._order_stall_count < _MAX_ORDER_STALLS:
                self._order_stall_count += 1
                await self._deliver_next_turn()
            elif self._turns:
                self._history.clear()
            elif not self._report_divergences():
                await self._progress.wait()
        self._scheduler = None

    def _is_next_turn_due(self) -> bool:
        while self._history:
            seq, started = self._history[0]
            if not (seq in self._skipped_seqs or (started and started.claimed)):
                break
            self._history.popleft()
        if not self._turns:
            return False
        seq, _, turn = self._turns[0]
        return turn.done() or not self._history or seq <= self._history[0][0]

    async def _deliver_next_turn(self) -> None:
        seq, _, turn = heappop(self._turns)
        if turn.done():
            self._skipped_seqs.add(seq)
            return
        while self._history and self._history[0][0] <= seq:
            self._history.popleft()
        turn.set_result(None)
        await yield_to_tasks()

    async def _wait_for_progress(self) -> bool:
        """Wait a little longer than the code once took to reach the next unclaimed call."""
        delay_seconds = self._expected[0].delay_seconds if self.has_unclaimed_calls() else 0
        self._progress.clear()
        with suppress(TimeoutError):
            timeout_seconds = self._stall_seconds + 1.5 * delay_seconds
            async with asyncio.timeout(min(timeout_seconds, self._max_stall_seconds)):
                await self._progress.wait()
                return True
        # A task may have waited all that time for a busy log or a blocked event loop.
        for _ in range(_ROUND_TRIPS_PER_CALL):
            await self._query_log()
            await yield_to_tasks()
        return self._progress.is_set()

    def _list_waiters(self) -> list[_Waiter]:
        return [one for waiters in self._blocked.values() for one in waiters if not one[1].done()]

    def _match_similar_calls(self) -> bool:
        """Pair calls with equal recorded calls whose hints differ, the most similar pair first."""
        waiters = [
            (call, future)
            for call, future in self._list_waiters()
            if call not in self._unmatched and self._index.has_candidates(call)
        ]
        ranked = [
            (max(score for score, _ in candidates), call, future)
            for call, future in waiters
            if (candidates := self._index.rank_candidates(call))
        ]
        for _, call, future in sorted(ranked, key=lambda entry: entry[0], reverse=True):
            if future.done() or not (candidates := self._index.rank_candidates(call)):
                continue
            _, recorded = max(candidates, key=lambda candidate: candidate[0])
            self._index.ignore_differences(call, recorded)
            if recorded.effect != "read" and recorded.captured_hints - call.captured_hints:
                self._guessed[recorded.signature, recorded.captured_hints] = recorded
            future.set_result(recorded)
            self.claim(recorded)
        return bool(ranked)

    def _report_divergences(self) -> bool:
        """Give each blocked call a recorded call of its own. Return whether any was resumed."""
        waiters = self._list_waiters()
        self._unmatched.update(call for call, _ in waiters)
        for call, future in waiters:
            if self._get_blocking_condition(call) is None:
                future.set_result(None)
        unpaired = [one for one in self.calls if one.guarded and one not in self._reserved]
        for get_key in _list_similarities([*unpaired, *(call for call, _ in waiters)]):
            recorded_by_key: defaultdict[Hashable, list[RecordedCall]] = defaultdict(list)
            for recorded in reversed(unpaired):
                if recorded not in self._reserved:
                    recorded_by_key[get_key(recorded)].append(recorded)
            for call, future in waiters:
                if not future.done() and (candidates := recorded_by_key.get(get_key(call))):
                    self._reserved.add(recorded := candidates.pop())
                    future.set_result(Divergence(recorded))
        self._blocked.clear()
        for call, future in waiters:
            if not future.done():  # it goes on when the divergences are settled
                self._blocked[self._get_blocking_condition(call)].append((call, future))
        return any(future.done() for _, future in waiters)

    def cancel_divergence(self, divergence: Divergence) -> None:
        """The code no longer waits in the call that diverged."""
        self._reserved.discard(divergence.recorded)
        self._progress.set()
