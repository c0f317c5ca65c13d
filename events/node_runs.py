"""The calls of a LangGraph node that runs again, after an `interrupt()` or by its retry policy."""

from collections import defaultdict, deque
from collections.abc import Hashable

from .call_history import may_have_effect
from .folds import Call
from .node_executions import NodeExecution, list_node_executions


class NodeRun:
    """All executions of one task of a graph. A later one reuses the results of the earlier."""

    def __init__(self, pool: NodeRun | None = None) -> None:
        """`pool` holds the calls that this node made in earlier invocations of its subgraph."""
        self._pool = pool
        self._execution: Hashable = None
        self._calls: list[tuple[Hashable, Call]] = []  # of the latest execution, with identities
        self._reusable: defaultdict[Hashable, deque[Call]] = defaultdict(deque)
        self._failed: set[Hashable] = set()
        # These are by the location of a subgraph's node.
        self._nested_runs: defaultdict[Hashable, list[NodeRun]] = defaultdict(list)
        self._earlier_runs: defaultdict[Hashable, list[NodeRun]] = defaultdict(list)
        self._nested_pools: dict[Hashable, NodeRun] = {}
        self._namespaces: set[Hashable] = set()

    def _list_calls(self) -> list[tuple[Hashable, Call]]:
        unclaimed = ((key, call) for key, calls in self._reusable.items() for call in calls)
        return [*self._calls, *unclaimed]

    def enter_execution(self, execution: Hashable) -> None:
        if execution == self._execution:
            return
        for location, pool in self._nested_pools.items():
            self._earlier_runs[location].append(pool)
        for location, runs in self._nested_runs.items():
            self._earlier_runs[location] += runs
        self._nested_runs, self._nested_pools = defaultdict(list), {}
        calls = self._list_calls()
        # A read that no write has followed runs again: the node may be polling.
        last_seq = max((call.first.seq for _, call in calls if may_have_effect(call)), default=0)
        self._execution, self._calls, self._reusable = execution, [], defaultdict(deque)
        for identity, call in calls:
            if not getattr(call.outcome, "result", None):
                self._failed.add(identity)
            elif call.first.seq <= last_seq:
                self._reusable[identity].append(call)

    def add_call(self, identity: Hashable, call: Call) -> None:
        self._calls.append((identity, call))

    def claim_call(self, identity: Hashable) -> Call | None:
        calls = self._reusable.get(identity) or (self._pool and self._pool._reusable.get(identity))
        if not calls:
            return None
        self.add_call(identity, call := calls.popleft())
        return call

    def pop_changed_write(self, identity: Hashable, name: str) -> Call | None:
        """Return an unclaimed write of this `name`, which the new call would replace."""
        if identity in self._failed:
            return None
        for calls in self._reusable.values():
            if calls and calls[0].first.name == name and may_have_effect(calls[0]):
                return calls.popleft()
        return self._pool and self._pool.pop_changed_write(identity, name)

    def create_nested_run(self, execution: NodeExecution, is_retried: bool) -> NodeRun:
        """Return a run for a subgraph's node whose task id is new.

        After a retry, every subgraph runs again. After an interrupt, only one with no checkpointer
        does, and then a known namespace recurs. Invocations may start in any order, so their calls
        are pooled.
        """
        location = execution.location
        is_rerun = is_retried or (location, execution.namespace) in self._namespaces
        self._namespaces.add((location, execution.namespace))
        if is_rerun and location not in self._nested_pools:
            runs = self._earlier_runs.pop(location, [])
            self._nested_pools[location] = self._merge_runs(runs)
        self._nested_runs[location].append(run := NodeRun(pool := self._nested_pools.get(location)))
        if pool:  # for the subgraphs of that node
            run._earlier_runs, run._namespaces = pool._earlier_runs, pool._namespaces
        return run

    @staticmethod
    def _merge_runs(runs: list[NodeRun]) -> NodeRun:
        pool = NodeRun()
        pool._calls = [entry for run in runs for entry in run._list_calls()]
        for run in runs:
            pool._namespaces |= run._namespaces
            for location, nested_runs in run._nested_runs.items():
                pool._nested_runs[location] += nested_runs
        pool.enter_execution("pool")
        return pool


class NodeRuns:
    def __init__(self) -> None:
        self._runs: dict[str, NodeRun] = {}  # by task id

    def get_current_run(self) -> NodeRun | None:
        """Return the run of the node that is executing, or None outside a graph."""
        run, is_retried = None, False
        for execution in list_node_executions():
            if execution.task_id not in self._runs:
                nested = run and run.create_nested_run(execution, is_retried)
                self._runs[execution.task_id] = nested or NodeRun()
            run = self._runs[execution.task_id]
            run.enter_execution((execution.started, execution.attempt))
            is_retried |= execution.attempt > 1
        return run
