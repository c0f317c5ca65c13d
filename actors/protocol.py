"""What crosses the process boundary between the scribe and every other actor."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple
from zlib import crc32

from msgspec import Struct

from ..events.errors import MissionlogError
from ..events.requests import Request
from ..events.rows import Row
from .settings import Settings

type Handover = Literal["new", "resumed", "crashed"]
type Job = tuple[str, str]  # a mission, and the path of a step


class Hello(NamedTuple):
    """The first message of a connection."""

    address: str
    process: bytes  # random. Of two with one address, the one that came later owns it
    pid: int
    node: str
    held: dict[Job, int]  # the steps that it works on, with their leases
    waiting: int  # as in a batch
    unanswered: list[tuple[int, Request]]  # an earlier connection may have carried these


class Batch(NamedTuple):
    requests: list[tuple[int, Request]]
    forgotten: list[int]  # requests whose answer is no longer wanted
    waiting: int = 0  # how many of the sender's steps take no place now


class Ping(NamedTuple):
    """A worker's heartbeat, or a health check. The log service sends it back at once."""


class Overdue(NamedTuple):
    """The attempt for which a worker was killed. The step's next worker records its outcome."""

    attempt_seq: int
    is_importing: bool
    is_cancelled: bool  # the step ends as cancelled, whichever attempt it is in


class Delivery(Struct, frozen=True):
    """Committed events for whoever owns a step, or with an empty path, a mission."""

    mission: str
    path: str
    rows: list[Row]
    handover: Handover | None = None  # if set, the rows are all that concern it so far
    inputs: tuple[Row, ...] = ()  # with the handover of a step: the outcomes that lead to it
    overdue: Overdue | None = None  # with the handover of a step


class Reply(NamedTuple):
    answers: list[tuple[int, Any]]
    mail: list[Delivery]
    log_time: int  # in microseconds, on the clock that gives events their timestamps


class Disconnected(MissionlogError):
    """The connection is lost, as when the scribe restarts. The sender opens a new one."""


class Replaced(MissionlogError):
    """Another process has taken the sender's address, or its steps. The sender ends."""


class Order(NamedTuple):
    """The scribe asks for an actor, has no more use for it, or has found it on a node.

    `inspect` and `kill` concern the process of a worker that has stopped sending heartbeats.
    """

    verb: Literal["start", "stop", "place", "inspect", "kill"]
    address: str
    node: str = ""
    pid: int = 0
    process_token: bytes = b""


type Orders = Callable[[Order], None]


def conductors(settings: Settings) -> list[str]:
    return ["conductor", *(f"conductor/{n}" for n in range(1, settings.site.replicas))]


def conductor_of(settings: Settings, mission: str) -> str:
    number = crc32(mission.encode()) % settings.site.replicas
    return f"conductor/{number}" if number else "conductor"
