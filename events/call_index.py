"""Finds the recorded counterpart of a call: by name and request, then by hints."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import blake2b

from .call_hints import CALLER_HINTS, THREAD_HINT, Hints, has_other_id
from .model import Effect

type _HintSet = frozenset[tuple[str, str]]
_MAX_COMPARISONS = 256  # of one call with candidates, once no candidate has equal hints


_JSON_SCALAR = re.compile(r'"(?:[^"\\]|\\.){0,200}"|[-\d.]+')
_MAX_VALUE_SCAN = 2_000  # characters of a request that are searched for its values


@dataclass(frozen=True, slots=True)
class RequestDigest:
    """Equal for JSON texts that differ only in the order of their keys."""

    digest: bytes
    prefix: str = field(compare=False)

    def list_values(self) -> list[str]:
        return _JSON_SCALAR.findall(self.prefix)


def digest_request(request: str) -> RequestDigest:
    canonical = json.dumps(json.loads(request), sort_keys=True)
    digest = blake2b(canonical.encode(), digest_size=16).digest()
    return RequestDigest(digest, canonical[:_MAX_VALUE_SCAN])


_EMPTY_REQUESTS = {digest_request(one) for one in ("null", '{"args": [], "kwargs": {}}')}


@dataclass(slots=True, eq=False)
class CallIdentity:
    name: str
    request_digest: RequestDigest
    effect: Effect
    label: str  # the task path and the count, which only break ties
    user_key: str | None
    hints: Hints
    code_version: str | None = field(default=None, kw_only=True)  # if it has captured values

    @property
    def signature(self) -> tuple[str, RequestDigest]:
        return self.name, self.request_digest

    @property
    def captured_hints(self) -> _HintSet:
        return frozenset(item for item in self.hints.items() if item[0] not in CALLER_HINTS)


@dataclass(slots=True, eq=False)
class RecordedCall(CallIdentity):
    id: str
    start_seq: int
    outcome_seq: int  # 0 if the log has no outcome that answers it
    expected: bool  # unchanged code makes it again
    guarded: bool  # a call that takes its place is a divergence
    delay_seconds: float = 0  # that the code ran before it made this call
    claimed: bool = False


@dataclass(slots=True)
class _Group:
    """The recorded calls of one signature."""

    calls: list[RecordedCall] = field(default_factory=list[RecordedCall])
    # Each list is in reverse order, so that the oldest call is popped first.
    by_hints: dict[frozenset[str], dict[_HintSet, list[RecordedCall]]] = field(
        default_factory=dict[frozenset[str], dict[_HintSet, list[RecordedCall]]]
    )
    by_hint: dict[tuple[str, str], list[RecordedCall]] | None = None
    unclaimed_count: int = 0
    unkeyed_count: int = 0  # of those unclaimed
    ignored: frozenset[str] = frozenset()
    varying: frozenset[str] | None = None

    def get_varying_hints(self) -> frozenset[str]:
        """Return the names of the captured values that differ between these calls."""
        if self.varying is None:
            distinct = {item for call in self.calls for item in call.captured_hints}
            counts = Counter(name for name, _ in distinct)
            self.varying = frozenset(name for name, count in counts.items() if count > 1)
        return self.varying


def _project_hints(hints: Hints, ignored: frozenset[str]) -> _HintSet:
    return frozenset(item for item in hints.items() if item[0] not in ignored)


def _drop_claimed(calls: list[RecordedCall]) -> list[RecordedCall]:
    while calls and calls[-1].claimed:
        calls.pop()
    return calls


def _is_compatible(call: CallIdentity, recorded: RecordedCall, varying: frozenset[str]) -> bool:
    """Return whether two equal calls with different hints may still be the same call."""
    if call.user_key is not None and recorded.user_key is not None:
        return False
    if varying := varying & call.hints.keys():  # one of the values that tell calls apart must match
        return any(call.hints[name] == recorded.hints.get(name) for name in varying)
    if recorded.effect == "read":
        return True
    if call.code_version == recorded.code_version:  # objects may hold the state of a process
        return not has_other_id(recorded.hints, call.hints)
    # An edit may add, remove or rename variables, but must not replace a value.
    if any(call.hints.get(name, digest) != digest for name, digest in recorded.captured_hints):
        return False
    old, new = ({digest for _, digest in one.captured_hints} for one in (recorded, call))
    return old <= new or new <= old


class CallIndex:
    def __init__(self, calls: Iterable[RecordedCall]) -> None:
        self._groups: defaultdict[tuple[str, RequestDigest], _Group] = defaultdict(_Group)
        self._by_label: dict[str, RecordedCall] = {}
        self._by_key: dict[tuple[str, tuple[str, RequestDigest]], RecordedCall] = {}
        # The hints that proved unstable, by call name. Under None are those of all names.
        self._ignored: dict[str | None, frozenset[str]] = {}
        for call in calls:
            group = self._groups[call.signature]
            group.calls.append(call)
            group.unclaimed_count += 1
            self._by_label[call.label] = call
            if call.user_key is None:
                group.unkeyed_count += 1
            else:
                self._by_key[call.user_key, call.signature] = call

    def mark_claimed(self, call: RecordedCall) -> None:
        call.claimed = True
        group = self._groups[call.signature]
        group.unclaimed_count -= 1
        group.unkeyed_count -= call.user_key is None

    def find_by_label(self, label: str) -> RecordedCall | None:
        call = self._by_label.get(label)
        return call if call and not call.claimed else None

    def has_candidates(self, call: CallIdentity) -> bool:
        """Return whether `call` has an equal unclaimed call. Two different keys never match."""
        group = self._groups.get(call.signature)
        if group is None:
            return False
        return bool(group.unclaimed_count if call.user_key is None else group.unkeyed_count)

    def find_exact(self, call: CallIdentity) -> RecordedCall | None:
        if call.user_key is not None:
            keyed = self._by_key.get((call.user_key, call.signature))
            if keyed and not keyed.claimed:
                return keyed
        if not self.has_candidates(call):
            return None
        group = self._groups[call.signature]
        labelled = self.find_by_label(call.label)
        if labelled and labelled.signature != call.signature:
            labelled = None
        if THREAD_HINT in call.hints and labelled and labelled.hints:
            labelled = None  # threads are counted in the order of their arrival
        # Calls of formats 1 to 3 have no hints.
        if labelled and (not labelled.hints or labelled.hints == call.hints):
            return labelled
        for ignored in self._list_projections(group, call):
            hints = _project_hints(call.hints, ignored)
            if labelled and _project_hints(labelled.hints, ignored) == hints:
                found = [labelled]
            else:
                found = _drop_claimed(self._get_hint_table(group, ignored).get(hints, []))
            if found and (
                not ignored or _is_compatible(call, found[-1], group.get_varying_hints())
            ):
                return found[-1]
        return None

    def _list_projections(self, group: _Group, call: CallIdentity) -> list[frozenset[str]]:
        # With no arguments, only the caller tells such calls apart, so each name must be tried.
        has_arguments = call.request_digest not in _EMPTY_REQUESTS or call.captured_hints
        ignored = self._ignored.get(None if has_arguments else call.name)
        if ignored is None:
            return [frozenset()]
        return [frozenset(), group.ignored | (ignored - group.get_varying_hints())]

    def _get_hint_table(
        self, group: _Group, ignored: frozenset[str]
    ) -> dict[_HintSet, list[RecordedCall]]:
        if ignored not in group.by_hints:
            table = group.by_hints[ignored] = {}
            for call in reversed(group.calls):
                if call.user_key is None:
                    table.setdefault(_project_hints(call.hints, ignored), []).append(call)
        return group.by_hints[ignored]

    def rank_candidates(self, call: CallIdentity) -> list[tuple[tuple[int, ...], RecordedCall]]:
        """Return the equal calls that `call` may stand for although hints differ, with scores."""
        group = self._groups[call.signature]
        if group.by_hint is None:
            group.by_hint = {}
            for recorded in reversed(group.calls):
                for item in (("", ""), *recorded.hints.items()):
                    group.by_hint.setdefault(item, []).append(recorded)
        lists = (group.by_hint.get(item, []) for item in (("", ""), *call.hints.items()))
        candidates = {
            one for calls in lists for one in _drop_claimed(calls)[-_MAX_COMPARISONS:]
        } | {self.find_by_label(call.label)}
        ranked: list[tuple[tuple[int, ...], RecordedCall]] = []
        for one in candidates:
            if not one or one.claimed or one.signature != call.signature:
                continue
            if _is_compatible(call, one, group.get_varying_hints()):
                equal = {name for name, _ in one.hints.items() & call.hints.items()}
                score = len(equal - CALLER_HINTS), len(equal), one.label == call.label
                ranked.append(((*score, -one.start_seq), one))
        return ranked

    def ignore_differences(self, call: CallIdentity, recorded: RecordedCall) -> None:
        """Stop comparing the hints in which these two differ, so that later calls match at once."""
        names = frozenset(name for name, _ in call.hints.items() ^ recorded.hints.items())
        self._groups[call.signature].ignored |= names
        for scope in (call.name, None):
            self._ignored[scope] = self._ignored.get(scope, frozenset()) | names
