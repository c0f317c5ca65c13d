"""Runs the follower that exports spans, in a thread of the process that owns the state folder."""

import asyncio
import logging
import threading
from concurrent.futures import Future
from contextlib import suppress

from ..actors.channel import dial_home
from ..actors.home import Home
from ..actors.link import Link
from ..gateway.tracing.variables import Target

_logger = logging.getLogger(__name__)

_PATIENCE = 2  # seconds that a stop waits for the receiver


class Tracing:
    """This process is otherwise idle, and an actor would be one more to start."""

    def __init__(self, home: Home, target: Target) -> None:
        self._home, self._target = home, target
        self._stopping: Future[None] = Future()
        self._thread = threading.Thread(target=self._work, name="tracing", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def _work(self) -> None:
        try:
            asyncio.run(self._follow())
        except Exception:
            _logger.exception("No spans are sent until the next start")

    async def _follow(self) -> None:
        from ..gateway.tracing.follower import Follower

        link = Link("tracing", dial_home(self._home))
        async with link.running(), asyncio.TaskGroup() as group:
            follower = Follower(self._home, link.submit, self._target)
            following = group.create_task(follower.run())
            _logger.info("Sending spans to %s", self._target)
            await asyncio.wrap_future(self._stopping)
            with suppress(TimeoutError):
                await asyncio.wait_for(follower.flush(), _PATIENCE)
            following.cancel()

    def stop(self) -> None:
        """What is not sent in time is sent after the next start."""
        if self._thread.is_alive():
            self._stopping.set_result(None)
            self._thread.join(_PATIENCE + 1)
