"""Decides which steps of a workflow run next. It does no I/O, and no timing changes its result."""

from collections import defaultdict
from typing import NamedTuple

from .plan import Cycle, Plan


class Visit(NamedTuple):
    step: str
    number: int
    inputs: tuple[str, ...]  # the paths of the visits that lead to it

    @property
    def path(self) -> str:
        return f"{self.step}#{self.number}"


class Progress:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.reached_end = False
        self._visits: defaultdict[str, int] = defaultdict(int)
        self._undecided = {node: len(edges) for node, edges in plan.into.items()}
        self._taken: dict[int, bool] = {}  # by edge, as its source's latest run left it
        self._spent: set[int] = set()  # edges into a cycle, once its first round is over
        self._finished: defaultdict[Cycle, int] = defaultdict(int)  # nodes, in the present round
        self._held: defaultdict[Cycle, set[int]] = defaultdict(set)  # edges that leave the cycle
        self._again: set[str] = set()  # heads that an edge has led back to

    def finish(self, node: str, text: str = "", conditions: Plan | None = None) -> list[Visit]:
        """Take the output of a step, or of `start`. Returns the visits that can begin now.

        `conditions` is a plan of the same shape whose `when` texts are used instead.
        """
        self._choose(node, text, conditions or self._plan)
        ready: list[Visit] = []
        due = self._leave(node)
        for node in due:
            if node not in self._again and not any(
                self._taken.get(index) and index not in self._spent
                for index in self._plan.into[node]
            ):
                due += self._leave(node)
            elif node == "end":
                self.reached_end = True
            else:
                ready.append(self._visit(node))
        return ready

    def _choose(self, node: str, text: str, conditions: Plan) -> None:
        matched = False
        others: list[int] = []
        for index in self._plan.out[node]:
            edge = conditions.edges[index]
            taken = not edge.max_visits or self._visits[edge.target] < edge.max_visits
            if edge.when == "otherwise":
                others.append(index)
            elif edge.when or edge.max_visits:
                taken = taken and (not edge.when or edge.when.contains in text)
                matched |= taken
            self._taken[index] = taken
        for index in others:
            self._taken[index] &= not matched
        for index in self._plan.out[node]:
            self._spent.discard(index)

    def _visit(self, node: str) -> Visit:
        self._again.discard(node)
        back = self._plan.back.get(node, [])
        self._spent.update(back)
        taken = (index for index in self._plan.into[node] + back if self._taken.get(index))
        sources = (self._plan.edges[index].source for index in taken)
        inputs = {f"{source}#{self._visits[source]}": 0 for source in sources if source != "start"}
        self._visits[node] += 1
        return Visit(node, self._visits[node], tuple(inputs))

    def _leave(self, node: str) -> list[str]:
        """Mark a node as run or skipped. Returns the nodes whose edges are now all decided."""
        around = self._plan.around[node]
        due: list[str] = []
        for index in self._plan.out[node]:
            target = self._plan.edges[index].target
            if left := [cycle for cycle in around if target not in cycle.nodes]:
                self._held[left[-1]].add(index)
            else:
                due += self._pass(index)
        finished = 1
        for cycle in around:
            # An outer cycle counts the nodes of an inner one when that is left.
            self._finished[cycle] += finished
            if self._finished[cycle] < len(cycle.nodes):
                break
            back = self._plan.back[cycle.head]
            if any(self._taken.get(index) and index not in self._spent for index in back):
                return due + self._repeat(cycle)
            for index in sorted(self._held.pop(cycle, ())):
                due += self._pass(index)
            finished = len(cycle.nodes)
        return due

    def _pass(self, index: int) -> list[str]:
        edge = self._plan.edges[index]
        if edge.max_visits:
            return []
        self._undecided[edge.target] -= 1
        return [] if self._undecided[edge.target] else [edge.target]

    def _repeat(self, cycle: Cycle) -> list[str]:
        plan = self._plan
        for node in cycle.nodes:
            inner = [index for index in plan.into[node] if plan.edges[index].source in cycle.nodes]
            self._undecided[node] = len(inner)
            self._spent.update(plan.into[node])
            for index in inner + (plan.back.get(node, []) if node != cycle.head else []):
                self._taken.pop(index, None)
            for other in plan.around[node]:
                if other.nodes <= cycle.nodes:
                    self._finished[other] = 0
        self._again.add(cycle.head)
        return [cycle.head]
