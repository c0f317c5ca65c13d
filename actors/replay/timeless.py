"""An event loop that skips every wait: with nothing to do, its clock jumps to the next timer."""

import asyncio
import selectors
from typing import Any


class _Selector(selectors.DefaultSelector):
    skipped = 0.0
    threads = 0  # while one works, time is real

    def select(self, timeout: float | None = None) -> Any:
        if not timeout or self.threads:
            return super().select(timeout)
        if not (ready := super().select(0)):
            self.skipped += timeout
        return ready


class Timeless(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._own = _Selector()
        super().__init__(self._own)

    def time(self) -> float:
        return super().time() + self._own.skipped

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:
        def over(_: object) -> None:
            self._own.threads -= 1

        self._own.threads += 1
        (future := super().run_in_executor(executor, func, *args)).add_done_callback(over)
        return future
