"""Gives new calls their keys, and builds the event that starts each try."""

from typing import Any

from .call_terms import Terms
from .folds import Step
from .model import CallStarted
from .writer import Writer


def compute_call_key(writer: Writer, path: str, label: str) -> str:
    """Return the id under which a call is stored. Calls are never matched by it."""
    return writer.masker.digest(
        f"{writer.mission}\n{path}\n{label}".encode(errors="backslashreplace")
    )


class IntentBuilder:
    def __init__(self, step: Step, writer: Writer) -> None:
        self._step, self._writer = step, writer
        self._keys: set[str] = set()  # that this run has given to new calls

    def allocate_key(self, terms: Terms) -> str:
        """A recorded call that another call has claimed may have this call's label."""
        label, suffix = terms.label, 1
        while True:
            key = compute_call_key(self._writer, self._step.assigned.path, label)
            if key not in self._step.calls and key not in self._keys:
                self._keys.add(key)
                terms.label_suffix = suffix if suffix > 1 else None
                return key
            suffix += 1
            label = f"{terms.label}~{suffix}"

    def build_intent(self, terms: Terms, key: str | None, **fields: Any) -> CallStarted:
        key = key or self.allocate_key(terms)
        assigned, mask = self._step.assigned, self._writer.masker.mask_text
        if call := self._step.calls.get(key):
            fields |= {"label": call.first.label, "ordinal": call.started.ordinal + 1}
        else:
            suffix = terms.label_suffix
            fields = {
                "label": mask(f"{terms.label}~{suffix}" if suffix else terms.label),
                "label_suffix": suffix,
                "hints": terms.hints or None,
                "code_version": terms.code_version,
                "cleanup": terms.cleanup or None,
                "origin": terms.origin,
                "replaces": terms.replaces,
            } | fields
        return CallStarted(
            path=assigned.path,
            agent=assigned.agent,
            key=key,
            cause=assigned.seq,
            body=terms.body(),
            request=self._writer.pack_json(terms.request),
            name=mask(terms.name),
            effect=terms.effect,
            kind=terms.kind,
            reused=terms.reused or None,
            idempotency_key=terms.idempotency_key,
            **fields,
        )
