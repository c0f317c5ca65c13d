"""Stages appends, and holds back those that wait for a step to complete.

The conductor sends the assignments that no output can change ahead of time. Each then shares a
commit with the outcome that it waits for, which halves the commits and the hops of a workflow.
"""

from collections import defaultdict
from dataclasses import dataclass

from ..events.errors import MissionlogError
from ..events.log import Log
from ..events.model import ENDINGS
from ..events.requests import Append
from .mailbox import Mailbox


@dataclass(slots=True, eq=False)
class _Held:
    box: Mailbox
    number: int
    request: Append
    missing: int  # steps still to complete


class Intake:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._held: dict[str, defaultdict[str, list[_Held]]] = {}  # by mission and awaited path
        self.awaited: set[tuple[str, str]] = set()  # outcomes that the conductor need not hear of

    def take(self, box: Mailbox, number: int, request: Append, resent: bool) -> None:
        head = self._log.live.get(request.mission) if request.after else None
        if head and head.conducted and (paths := set(request.after).difference(head.outputs)):
            held = _Held(box, number, request, len(paths))
            waiting = self._held.setdefault(request.mission, defaultdict(list))
            for path in paths:
                waiting[path].append(held)
        else:
            self._stage(box, number, request, resent)

    def _stage(self, box: Mailbox, number: int, request: Append, resent: bool) -> None:
        try:
            box.answer(number, self._log.stage(request, resent), request.urgent)
        except MissionlogError as error:
            return box.answer(number, error)
        last = request.drafts[-1]
        if (waiting := self._held.get(request.mission)) is None:
            return
        if last.type in ENDINGS:
            del self._held[request.mission]
            # The log refuses them now, which answers them.
            for held in {held for group in waiting.values() for held in group}:
                self._release(held)
        elif last.type == "StepCompleted" and (group := waiting.pop(last.path, None)):
            self.awaited.add((request.mission, last.path))
            for held in group:
                held.missing -= 1
                if not held.missing:
                    self._release(held)

    def _release(self, held: _Held) -> None:
        if not held.box.gone:  # or else its successor sends its own
            self._stage(held.box, held.number, held.request, False)
