"""Runs a model's Python in Monty, where it can reach nothing but the functions that it is given."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from contextvars import Context
from datetime import UTC, datetime
from typing import Any, cast

from pydantic_monty import (
    AsyncFunctionSnapshot,
    AsyncMonty,
    CollectString,
    MontyComplete,
    MontyError,
)

from ...events.errors import CallError, FatalError
from ...events.masking import Masker

MEMORY = 256 << 20
OUTPUT = 1 << 20
_WORKERS = 8
_HOLD = 0.25  # seconds for which a script that waits for a call keeps its worker

type Functions = Mapping[str, Callable[..., Awaitable[Any]]]
type Clock = Callable[[float], Awaitable[float]]  # waits for some seconds, and gives the time

_CLOCK = ("time.time", "time.sleep", "asyncio.sleep", "datetime.now", "date.today")


async def _tell_time(name: str, args: tuple[Any, ...], clock: Clock) -> Any:
    now = await clock(args[0] if name.endswith("sleep") else 0)
    moment = datetime.fromtimestamp(now, UTC)
    if name == "datetime.now":
        return moment.astimezone(args[0]) if args[0] else moment.replace(tzinfo=None)
    return {"time.time": now, "date.today": moment.date()}.get(name)


async def _reply(doing: Callable[[], Awaitable[Any]], masker: Masker) -> Any:
    try:
        return {"return_value": await doing()}
    except FatalError:
        raise
    except CallError as error:
        return {"exception": RuntimeError(masker.veil(str(error)))}
    except (TypeError, ValueError, RecursionError) as error:  # the code called the function wrongly
        return {"exception": TypeError(str(error).removeprefix("_Script."))}


def _host_call(
    step: Any, functions: Functions, clock: Clock
) -> Callable[[], Awaitable[Any]] | None:
    if not isinstance(step, AsyncFunctionSnapshot):
        return None
    name, args, kwargs = step.function_name, step.args, step.kwargs
    if step.is_os_function:
        return (lambda: _tell_time(name, args, clock)) if name in _CLOCK else None
    return (lambda: functions[name](*args, **kwargs)) if name in functions else None


class Sandbox:
    def __init__(self) -> None:
        self._pool = AsyncMonty(
            max_processes=_WORKERS, execution_clock="cpu", request_timeout=366 * 86_400
        )
        self._opening = asyncio.Task(self._pool.__aenter__(), context=Context())

    async def close(self) -> None:
        await self._pool.__aexit__(None, None, None)

    async def run(
        self,
        code: str,
        functions: Functions,
        clock: Clock,
        masker: Masker,
        seed: str,
        seconds: float,
    ) -> tuple[str, bool]:
        """What the code printed, and whether it failed."""
        await asyncio.shield(self._opening)
        terms: Any = {
            "limits": {
                "max_feed_duration_secs": seconds,
                "max_memory": MEMORY,
                "max_suspensions": 10_000,
            },
            "os_policy": {
                "datetime": "call_host",
                "sleep": "call_host",
                "random_start": {"seed": seed},
            },
        }
        printed = CollectString(OUTPUT)
        given: Any = {"print_callback": printed, "external_lookup": dict(functions)}
        replying: asyncio.Task[Any] | None = None
        try:
            async with AsyncExitStack() as held:
                session = await held.enter_async_context(self._pool.checkout(**terms))
                step: Any = await session.feed_start(code, **given)
                while not isinstance(step, MontyComplete):
                    if not (call := _host_call(step, functions, clock)):
                        step = await step.resume_auto()  # which refuses files and the like
                        continue
                    replying = asyncio.create_task(_reply(call, masker))
                    if not (await asyncio.wait([replying], timeout=_HOLD))[0]:
                        state = step.dump()  # a person may take days
                        await held.aclose()
                        await asyncio.wait([replying])
                        session = await held.enter_async_context(self._pool.checkout(**terms))
                        step = await session.load_snapshot(state, **given)
                    step = await step.resume(replying.result())
                last = "" if step.output is None else repr(step.output)[:OUTPUT]
                return printed.output or last, False
        except MontyError as error:
            account = cast(Any, error).display() if hasattr(error, "display") else str(error)
            return f"{printed.output}\n{account[-10_000:]}".strip(), True
        except (ValueError, RecursionError) as error:  # its last value cannot be shown
            return f"{printed.output}\n{error!r}".strip(), True
        finally:
            if replying:
                replying.cancel()
