"""Checks a workflow and finds its cycles, once for each shape."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

from ..events.errors import InputError, MalformedError
from .documents import nearest
from .mission import MAX_STEPS, Contains, StepSpec, Workflow
from .settings import Settings

MAX_CYCLES = 100
_DEFAULT = StepSpec()


@dataclass(frozen=True, eq=False)
class Cycle:
    head: str
    nodes: frozenset[str]


def _reach(starts: Iterable[str], links: Mapping[str, list[str]]) -> set[str]:
    seen = set(starts)
    queue = list(seen)
    for node in queue:
        queue += (new := set(links.get(node, ())) - seen)
        seen |= new
    return seen


def _loop_in(pairs: Iterable[tuple[str, str]]) -> list[str]:
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for source, target in pairs:
        sorter.add(target, source)
    try:
        sorter.prepare()
    except CycleError as error:
        return error.args[1]
    return []


class Plan:
    """Edges are known by their index. One with `max_visits` leads back; all others lead forward."""

    def __init__(self, workflow: Workflow) -> None:
        self.edges = edges = workflow.edges
        self.nodes = list(dict.fromkeys(n for edge in edges for n in (edge.source, edge.target)))
        self.steps = {
            node: workflow.steps.get(node, _DEFAULT)
            for node in self.nodes
            if node not in ("start", "end")
        }
        self.out: dict[str, list[int]] = {node: [] for node in self.nodes}
        self.into: dict[str, list[int]] = {node: [] for node in self.nodes}  # forward edges
        self.back: dict[str, list[int]] = defaultdict(list)
        self._after: dict[str, list[str]] = defaultdict(list)
        self._before: dict[str, list[str]] = defaultdict(list)
        for index, edge in enumerate(edges):
            self.out[edge.source].append(index)
            (self.back if edge.max_visits else self.into)[edge.target].append(index)
            if not edge.max_visits:
                self._after[edge.source].append(edge.target)
                self._before[edge.target].append(edge.source)
        self._check(workflow)
        cycles = self._cycles()
        # The cycles that hold each node, innermost first.
        self.around = {node: [c for c in cycles if node in c.nodes] for node in self.nodes}
        self._check_order(cycles)
        # The nodes whose output must be read to choose among their edges.
        self.read = {edge.source for edge in edges if isinstance(edge.when, Contains)}
        # What follows any other step is known before it has run.
        self.deciding = {edge.source for edge in edges if edge.when or self.around[edge.source]}

    def agent_of(self, step: str) -> str:
        return self.steps[step].agent or step

    def _check(self, workflow: Workflow) -> None:
        if len(self.steps) > MAX_STEPS or len(self.back) > MAX_CYCLES:
            raise MalformedError(f"Workflow has over {MAX_STEPS:,} steps or {MAX_CYCLES} cycles")
        if not self.out.get("start"):
            raise InputError("Workflow must have a 'start' node")
        if not self.into.get("end"):
            raise InputError("Workflow must have an 'end' node")
        if loop := _loop_in((e.source, e.target) for e in self.edges if not e.max_visits):
            raise InputError(
                f"Workflow contains a cycle with no bound: {' -> '.join(loop)}."
                " Give the edge that leads back a max_visits."
            )
        if self.out["end"] or self.into["start"] or "start" in self.back:
            raise InputError("Workflow has an edge into 'start' or out of 'end'")
        for head, back in self.back.items():
            onward = _reach([head], self._after)
            for source in {self.edges[index].source for index in back} - onward:
                raise InputError(
                    f"The edge {source} -> {head} has max_visits but does not lead back."
                    " Put max_visits on the edge that returns to the cycle's first step."
                )
        reached = _reach(["start"], self._after)
        if lost := [node for node in self.nodes if node not in reached]:
            raise InputError(f"Node '{lost[0]}' cannot be reached from 'start'")
        for name in workflow.steps.keys() - self.steps.keys():
            raise InputError(f"Step '{name}' is not in the workflow. {nearest(name, self.steps)}")

    def _cycles(self) -> list[Cycle]:
        onward = {head: _reach([head], self._after) for head in self.back}
        cycles: list[Cycle] = []
        # A head with fewer nodes ahead of it comes first, so inner cycles precede outer ones.
        for head in sorted(self.back, key=lambda head: len(onward[head])):
            last = {self.edges[index].source for index in self.back[head]}
            nodes = onward[head] & _reach(last, self._before)
            while partial := [c for c in cycles if c.nodes & nodes and not c.nodes <= nodes]:
                inner = partial[-1]
                if inner.head not in nodes or inner.nodes & last:
                    raise _overlap(head, inner.head)
                nodes = onward[head] & _reach(nodes | inner.nodes, self._before)
            cycles.append(Cycle(head, frozenset(nodes)))
        return cycles

    def _check_order(self, cycles: list[Cycle]) -> None:
        """What follows a cycle waits for all of it, so two cycles must not follow each other."""
        pairs: list[tuple[str, str]] = []
        for edge in self.edges if cycles else ():
            left = [c for c in self.around[edge.source] if edge.target not in c.nodes]
            if not edge.max_visits:
                pairs.append((f"{left[-1].head} " if left else edge.source, edge.target))
        pairs += [(node, f"{cycle.head} ") for cycle in cycles for node in cycle.nodes]
        if loop := _loop_in(pairs):
            heads = [node.strip() for node in loop if node.endswith(" ")]
            raise _overlap(heads[0], heads[1 % len(heads)])


def _overlap(one: str, other: str) -> InputError:
    return InputError(
        f"The cycles that begin at '{one}' and '{other}' overlap."
        " Cycles may nest or share their first step."
    )


@lru_cache(256)
def plan_of(workflow_json: str) -> Plan:
    return Plan(Workflow.model_validate_json(workflow_json))


def checked_plan(workflow_json: str, settings: Settings) -> Plan:
    """The plan of a workflow whose agents all exist."""
    plan = plan_of(workflow_json)
    for step in plan.steps:
        settings.check(plan.agent_of(step))
    return plan
