"""Where one browser tab stands in a mission, and what it shows there."""

from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlencode

from ..events import Json
from . import graph, sequence, waterfall
from .source import Source
from .timeline import Span, Timeline, upto

TABS = ("timeline", "conversation", "traffic", "events", "results")
_EXCHANGES = 5  # of a call that are shown in full


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 10 else 0


@dataclass
class View:
    mission: str = ""
    at: int = 0  # 0 follows the end
    tab: str = TABS[0]
    pick: int = 0  # a seq
    last_arrow: int = 0  # the seq at which the diagram's page ends; 0 follows `at`
    other: str = ""  # the mission beside it
    hidden: set[str] = field(default_factory=set[str])  # kinds of arrow
    drawn: tuple[Any, ...] = ()  # what was last sent to the browser
    end: int = 0  # of the browser's slider, which lags while it is dragged

    @classmethod
    def of(cls, query: dict[str, str]) -> Self:
        view = cls(query.get("id", "")[:100], other=query.get("with", "")[:100])
        view.change(query)
        return view

    def change(self, fields: dict[str, str]) -> None:
        if "at" in fields:
            self.at, self.last_arrow = _number(fields["at"]), 0
        if "arrow" in fields:
            self.last_arrow = _number(fields["arrow"])
        if "pick" in fields:
            self.pick = _number(fields["pick"])
        if fields.get("tab") in (*TABS, "compare"):
            self.tab = fields["tab"]
        if fields.get("kind") in sequence.KINDS:
            self.hidden ^= {fields["kind"]}

    @property
    def query(self) -> str:
        parts = {"id": self.mission, "at": self.at, "pick": self.pick, "with": self.other}
        parts["arrow"] = self.last_arrow
        parts["tab"] = "" if self.tab == TABS[0] else self.tab
        return urlencode({name: value for name, value in parts.items() if value})

    def moment(self, line: Timeline) -> int:
        return min(self.at or len(line.events), len(line.events))


async def _exchange(source: Source, line: Timeline, span: Span) -> Json:
    return (await source.client.traffic(line.id, span.seq - 1, 1))["exchanges"][0]


async def scene(source: Source, view: View, line: Timeline, sought: str = "") -> Json:
    """What the templates need. They call for the costly parts only if they show them."""
    at = view.moment(line)
    picked = line.spans.get(view.pick) if view.pick <= at else None
    wired = [picked] if picked and picked.kind == "exchange" else picked.inside if picked else []
    wired = [span for span in wired if span.seq <= at]
    workflow = await source.text(line.registered.get("workflow")) or '{"workflow": []}'
    return {
        "view": view,
        "line": line,
        "at": at,
        "tabs": (*TABS, "compare") if view.other else TABS,
        "kinds": sequence.KINDS,
        "graph": graph.laid_out(workflow),
        "bars": lambda: waterfall.bars(line, at),
        "diagram": lambda: sequence.diagram(
            line, min(view.last_arrow or at, at), view.hidden, sought
        ),
        "talk": lambda: upto(line.talk, at, 40),
        "difference": lambda: source.client.diff(view.other, line.id),
        "beside": lambda: source.timeline(view.other),
        "approvals": lambda: source.client.approvals(line.id),
        "picked": picked,
        "event": line.events[view.pick - 1] if 0 < view.pick <= at else None,
        "exchanges": [(s, await _exchange(source, line, s)) for s in wired[-_EXCHANGES:]],
        "more_exchanges": max(len(wired) - _EXCHANGES, 0),
    }
