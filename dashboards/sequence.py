"""Who sent what to whom, as the arrows of a sequence diagram."""

from bisect import bisect_right
from collections.abc import Collection
from typing import NamedTuple

from .timeline import HUB, Mark, Timeline

KINDS = ("prompt", "tool-call", "model", "callback", "other", "event")
ROWS = 60


class Arrow(NamedTuple):
    seq: int
    sender: str
    receiver: str
    kind: str
    label: str
    back: bool
    failed: bool


class Diagram(NamedTuple):
    parties: list[str]
    arrows: list[Arrow]
    earlier: int  # the seq at which the arrows before these end, or 0


def _arrow(mark: Mark) -> Arrow:
    span, event = mark.span, mark.event
    assert span
    start, back, status = span.start, event is not span.start, span.status(mark.seq)
    if span.kind == "step":
        asker = span.parent.start["agent"] if span.parent else HUB
        parties, kind = (asker, start["agent"]), "event"
        label = status if back else "ask" if span.parent else f"assign {span.name}"
    else:
        parties = start.get("sender", "?"), start.get("receiver", "?")
        kind, path = start.get("kind", "other"), "".join(span.name.split("/", 3)[3:])
        what = {"tool-call": "tool call", "other": ""}.get(kind, kind)
        label = f"{what} · {start.get('method', '')} /{path}".lstrip("· ")
        if back:
            answer = "tool response" if kind == "tool-call" else "response"
            label = f"{answer} · {event.get('status') or 'none came'}"
        if "method" not in start:
            parties, label = ("[erased]", "[erased]"), "Erased"
    sender, receiver = parties[::-1] if back else parties
    return Arrow(mark.seq, sender, receiver, kind, label, back, status == "failed")


def diagram(line: Timeline, at: int, hidden: Collection[str], sought: str = "") -> Diagram:
    arrows: list[Arrow] = []
    place, words = bisect_right(line.messages, at, key=lambda m: m.seq), sought.lower().split()
    while place and len(arrows) <= ROWS:
        mark = line.messages[place := place - 1]
        assert mark.span
        if (mark.span.start.get("kind") or "event") not in hidden:
            arrow = _arrow(mark)
            text = f"{arrow.sender} {arrow.receiver} {arrow.label} {mark.span.name}".lower()
            if all(word in text for word in words):
                arrows.append(arrow)
    earlier, arrows = arrows[ROWS].seq if len(arrows) > ROWS else 0, arrows[:ROWS][::-1]
    order = (party for a in arrows for party in (a[1:3][::-1] if a.back else a[1:3]))
    return Diagram(list(dict.fromkeys(order)), arrows, earlier)
