"""What can be asked of the log. Each request's docstring says what the answer is."""

import math
from typing import NamedTuple

from msgspec import Struct

from .blobs import Blob
from .model import Scope, Status
from .rows import Draft, Row

COMMIT_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, math.inf)  # seconds


class Append(Struct, frozen=True):
    """Commit all of these events or none. Answers with the seq and time of the last."""

    mission: str
    drafts: list[Draft]
    blobs: dict[str, Blob]
    secrets: dict[str, bytes]
    lease: tuple[str, int] | None  # a step's path, and the seq at which the sender was given it
    urgent: bool  # if not, the answer may wait for the next message to the sender
    after: tuple[str, ...] = ()  # steps that must complete first; the last to do so is the cause


class Read(Struct, frozen=True):
    """A mission's rows after a seq. `wait` waits for one, unless none is to come."""

    mission: str
    after: int = 0
    limit: int = 10_000
    wait: bool = False


class Follow(Struct, frozen=True):
    """The rows of all missions after a position, once there are any. It has one reader at most."""

    after: int
    limit: int


class Extent(Struct, frozen=True):
    """The last position when the log was opened, and the last now."""


class Say(Struct, frozen=True):
    """Pass on text that a model is still writing. It is no event, and is not stored."""

    mission: str
    path: str
    reply: str  # names one try of one call
    text: str


class Listen(Struct, frozen=True):
    """As `Read` with `wait`, but answers with the rows and with each `Said` after a number."""

    mission: str
    after: int
    heard: int


class Look(Struct, frozen=True):
    """A mission's `Outline`. `wait` waits until the mission has ended or needs a person."""

    mission: str
    wait: bool = False


class Fetch(Struct, frozen=True):
    """Compressed content, by hash."""

    hashes: list[str]


class Reveal(Struct, frozen=True):
    """A mission's secrets, by handle. With no handles, all of them."""

    mission: str
    handles: list[str]


class RevealSince(Struct, frozen=True):
    """The secret store's version, and at least the mission's secrets added after `version`."""

    mission: str
    version: int


class Disclose(Struct, frozen=True):
    """The secret behind a handle, whichever mission holds it, or None."""

    handle: str


class Assignments(Struct, frozen=True):
    """How many steps an agent was given, and a page of those rows, newest first."""

    agent: str
    limit: int
    offset: int


class FindViewCalls(Struct, frozen=True):
    """The ids of the missions that the views of these missions started."""

    missions: list[str]


class Find(Struct, frozen=True):
    """How many missions match, and a page of their summaries and first rows, newest first."""

    status: Status | None = None
    prefix: str = ""
    session: str = ""
    needs_a_person: bool = False
    limit: int = 10
    offset: int = 0
    search: str = ""  # words of a title, or the start of an id


class Trend(Struct, frozen=True):
    """For each period: its start; missions, completed and failed; mean seconds; dollars; tokens;
    unpriced and estimated model calls."""

    since: int
    period: int


class ListSessions(Struct, frozen=True):
    """The `Sessions`."""

    limit: int
    offset: int = 0


class Adopt(Struct, frozen=True):
    """Add a bundle's mission and then this event. Answers whether it was new."""

    rows: list[Row]
    blobs: dict[str, Blob]
    note: Draft


class Erase(Struct, frozen=True):
    """These missions, or all but one that ended before a time. Answers with those that were
    erased, and those that share some of their content."""

    missions: list[str]
    before: int | None = None
    spared: str = ""


class Snapshot(Struct, frozen=True):
    """Nothing, once a folder holds a copy of the log, its secrets and its keys."""

    folder: str


class Tally(Struct, frozen=True):
    """The `Totals` of the whole log."""


class Measure(Struct, frozen=True):
    """The `Readings`."""


class Census(Struct, frozen=True):
    """The process id and the node of each actor that is connected, by address."""


class Print(Struct, frozen=True):
    """Nothing, once these lines from another node are added to a file in `logs/`."""

    name: str
    lines: bytes


class Drain(Struct, frozen=True):
    """Nothing, once every mission has ended or waits for a person."""


type Request = (
    Append
    | Read
    | Follow
    | Extent
    | Say
    | Listen
    | Look
    | Fetch
    | Reveal
    | RevealSince
    | Disclose
    | Assignments
    | Find
    | FindViewCalls
    | Trend
    | ListSessions
    | Adopt
    | Erase
    | Snapshot
    | Tally
    | Measure
    | Census
    | Print
    | Drain
)


class Said(NamedTuple):
    number: int
    after: int  # the seq of the mission's latest event at the time
    say: Say


class Summary(NamedTuple):
    """A mission's line in the index."""

    id: str
    first: int  # positions in the log
    last: int
    status: Status
    live: bool
    doubts: int
    created: int
    started: int | None
    ended: int | None
    agent: str
    results: int
    session: str | None
    title: str
    usd: float
    tokens: int
    imported: bool


class Session(NamedTuple):
    id: str
    turns: int
    first: Row
    latest: int  # a time


class Sessions(NamedTuple):
    total: int
    messages: int
    page: list[Session]


class Spent(NamedTuple):
    usd: float
    tokens: int
    calls: int
    seconds: float
    unpriced_calls: int  # model calls that `usd` leaves out
    unpriced_models: list[str]
    estimated_calls: int  # model calls whose tokens were estimated


class Outline(Struct, frozen=True):
    """Where a mission stands, without its history."""

    status: Status
    step: str  # the one assigned last
    registered: Row
    outcomes: list[Row]  # of each step's last finished visit
    ending: Row | None
    doubts: int
    approvals: int  # that wait
    allowed: dict[str, Scope]  # tools that need no more approval, and for how long
    spent: Spent


class Totals(NamedTuple):
    missions: list[tuple[Status, int, float | None]]  # status, count, mean seconds
    agents: list[tuple[str, int, int, float]]  # name, steps, of which completed, mean seconds


class Readings(NamedTuple):
    missions: dict[Status, int]
    steps: dict[str, int]  # that are open, by agent
    queued: dict[str, int]  # those of them that no replica has yet
    approvals: int
    doubts: int
    events: dict[str, int]  # by type. These and the rest count from the scribe's start
    commits: list[int]  # for each of `COMMIT_BOUNDS`
    commit_seconds: float
    usage: dict[tuple[str, str], float]  # by agent, and field of `Usage`
    load_failures: dict[str, str]  # by agent: why its latest step could not import its code
