"""A mission's events, indexed so that any moment of it is found without going through them."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from ..events import Json
from ..events.model import ENDINGS, step_of

HUB = "mission"  # who assigns the workflow's steps
_OPENS = {
    "StepAssigned": "step",
    "CallStarted": "call",
    "ExchangeStarted": "exchange",
    "ActionChosen": "action",
    "ApprovalRequested": "question",
}
_CLOSES = {
    "StepCompleted": ("step", "completed"),
    "StepFailed": ("step", "failed"),
    "StepCancelled": ("step", "cancelled"),
    "CallCompleted": ("call", "completed"),
    "CallFailed": ("call", "failed"),
    "CallDoubted": ("call", "in-doubt"),
    "ExchangeEnded": ("exchange", "completed"),
    "ObservationMade": ("action", "completed"),
    "ApprovalDecided": ("question", "completed"),
    "CallSettled": ("question", "completed"),
}
_SETTLED_STATUS = {"result": "completed", "retry": "not-applied", "fail": "failed"}


def clock(event: Json) -> float:
    return datetime.fromisoformat(event["time"]).timestamp()


@dataclass(slots=True, eq=False)
class Span:
    """From an event that begins something to the one that ends it."""

    kind: str
    start: Json
    parent: Span | None
    end: Json | None = None
    inside: list[Span] = field(default_factory=lambda: list[Span]())
    settlement: Json | None = None  # of a held call
    call: Span | None = None  # of an action: the latest try of its tool call

    @property
    def seq(self) -> int:
        return self.start["seq"]

    @property
    def name(self) -> str:
        start = self.start
        if start.get("name") == "tools" and start.get("kind") == "own":
            return start["label"].removeprefix("=missionlog: ")
        if self.kind != "step":
            return start.get("name") or start.get("tool") or start.get("url", "[erased]")
        visit = f" #{start['visit']}" if start["visit"] > 1 else ""
        return start["agent"] if "/" in start["path"] else start["step"] + visit

    @property
    def sources(self) -> list[str]:
        """Of a step: the nodes whose edges to it were taken."""
        return list(map(step_of, self.start.get("inputs", ()))) or ["start"]

    def ended(self, at: int) -> Json | None:
        return self.end if self.end and self.end["seq"] <= at else None

    def is_held(self, at: int) -> bool:
        """Whether a person had been asked to settle this call."""
        return (self.ended(at) or {}).get("type") == "CallDoubted"

    def status(self, at: int) -> str:
        if self.call and self.call.is_held(at):
            return self.call.status(at)
        if not (end := self.ended(at)):
            return "running"
        if self.settlement and self.settlement["seq"] <= at:
            return _SETTLED_STATUS.get(self.settlement["decision"], "cancelled")
        if self.start.get("diverged"):
            return "diverged"
        failed = end.get("failed") or end.get("error") or (end.get("status") or 0) >= 400
        return "failed" if failed else _CLOSES[end["type"]][1]

    def seconds(self, at: int) -> float | None:
        return (end := self.ended(at)) and clock(end) - clock(self.start)  # pyright: ignore


class Mark(NamedTuple):
    """An event, with what it begins or ends."""

    seq: int
    event: Json
    span: Span | None


def upto[T: (Span, Mark)](items: Sequence[T], at: int, most: int) -> tuple[Sequence[T], int]:
    """The last that had begun by then, and how many came before those."""
    end = bisect_right(items, at, key=lambda item: item.seq)
    return items[max(end - most, 0) : end], max(end - most, 0)


class Timeline:
    def __init__(self, mission: str) -> None:
        self.id = mission
        self.events: list[Json] = []
        self.spans: dict[int, Span] = {}  # by the seq of their start, and of their end
        self.work: list[Span] = []  # steps and calls
        self.visits: defaultdict[str, list[Span]] = defaultdict(list)  # by step
        self.talk: list[Mark] = []
        self.messages: list[Mark] = []
        self.questions: list[Span] = []
        self.files: list[Json] = []
        self.ending: Json | None = None
        self.unpriced_seqs: list[int] = []
        self._spent: list[tuple[int, float, int]] = [(0, 0, 0)]
        self._open: dict[tuple[str, ...], Span] = {}

    def extend(self, events: list[Json]) -> None:
        for event in events:
            if event["seq"] > len(self.events):  # two pages may have asked at once
                self.events.append(event)
                self._index(event)

    def _begin(self, kind: str, event: Json) -> Span:
        parent = self.spans.get(event["cause"])
        if kind == "step" and "/" not in event["path"]:
            parent = None
            self.visits[event["step"]].append(span := Span(kind, event, None))
        else:
            span = Span(kind, event, parent)
        if parent and kind == "exchange":
            parent.inside.append(span)
        if kind in ("step", "call"):
            self.work.append(span)
        elif kind == "question":
            self.questions.append(span)
        if (before := self._open.get(_name(kind, event))) and kind == "call":  # a crash cut it off
            before.end = event | {"type": "CallFailed", "failure": {"message": "It ran again."}}
        self._open[_name(kind, event)] = span
        return span

    def _link_action(self, call: Span) -> None:
        """No event names an action's call, so match them by tool and then by arguments."""
        start = call.start
        actions = [
            span
            for (kind, path, _), span in self._open.items()
            if (kind, path, span.name) == ("action", start["path"], call.name)
        ]

        def rank_action(action: Span) -> tuple[bool, bool]:
            request = _parse_inline(start.get("request", {}))
            is_retry = action.call and action.call.start["key"] == start["key"]
            is_equal = _parse_inline(action.start.get("arguments", {})) == request
            return bool(is_retry), is_equal

        free = [a for a in actions if not a.call or a.call.start["key"] == start["key"]]
        if free:
            (max(free, key=rank_action) if free[1:] else free[0]).call = call

    def _index(self, event: Json) -> None:
        seq, kind, span = event["seq"], event["type"], None
        if kind in _OPENS:
            span = self._begin(_OPENS[kind], event)
        elif kind in _CLOSES and (span := self._open.pop(_name(_CLOSES[kind][0], event), None)):
            span.end = event
        if kind == "CallDoubted":
            self._begin("question", event)
        elif kind == "CallStarted" and span and event.get("kind") == "tool":
            self._link_action(span)
        elif kind == "CallSettled" and span and (call := self.spans.get(span.seq)):
            call.settlement = event
            self.talk.append(Mark(seq, event, call))
        elif kind in ENDINGS:
            self.ending = event
        elif kind in ("FileSaved", "WorkspaceSaved"):
            self.files.append(event)
        elif kind == "ExchangeEnded" and (usage := event.get("usage")):
            if "usd" not in usage:
                self.unpriced_seqs.append(seq)
            _, usd, tokens = self._spent[-1]
            tokens += usage.get("input_tokens", 0) + usage.get("output_tokens", 0)
            self._spent.append((seq, usd + usage.get("usd", 0), tokens))
        of = span.kind if span else ""
        if span:
            self.spans[seq] = span
        if of in ("step", "exchange"):
            self.messages.append(Mark(seq, event, span))
        if of == "step" or kind in ("ThoughtFormed", "ActionChosen", "ApprovalRequested"):
            self.talk.append(Mark(seq, event, span))

    @property
    def registered(self) -> Json:
        return self.events[0]

    @property
    def erased(self) -> bool:
        return self.events[-1]["type"] == "MissionErased"

    @property
    def over(self) -> bool:
        return bool(self.ending) and not any(name[0] == "step" for name in self._open)

    def is_step_running(self, path: str) -> bool:
        return not self.ending and ("step", path, "") in self._open

    def list_unfinished_steps(self) -> list[Span]:
        """The visits that did not complete, failed ones first."""
        at = len(self.events)
        visits = (span for spans in self.visits.values() for span in spans)
        unfinished = (span for span in visits if span.status(at) != "completed")
        return sorted(unfinished, key=lambda span: (span.status(at) != "failed", span.seq))

    def waiting(self, at: int) -> list[Span]:
        return [span for span in self.questions if span.seq <= at and not span.ended(at)]

    def status(self, at: int) -> str:
        if self.ending and self.ending["seq"] <= at:
            return ENDINGS[self.ending["type"]]
        return "registered" if at < 2 else "waiting" if self.waiting(at) else "running"

    def spent(self, at: int) -> tuple[float, int]:
        return self._spent[bisect_right(self._spent, at, key=lambda one: one[0]) - 1][1:]

    def seconds(self, at: int) -> float:
        last = min(at, self.ending["seq"]) if self.ending else at
        return clock(self.events[last - 1]) - clock(self.registered)

    def latest(self, step: str, at: int) -> Span | None:
        return next(iter(upto(self.visits.get(step, ()), at, 1)[0]), None)

    def visit(self, path: str) -> Span | None:
        return next(
            (s for s in self.visits.get(step_of(path), ()) if s.start["path"] == path), None
        )

    def finished(self, at: int) -> list[Span]:
        """Each step's latest visit that had ended, the last first."""
        spans = (upto(visits, at, 2)[0] for visits in self.visits.values())
        ended = [[span for span in last if span.ended(at)] for last in spans]
        return sorted(
            (last[-1] for last in ended if last), key=lambda s: -(s.end or s.start)["seq"]
        )

    def saved(self, at: int) -> dict[tuple[str, str], Json]:
        events = (event for event in self.files if event["seq"] <= at)
        pairs = ((e, file) for e in events for file in e.get("files") or [e.get("file")] if file)
        return {(event["step"], file["name"]): file for event, file in pairs}


def _parse_inline(value: Json) -> object:
    return json.loads(value["inline"]) if "inline" in value else value.get("blob")


def _name(kind: str, event: Json) -> tuple[str, ...]:
    own = "" if kind == "step" else event.get("action") if kind == "action" else event["key"]
    return kind, event["path"] or "", own or ""
