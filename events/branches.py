"""Gives each asyncio task of a step a path and a start order that are the same on a resume."""

import asyncio
import sys
from collections.abc import Coroutine, Iterable, Mapping
from contextvars import Context, ContextVar, copy_context
from types import MappingProxyType
from typing import Any
from zlib import crc32

from .call_hints import PREVIOUS_CALL_HINT, TASK_HINT, THREAD_HINT, HintBuilder, Hints
from .node_executions import enter_node


class Branch:
    def __init__(self, path: str = "", node: str | None = "", parent: Branch | None = None) -> None:
        """`node` is the run of a LangGraph node that this lies in. With None, nodes get no name."""
        self.path, self._node, self._parent = path, node, parent
        self._counts: dict[str, int] = {}
        self._nodes: dict[str, Branch] = {}
        self._arguments: dict[str, Any] = {}  # of the task's coroutine, until they are digested
        self._task_hint: str | None = None
        self._previous_hint: str | None = None

    def label(self, name: str) -> str:
        """Counting by name keeps a task that a library starts now and then from moving the rest."""
        self._counts[name] = count = self._counts.get(name, 0) + 1
        return f"{self.path}{name}:{count}"

    def child(self, name: str, context: Context, coroutine: object = None) -> Branch:
        parent = self._within(context)
        branch = Branch(f"{parent.label(f'<{name}>')}/", parent._node, parent)
        # Inside a graph, arguments hold generated ids, and the path names the node anyway.
        if not parent._node and (frame := getattr(coroutine, "cr_frame", None)):
            branch._arguments = dict(frame.f_locals)
        return branch

    def _within(self, context: Context) -> Branch:
        """LangGraph starts nodes without the task factory, so they are known by their config."""
        module: Any = self._node is not None and sys.modules.get("langchain_core.runnables.config")
        config: Any = module and context.get(module.var_child_runnable_config)
        about: dict[str, Any] = (config and config.get("metadata")) or {}
        if (run := about.get("langgraph_checkpoint_ns", self._node)) == self._node:
            return self
        if run not in self._nodes:
            index = "".join(f".{part}" for part in about["langgraph_path"] if type(part) is int)
            name = f"{about['langgraph_node']}@{about['langgraph_step']}{index}"
            self._nodes[run] = node = Branch(f"{self.label(name)}/", run, self)
            node._arguments = {"node": name}
        return self._nodes[run]

    def _get_task_hint(self, builder: HintBuilder) -> str:
        pending: list[Branch] = []
        branch = self
        while branch._parent and branch._task_hint is None:
            pending.append(branch)
            branch = branch._parent
        hint = branch._task_hint or ""
        for branch in reversed(pending):
            if digests := builder.build_hints(branch._arguments):
                hint = builder.digest_text(" ".join([hint, *digests.values()]))
            branch._task_hint, branch._arguments = hint, {}
        return hint

    def add_caller_hints(self, builder: HintBuilder, hints: Hints, call_text: str) -> None:
        """Add to `hints` what identifies this task. The step's main task needs nothing."""
        if digests := builder.build_hints(thread_arguments.get()):
            hints[THREAD_HINT] = builder.digest_text(" ".join(digests.values()))
        if self._parent:
            previous_hint = self._previous_hint
            self._previous_hint = builder.digest_text(" ".join([call_text, *hints.values()]))
            hints[TASK_HINT] = self._get_task_hint(builder)
            if previous_hint:
                hints[PREVIOUS_CALL_HINT] = previous_hint


current: ContextVar[Branch | None] = ContextVar("branch", default=None)
"""None outside a step, and inside a call, where nothing further is journaled."""


thread_arguments: ContextVar[Mapping[str, Any]] = ContextVar(
    "thread_arguments", default=MappingProxyType({})
)
"""The arguments of the functions on the stack of the thread that made the call."""
_started_in_handler: ContextVar[bool] = ContextVar("started_in_handler", default=False)


def is_handling_error() -> bool:
    """Return whether this code, or that which started its task, is handling an exception."""
    return sys.exception() is not None or _started_in_handler.get()


def start_in_same_branch[T](coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task whose calls count as the caller's own."""
    with _started_in_handler.set(is_handling_error()):
        return asyncio.Task(coroutine)


class _StepTask(asyncio.Task[Any]):
    """Hashed by its path, so that a set of tasks, as from `asyncio.wait`, has a fixed order."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any], path: str, **options: Any) -> None:
        self._path_hash = crc32(path.encode(errors="replace"))
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._path_hash


def _create_task(
    loop: asyncio.AbstractEventLoop,
    coroutine: Coroutine[Any, Any, Any],
    context: Context | None = None,
    **options: Any,
) -> asyncio.Task[Any]:
    if not (parent := current.get()):
        return asyncio.Task(coroutine, loop=loop, context=context, **options)
    context = copy_context() if context is None else context.copy()
    branch = parent.child(getattr(coroutine, "__qualname__", "task"), context, coroutine)
    context.run(current.set, branch)
    context.run(enter_node)
    if sys.exception() is not None:
        context.run(_started_in_handler.set, True)
    return _StepTask(coroutine, branch.path, loop=loop, context=context, **options)


_as_completed = asyncio.as_completed


def _start_in_order(fs: Iterable[Any], *, timeout: float | None = None) -> Any:
    """`asyncio.as_completed`, which by itself starts coroutines in the order of their addresses.

    Behind a semaphore, new calls could then block the tasks that must claim the recorded ones.
    """
    if current.get() and isinstance(fs, Iterable) and not asyncio.isfuture(fs):  # pyright: ignore[reportUnnecessaryIsInstance]
        fs = [asyncio.ensure_future(awaitable) for awaitable in dict.fromkeys(fs)]
    return _as_completed(fs, timeout=timeout)


def install_task_factory(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_task_factory(_create_task)  # pyright: ignore[reportArgumentType]
    asyncio.as_completed = _start_in_order
