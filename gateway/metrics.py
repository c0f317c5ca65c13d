"""`/metrics`, for Prometheus."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import get_args

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from ..events.model import Status
from ..events.requests import COMMIT_BOUNDS, Measure, Readings
from .wire import operations_of

router = APIRouter()

_OUTCOMES = {"completed": "CallCompleted", "failed": "CallFailed", "in-doubt": "CallDoubted"}


def _family[Key: tuple[str, ...]](
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    labels: list[str],
    values: Mapping[Key, float],
) -> Metric:
    family = kind(f"missionlog_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


class _Collected:
    def __init__(self, readings: Readings, agents: list[str]) -> None:
        self._readings, self._agents = readings, agents

    def collect(self) -> Iterator[Metric]:
        read, gauge, counter = self._readings, GaugeMetricFamily, CounterMetricFamily
        missions = {(s,): read.missions.get(s, 0) for s in get_args(Status.__value__)}
        yield _family(gauge, "missions", "Missions in the log", ["status"], missions)
        steps = dict.fromkeys(self._agents, 0) | read.steps
        meaning = "Steps that are queued, running or waiting"
        yield _family(gauge, "open_steps", meaning, ["agent"], {(a,): n for a, n in steps.items()})
        queued = {(agent,): read.queued.get(agent, 0) for agent in steps}
        yield _family(gauge, "queued_steps", "Steps that wait for a place", ["agent"], queued)
        asked = {("approval",): read.approvals, ("in-doubt",): read.doubts}
        yield _family(gauge, "approvals", "What waits for a person", ["reason"], asked)
        events = {(kind,): count for kind, count in read.events.items()}
        yield _family(counter, "events", "Events committed", ["type"], events)
        calls = {(outcome,): read.events.get(kind, 0) for outcome, kind in _OUTCOMES.items()}
        yield _family(counter, "calls", "Journaled calls", ["outcome"], calls)
        usage = read.usage.items()
        tokens = {(a, f.removesuffix("_tokens")): n for (a, f), n in usage if f != "usd"}
        yield _family(counter, "tokens", "Tokens of models", ["agent", "direction"], tokens)
        cost = {(agent,): usd for (agent, field), usd in usage if field == "usd"}
        yield _family(counter, "cost_usd", "The cost of models", ["agent"], cost)
        bounds = [*map(str, COMMIT_BOUNDS[:-1]), "+Inf"]
        buckets = zip(bounds, accumulate(read.commits), strict=True)
        yield HistogramMetricFamily(
            "missionlog_commit_seconds", "The time of a commit", list(buckets), read.commit_seconds
        )


@router.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """Missions, queues, commits, calls, tokens and cost, in Prometheus's text form."""
    operations = operations_of(request)
    collected = _Collected(await operations.submit(Measure()), list(operations.settings.agents))
    return Response(generate_latest(collected), media_type=CONTENT_TYPE_PLAIN_0_0_4)
