"""`kind: python`: an agent that is a function of the user's."""

import asyncio
import importlib
import inspect
import sys
from collections.abc import Awaitable, Callable
from functools import partial, reduce
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..events.branches import start_in_same_branch
from ..events.errors import FatalError
from ..events.failures import summarise
from .context import Context, invoke

type Function = Callable[[Context], Awaitable[Any]]


async def _run_in_thread(function: Callable[[Context], Any], ctx: Context) -> Any:
    """Run a plain function. A retry never runs beside the thread of an attempt that timed out.

    It waits for that thread, and takes its result, since the function's effects have happened.
    """
    work = ctx.work
    if earlier := work.thread:
        await asyncio.wait([earlier])
        succeeded = not earlier.cancelled() and not earlier.exception()
        # A thread that used the journal was refused its later calls, so its result is void.
        if succeeded and not work.step.calls and not inspect.isawaitable(earlier.result()[0]):
            work.thread = None
            return earlier.result()[0]
    # The tuple keeps a returned coroutine from running in this task, which is never cancelled.
    work.thread = thread = start_in_same_branch(invoke(lambda: (function(ctx),)))
    thread.add_done_callback(lambda _: thread.cancelled() or thread.exception())
    await asyncio.wait([thread])
    work.thread = None
    [result] = thread.result()
    return await invoke(_await_result, result) if inspect.isawaitable(result) else result


async def _await_result(result: Awaitable[Any]) -> Any:
    return await result


def load(entry: str, folder: Path) -> tuple[Function, str | None]:
    """The function that `entry` names, and the SHA-256 of its module's file."""
    module_name, _, name = entry.partition(":")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        importlib.invalidate_caches()
        module = importlib.import_module(module_name)
        function: Any = reduce(getattr, name.split("."), module)
        if not callable(function):
            raise TypeError(f"{name} is not a function")
    except (Exception, SystemExit) as error:
        raise FatalError(f"Cannot load {entry} from {folder}: {summarise(error)}") from error
    file = module.__file__
    run = invoke if inspect.iscoroutinefunction(function) else _run_in_thread
    return partial(run, function), file and sha256(Path(file).read_bytes()).hexdigest()
