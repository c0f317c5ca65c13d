"""Tells which nodes of LangGraph graphs, outer and nested, are executing the current code."""

import re
import sys
from collections.abc import Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple


class NodeExecution(NamedTuple):
    task_id: str
    started: float | None  # differs after each `interrupt()`
    attempt: int  # counts the retries by the node's policy
    location: Hashable  # the node's name and position in its graph's run
    namespace: str  # the path of nodes and subgraph invocations, without task ids


# LangGraph itself shows only the innermost one.
_outer_executions: ContextVar[tuple[NodeExecution, ...]] = ContextVar("executions", default=())


def list_node_executions() -> tuple[NodeExecution, ...]:
    """Return the executions around the current code, the outermost first."""
    executions = _outer_executions.get()
    module: Any = sys.modules.get("langchain_core.runnables.config")
    config: Any = module and module.var_child_runnable_config.get()
    options: dict[str, Any] = (config and config.get("configurable")) or {}
    info = getattr(options.get("__pregel_runtime"), "execution_info", None)
    if info is None:
        return executions
    metadata = config["metadata"]
    location = [metadata.get(f"langgraph_{name}") for name in ("node", "step", "path")]
    execution = NodeExecution(
        info.task_id,
        info.node_first_attempt_time,
        info.node_attempt,
        repr(location),
        re.sub(":[^|]*", "", info.checkpoint_ns),
    )
    return (*(outer for outer in executions if outer.task_id != info.task_id), execution)


def enter_node() -> None:
    """Call this in the context of a new task, so that subgraphs below it know their parents."""
    if executions := list_node_executions():
        _outer_executions.set(executions)
