"""The scribe's end of one actor's connection, with what waits to go out on it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..events.errors import MissionlogError
from ..events.requests import Request
from .channel import Channel
from .protocol import Batch, Delivery, Hello, Ping, Reply


class Mailbox:
    hello: Hello

    def __init__(
        self,
        receive: Callable[[Mailbox, Hello | Batch | Ping], None],
        lost: Callable[[Mailbox], None],
    ) -> None:
        self.channel = Channel(partial(receive, self), partial(lost, self))
        self.waits: dict[int, Request] = {}  # requests that are answered when something happens
        self.gone = False
        self.waiting = 0  # of an agent's steps, those that take no place
        self.silent_ticks = 0  # of the log service, since the last message from a worker with steps
        self._answers: list[tuple[int, Any]] = []
        self._deliveries: list[Delivery] = []
        self._urgent = True  # a hello is answered at once, to say that the log is open

    def answer(self, number: int, result: Any, urgent: bool = True) -> None:
        self._answers.append((number, result))
        self._urgent |= urgent

    def deliver(self, delivery: Delivery) -> None:
        self._deliveries.append(delivery)
        self._urgent = True

    def release(self, log_time: int) -> None:
        if self._urgent:
            self.channel.send(Reply(self._answers, self._deliveries, log_time))
            self._answers, self._deliveries, self._urgent = [], [], False

    def close(self, reason: MissionlogError) -> None:
        self.channel.send(reason)
        self.channel.close()
