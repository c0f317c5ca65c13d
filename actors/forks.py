"""A step of a fork: it reuses its parent's answers, and asks before it repeats a write."""

import asyncio
import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from ..events.call_hints import Hints
from ..events.call_history import get_user_key, reveal_identities
from ..events.call_index import RecordedCall
from ..events.call_matcher import CallMatcher, Divergence
from ..events.call_terms import Terms
from ..events.journal import Journal
from ..events.model import Effect, step_of
from ..events.values import File, Value
from . import approvals

if TYPE_CHECKING:
    from .work import Work

_NO_REQUEST = Value(format="json", inline='{"no": "request"}')


class Answer(BaseModel):
    """A call of the parent. Formats 2 and 3 have only the first five fields."""

    name: str
    request: Value | None = None
    result: Value | None = None  # with None the call runs again, under the key of `origin`
    turn: int  # answers come in this order
    files: list[File] = []  # that an asked agent saved
    effect: Effect = "read"
    hints: Hints | None = None
    code_version: str | None = None
    label_suffix: int | None = None
    origin: str | None = None
    edited: bool | None = None  # a person gave the result, whatever is asked
    cleanup: bool | None = None  # the parent made it because it was failing

    @property
    def is_edited(self) -> bool:
        return bool(self.edited) or self.request is None


class Legacy(BaseModel):
    """What a fork has from its parent."""

    answers: dict[str, dict[str, Answer]] = {}  # by a step's path, and a call's label
    writes: list[str] = []
    models: dict[str, str] = {}  # by step


def subject_of(name: str, request: Any) -> str:
    """What counts as the same write. Other arguments may well have the same effect."""
    if name != "http" or not isinstance(request, dict):
        return name
    given: dict[str, Any] = request  # pyright: ignore[reportUnknownVariableType]
    url = str(given.get("url") or given.get("command")).partition("?")[0]
    return f"{given.get('method', 'POST')} {url}"


def _get_matching_effect(effect: Effect) -> Effect:
    """A fork may run asks and idempotent calls afresh, before the writes that it reuses."""
    return "write" if effect == "write" else "read"


class Heir:
    def __init__(self, work: Work, legacy: Legacy, calls: list[RecordedCall]) -> None:
        self._work, self._writes = work, set(legacy.writes)
        self.model = None if "/" in work.path else legacy.models.get(step_of(work.path))
        self._answers = legacy.answers.get(work.path, {})
        self._matcher = CallMatcher(calls, work.writer.outline)
        self._diverged = False
        self._skipped_write = False  # the parent made a write that the code has not claimed

    @classmethod
    async def of(cls, work: Work, value: Value) -> Self:
        legacy = Legacy.model_validate_json((await work.writer.shown([value]))[0])
        answers = sorted(legacy.answers.get(work.path, {}).items(), key=lambda one: one[1].turn)
        stored = [(answer.name, label, answer.request or _NO_REQUEST) for label, answer in answers]
        identities = await reveal_identities(work.writer, stored)
        calls = [
            RecordedCall(
                name=name,
                request_digest=digest,
                effect=_get_matching_effect(answer.effect),
                label=label,
                user_key=get_user_key(label, answer.label_suffix),
                hints=answer.hints or {},
                code_version=answer.code_version,
                id=stored_label,
                start_seq=0,
                outcome_seq=answer.turn,
                expected=answer.result is not None and not answer.cleanup,
                guarded=answer.result is not None and not answer.cleanup and not answer.is_edited,
            )
            for (stored_label, answer), (name, label, digest) in zip(
                answers, identities, strict=True
            )
        ]
        return cls(work, legacy, calls)

    async def _find_answer(self, terms: Terms) -> Answer | None:
        matcher = self._matcher
        identity = await terms.get_identity(self._work.writer)
        found = await matcher.match(replace(identity, effect=_get_matching_effect(terms.effect)))
        if isinstance(found, Divergence):
            self._diverged = True
            self._skipped_write |= bool(matcher.list_unclaimed_writes())
            for call in matcher.calls:
                matcher.release(call)
        if not isinstance(found, RecordedCall):
            found = matcher.find_by_label(terms.label)
            if not found or found.name != terms.name or not self._answers[found.id].is_edited:
                return None
            matcher.claim(found)
        return self._answers[found.id]

    async def screen(self, journal: Journal, terms: Terms) -> None:
        """Make `terms` return the parent's result, or let the call run live."""
        writer = self._work.writer
        answer = await self._find_answer(terms) if self._answers else None
        # What came after a divergence in the parent no longer follows.
        if answer and answer.result and (answer.is_edited or not self._diverged):
            [result] = await writer.unpack(answer.result)
            for file in answer.files:
                stored = file.name.encode(), *await writer.fetch([file.blob])
                name, data = [await writer.reveal(one) for one in stored]
                await self._work.save(name.decode(), data)
            await self._matcher.wait_for_turn(answer.turn)
            terms.effect, terms.kind, terms.reused = "read", "own", True
            terms.perform = lambda _: asyncio.sleep(0, result)
            return
        terms.origin = answer and answer.origin
        if terms.effect == "write":
            request = json.loads(terms.request)
            subject = writer.masker.mask_text(subject_of(terms.name, request))
            location = f"{self._work.path} {writer.masker.mask_text(terms.label)}"
            repeats = self._skipped_write or self._writes & {subject, location}
            if repeats and not self._approved(terms.name, terms.request):
                await approvals.obtain(
                    self._work, journal, subject, "write", request, None, True, terms.body
                )

    def _approved(self, tool: str, request: str) -> bool:
        """Whether a person has just been asked about this very call, as a tool's."""
        arguments = self._work.writer.pack_json(request)
        asked = (one.requested for one in self._work.step.approvals.values())
        return any(a.tool == tool and a.arguments == arguments and not a.repeats for a in asked)
