"""Runs the methods of `Context` on the step's event loop, whichever thread calls them."""

import asyncio
import inspect
import sys
import threading
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, Protocol, cast

from ..events.branches import thread_arguments

type _Method[S, **P, T] = Callable[Concatenate[S, P], Coroutine[Any, Any, T]]


class _Bound(Protocol):
    loop: asyncio.AbstractEventLoop
    loop_thread: int


def _collect_stack_arguments() -> dict[str, Any]:
    """Return the arguments of the user's functions on this thread's stack."""
    arguments: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names and package != "missionlog":
            code = frame.f_code
            for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
                arguments[f"{len(arguments)}"] = frame.f_locals.get(name)
        frame = frame.f_back
    return arguments


def on_step_loop[S: _Bound, **P, T](method: _Method[S, P, T]) -> _Method[S, P, T]:
    """Make `method` usable from a thread, as in `asyncio.run(ctx.call(...))`."""

    @wraps(method)
    def create_coroutine(self: S, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        is_other_thread = threading.get_ident() != self.loop_thread
        arguments = _collect_stack_arguments() if is_other_thread else {}
        return run_method(self, arguments, args, kwargs)

    async def run_method(self: S, arguments: dict[str, Any], args: Any, kwargs: Any) -> T:
        coroutine: Coroutine[Any, Any, T] = cast(Any, method)(self, *args, **kwargs)
        if not arguments and asyncio.get_running_loop() is self.loop:
            return await coroutine
        with thread_arguments.set(arguments):
            if asyncio.get_running_loop() is self.loop:
                return await coroutine
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self.loop))

    run_method.__qualname__ = method.__qualname__  # it names a task in call labels
    return inspect.markcoroutinefunction(create_coroutine)
