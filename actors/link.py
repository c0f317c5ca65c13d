"""An actor's connection to the scribe. It batches requests, and sends again what a crash lost."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager
from contextvars import Context
from datetime import datetime
from functools import partial
from itertools import count
from typing import Any, Self

from ..events.errors import LogError, MissionlogError
from ..events.requests import Append, Request, Say
from .channel import Channel, Dial
from .pause_tracker import Interval, PauseReport
from .protocol import Batch, Delivery, Disconnected, Hello, Job, Ping, Replaced, Reply

PATIENCE = 20.0  # seconds of downtime after which `attempt` fails
HEARTBEAT_SECONDS = 0.25
NODE = "MISSIONLOG_NODE"  # the variable with the id of this process's Ray node
_AWAY = Disconnected("The scribe is restarting.")


class Link:
    def __init__(
        self,
        address: str,
        dial: Dial,
        receive: Callable[[Delivery], None] = lambda _: None,
        held: Callable[[], dict[Job, int]] = dict,
    ) -> None:
        self.process_token = os.urandom(8)
        self._identity = address, self.process_token, os.getpid(), os.environ.get(NODE, "")
        self._dial, self._receive, self._held = dial, receive, held
        self._waiting = 0
        self._told: int = 0
        self._loop, self._context = asyncio.get_running_loop(), Context()
        self._ids = count()
        self._open: dict[int, tuple[Request, asyncio.Future[Any]]] = {}
        self._batch = Batch([], [])
        self._channel: Channel | None = None
        self._lost: float | None = time.monotonic()
        self._downtime = 0.0
        self._missed_heartbeat_seconds = 0.0  # the downtime counted since the last pause report
        # For each unanswered ping: its send time, and what to call after the report.
        self._sent_pings = deque[tuple[float, Callable[[], object] | None]]()
        self.pauses_known_until = 0.0  # the monotonic time up to which all pauses are reported
        # Gets the log service's pauses, and how many of their seconds `downtime` includes.
        self.on_pauses: Callable[[list[Interval], float], None] = lambda _pauses, _seconds: None
        self._ping_answer: asyncio.Future[None] | None = None  # set while a ping is unanswered
        self._log_time_offset = time.time() - time.monotonic()
        self.trouble: MissionlogError | None = LogError("The log is not open yet.")

    @property
    def downtime(self) -> float:
        """Seconds so far in which the log could not be reached."""
        return self._downtime + (time.monotonic() - self._lost if self._lost else 0)

    def get_remaining_seconds(self, start_time: datetime, seconds: float) -> float:
        """What remains of `seconds` that began at the event timestamp `start_time`.

        It uses the log's clock, so this node's system clock does not matter.
        """
        elapsed = time.monotonic() + self._log_time_offset - start_time.timestamp()
        return seconds - max(elapsed, 0)

    def _send_ping(self) -> asyncio.Future[None]:
        if self._ping_answer is None:
            self._ping_answer = self._loop.create_future()
            self.request_pause_report()
        return self._ping_answer

    def request_pause_report(self, callback: Callable[[], object] | None = None) -> None:
        """Run `callback` once the pauses so far are reported, or there is no connection."""
        if self._channel:
            self._sent_pings.append((time.monotonic(), callback))
            self._channel.send(Ping())
        elif callback:
            self._loop.call_soon(callback)

    def _accept_report(self, report: PauseReport) -> None:
        self.pauses_known_until, callback = self._sent_pings.popleft()
        counted_seconds, self._missed_heartbeat_seconds = self._missed_heartbeat_seconds, 0.0
        if report.pauses:
            now = time.monotonic()
            self.on_pauses([(now + a, now + b) for a, b in report.pauses], counted_seconds)
        if callback:
            callback()

    def _finish_ping(self) -> None:
        if self._ping_answer:
            self._ping_answer.set_result(None)
            self._ping_answer = None

    def send_heartbeat(self) -> None:
        """Call it every `HEARTBEAT_SECONDS`. An interval without an answer counts as downtime."""
        if self._ping_answer and not self._lost:
            self._downtime += HEARTBEAT_SECONDS
            self._missed_heartbeat_seconds += HEARTBEAT_SECONDS
        self._send_ping()

    async def check_health(self, timeout_seconds: float) -> MissionlogError | None:
        """Returns the reason if the log service does not answer within `timeout_seconds`."""
        if not self.trouble:
            answered, _ = await asyncio.wait([self._send_ping()], timeout=timeout_seconds)
            if not answered:
                return LogError(f"The log service did not answer within {timeout_seconds:g} s.")
        return self.trouble

    def submit(self, request: Request) -> asyncio.Future[Any]:
        """Requests reach the scribe in the order of these calls, and outlast its restart."""
        number, answer = next(self._ids), self._loop.create_future()
        self._open[number] = request, answer
        if not self._batch.requests:
            self._loop.call_soon(self._flush, context=self._context)
        self._batch.requests.append((number, request))
        if type(request) not in (Append, Say):
            answer.add_done_callback(partial(self._forget, number))
        return answer

    def attempt(self, request: Request) -> asyncio.Future[Any]:
        """As `submit`, for someone who waits: it fails if the log stays out of reach."""
        answer, initial_downtime = self.submit(request), self.downtime

        def check() -> None:
            nonlocal timer
            remaining_seconds = PATIENCE - (self.downtime - initial_downtime)
            if self.trouble and remaining_seconds <= 0 and not answer.done():
                answer.set_exception(LogError(str(self.trouble)))
            else:
                timer = self._loop.call_later(max(remaining_seconds, HEARTBEAT_SECONDS), check)

        timer = self._loop.call_later(PATIENCE, check)
        answer.add_done_callback(lambda _: timer.cancel())
        return answer

    def report(self, waiting: int) -> None:
        """Tell the scribe how many steps take no place, so that it can send others."""
        self._waiting = waiting
        self._loop.call_soon(self._flush, context=self._context)

    def _forget(self, number: int, _: object) -> None:
        if self._open.pop(number, None):
            self._batch.forgotten.append(number)

    def _flush(self) -> None:
        """Send all that was asked in this turn of the event loop."""
        if self._batch.requests or self._waiting != self._told:
            batch, self._batch, self._told = self._batch, Batch([], []), self._waiting
            if self._channel:
                self._channel.send(Batch(batch.requests, batch.forgotten, self._waiting))

    async def run(self) -> None:
        """Returns only if another process has taken this address, or its steps."""
        pause = 0.0
        while not isinstance(trouble := await self._converse(), Replaced):
            pause = min(pause * 2 + 0.01, 0.25) if self.trouble else 0
            self.trouble, self._lost = trouble, self._lost or time.monotonic()
            self._finish_ping()
            await asyncio.sleep(pause)
        logging.getLogger(__name__).warning("%s This process ends.", trouble)

    @asynccontextmanager
    async def running(self) -> AsyncGenerator[Self]:
        task = asyncio.create_task(self.run())
        try:
            yield self
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _converse(self) -> MissionlogError:
        inbox: asyncio.Queue[Reply | PauseReport | MissionlogError] = asyncio.Queue()
        channel = Channel(inbox.put_nowait, lambda: inbox.put_nowait(_AWAY))
        try:
            await self._dial(channel)
        except OSError:
            return _AWAY
        self._open = {n: pair for n, pair in self._open.items() if not pair[1].done()}
        unanswered = [(number, request) for number, (request, _) in self._open.items()]
        channel.send(Hello(*self._identity, self._held(), self._waiting, unanswered))
        self._told = self._waiting
        self._channel, self._batch = channel, Batch([], [])
        try:
            while not isinstance(reply := await inbox.get(), MissionlogError):
                if isinstance(reply, Reply):
                    self._accept(reply)
                else:
                    self._accept_report(reply)
                self._finish_ping()  # any message shows that the log service runs
            return reply
        finally:
            self._channel = None
            channel.close()
            self._missed_heartbeat_seconds = 0.0
            while self._sent_pings:
                if callback := self._sent_pings.popleft()[1]:
                    self._loop.call_soon(callback)

    def _accept(self, reply: Reply) -> None:
        if self.trouble:
            self.trouble, self._downtime, self._lost = None, self.downtime, None
        self._log_time_offset = reply.log_time / 1e6 - time.monotonic()
        for number, result in reply.answers:
            if (pair := self._open.pop(number, None)) and not pair[1].done():
                answer = pair[1]
                failed = isinstance(result, MissionlogError)
                (answer.set_exception if failed else answer.set_result)(result)
        # Queued behind the answers' callbacks, since those fold earlier events.
        for delivery in reply.mail:
            self._loop.call_soon(self._receive, delivery, context=self._context)
