"""Indexes the requests of unknown outcome across the write calls of a step."""

from collections.abc import Mapping

from .folds import Call, Step
from .model import CallEnded, CallSettled


class UnknownRequestIndex:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._by_call: dict[str, dict[str, str]] = {}  # as in `CallEnded.unknown_requests`
        self._call_keys: dict[str, set[str]] = {}  # by fingerprint
        self._replacements: dict[str, Call] = {}  # by the key of the call that each repeats
        for key, call in step.calls.items():
            self.add_replacement(call)
            if isinstance(call.outcome, CallEnded):
                self.add_requests(key, call.outcome.unknown_requests or {})

    def add_replacement(self, call: Call) -> None:
        if call.first.replaces and not call.first.diverged:
            self._replacements[call.first.replaces] = call

    def add_requests(self, call_key: str, requests: Mapping[str, str]) -> None:
        for fingerprint, key_digest in requests.items():
            self._by_call.setdefault(call_key, {})[fingerprint] = key_digest
            self._call_keys.setdefault(fingerprint, set()).add(call_key)

    def get_requests(self, call_key: str) -> dict[str, str] | None:
        return dict(self._by_call.get(call_key, {})) or None

    def remove_call(self, call_key: str) -> None:
        for fingerprint in self._by_call.pop(call_key, ()):
            self._call_keys[fingerprint].discard(call_key)

    def remove_fingerprint(self, fingerprint: str) -> None:
        for call_key in self._call_keys.pop(fingerprint, ()):
            del self._by_call[call_key][fingerprint]

    def is_repeat(self, fingerprint: str, key_digest: str | None) -> bool:
        """Whether an unsettled call sent this request with no idempotency key, or another one.

        This runs in the thread of the request, while the event loop may change the index.
        """
        for call_key in tuple(self._call_keys.get(fingerprint, ())):
            earlier_digest = self._by_call.get(call_key, {}).get(fingerprint)
            if earlier_digest is None:
                continue
            if earlier_digest == key_digest:
                return False
            if not self._is_settled(call_key):
                return True
        return False

    def _is_settled(self, call_key: str) -> bool:
        if isinstance(self._step.calls[call_key].outcome, CallSettled):
            return True
        if (replacement := self._replacements.get(call_key)) is None:
            return False
        was_held_then_sent = bool(replacement.first.held) and not replacement.started.held
        return was_held_then_sent or isinstance(replacement.outcome, CallSettled)
