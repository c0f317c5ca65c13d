"""Decides whether a write may be sent when an earlier try of it has an unknown outcome."""

from collections.abc import Hashable
from typing import NamedTuple

from .call_hints import is_retry_variable
from .call_history import get_evidence
from .call_index import CallIdentity
from .call_terms import Terms
from .folds import Call
from .model import CallFailed


def permit_repeat(earlier: Call, terms: Terms) -> bool:
    """Return whether `terms` may repeat `earlier` with no person. Set its required keys."""
    evidence, header_key = get_evidence(earlier), earlier.started.idempotency_key
    if evidence == "not_applied":
        return True
    if header_key and header_key == terms.idempotency_key:
        terms.repeats_key = True
        return True
    if evidence == "idempotent" and not header_key:
        terms.required_keys = getattr(earlier.outcome, "idempotency_keys", None) or ()
        terms.repeats_key = True
        return True
    return False


def describe_repeat(earlier: Call) -> str:
    cause = earlier.outcome.failure.message if isinstance(earlier.outcome, CallFailed) else ""
    return f"an earlier try may have taken effect{f': {cause}' if cause else ''}"


class UnknownWrite(NamedTuple):
    call: Call
    abandoned: bool  # the code or a person gave it up, so a repeat raises and nobody is asked


def _get_repeat_key(identity: CallIdentity) -> Hashable:
    hints = frozenset(hint for hint in identity.captured_hints if not is_retry_variable(hint[0]))
    return identity.signature, hints


class RepeatGuard:
    """The writes of unknown outcome that this run of the code has met."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._writes: dict[Hashable, UnknownWrite] = {}

    def add_write(self, identity: CallIdentity, call: Call, abandoned: bool = False) -> None:
        self.names.add(identity.name)
        self._writes[_get_repeat_key(identity)] = UnknownWrite(call, abandoned)

    def find_write(self, identity: CallIdentity) -> UnknownWrite | None:
        return self._writes.get(_get_repeat_key(identity))

    def remove_write(self, identity: CallIdentity) -> None:
        self._writes.pop(_get_repeat_key(identity), None)
