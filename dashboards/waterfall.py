"""The steps and calls around a moment, as bars on one time axis."""

from typing import NamedTuple

from .timeline import Span, Timeline, clock, upto

ROWS = 60


class Bar(NamedTuple):
    span: Span
    depth: int
    left: float  # in percent
    width: float


def _lineage(span: Span) -> list[Span]:
    return [*_lineage(span.parent), span] if span.parent else [span]


def bars(line: Timeline, at: int) -> tuple[list[Bar], int]:
    """Also gives the seq at which the ones before these end, or 0."""
    spans, earlier = upto(line.work, at, ROWS)
    if not spans:
        return [], 0
    now, first = clock(line.events[at - 1]), clock(spans[0].start)
    # A mission that fits keeps one scale, so that its bars grow as the slider moves.
    last = now if len(line.work) > ROWS else clock(line.events[-1])
    scale = 100 / max(last - first, 1e-3)
    found: list[Bar] = []
    lineages = {one: _lineage(one) for span in spans for one in _lineage(span)}
    for span in sorted(lineages, key=lambda span: [one.seq for one in lineages[span]]):
        began = max(clock(span.start), first)
        ended = max(clock(end) if (end := span.ended(at)) else now, began)
        found.append(
            Bar(span, len(lineages[span]) - 1, (began - first) * scale, (ended - began) * scale)
        )
    return found, spans[0].seq - 1 if earlier else 0
