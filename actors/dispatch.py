"""One agent's open steps: which replica has each, and which wait for a free place."""

import logging
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil

from ..events.rows import Row
from .kinds import AgentSettings
from .mailbox import Mailbox
from .protocol import Handover, Job, Order, Orders, Overdue, Replaced

_logger = logging.getLogger(__name__)

GRACE = 5  # seconds for which a replica that is absent keeps its steps
IDLE = 300  # seconds without work, after which a replica gives its resources back
_UNNEEDED = 30  # the same for one that Ray has not placed yet

type Due = Row | Handover  # the assignment itself, if nothing else concerns the step so far


@dataclass(slots=True, eq=False)
class Replica:
    box: Mailbox | None = None
    # Outlasts the connection, which times out if a stalled worker on another node reads nothing.
    last_box: Mailbox | None = None
    jobs: set[Job] = field(default_factory=set[Job])
    met: bool = False  # it has connected once
    absent: int = 0  # seconds
    idle: int = 0
    # Set once the log service kills the process, whose death is then no crash of its steps.
    overdue: dict[Job, Overdue] | None = None

    @property
    def load(self) -> int:
        return len(self.jobs) - (self.box.waiting if self.box else 0)


class Dispatch:
    """Ray places the replicas. Missions take turns at their free places."""

    def __init__(self, name: str, own: AgentSettings, order: Orders) -> None:
        self._own, self._order = own, order
        self._addresses = [f"agent/{name}/{number}" for number in range(own.replicas)]
        self._replicas: dict[str, Replica] = {}
        self._owners: dict[Job, Replica] = {}
        self._queue: OrderedDict[str, OrderedDict[str, Due]] = OrderedDict()  # mission, path
        self._ending: dict[Job, Due] = {}  # cancelled steps, which need no place
        self._cancelled: set[Job] = set()  # wherever they are
        self._forsaken: set[Job] = set()
        self._unclaimed: set[Job] = set()  # a replica that has not connected again may have them
        self.queued = 0
        self.overdue: dict[Job, Overdue] = {}  # kept until the step ends

    def list_busy_replicas(self) -> list[Replica]:
        return [replica for replica in self._replicas.values() if replica.jobs]

    def box_of(self, job: Job) -> Mailbox | None:
        return (replica := self._owners.get(job)) and replica.box

    def add(self, job: Job, due: Due) -> None:
        mission, path = job
        if job in self._cancelled:
            self._ending[job] = due
            return
        if (paths := self._queue.get(mission)) is None:
            paths = self._queue[mission] = OrderedDict()
        paths[path] = due
        self.queued += 1
        if isinstance(due, str) and due != "new":
            self._queue.move_to_end(mission, last=False)

    def adopt(self, job: Job, claimable: bool) -> None:
        """Take in a step that was open before this scribe began."""
        if claimable and len(self._addresses) > 1:
            self._unclaimed.add(job)
        else:
            self.add(job, "resumed")

    def _unqueue(self, job: Job) -> None:
        mission, path = job
        self._unclaimed.discard(job)
        self._ending.pop(job, None)
        if (paths := self._queue.get(mission)) and paths.pop(path, None):
            self.queued -= 1
            if not paths:
                del self._queue[mission]

    def outdate(self, job: Job) -> None:
        """More has happened to a step that no replica has, so it will need its history."""
        mission, path = job
        if (paths := self._queue.get(mission)) and path in paths:
            if isinstance(paths[path], Row):
                paths[path] = "new"
            if job in self._cancelled:
                due = paths[path]
                self._unqueue(job)
                self._ending[job] = due

    def cancel(self, job: Job) -> None:
        self._cancelled.add(job)
        self.outdate(job)

    def remove(self, job: Job) -> None:
        self._cancelled.discard(job)
        self.overdue.pop(job, None)
        self._release(job)

    def _release(self, job: Job) -> None:
        if replica := self._owners.pop(job, None):
            replica.jobs.remove(job)
            replica.idle = 0
        else:
            self._unqueue(job)

    def _give(self, job: Job, replica: Replica) -> None:
        self._owners[job] = replica
        replica.jobs.add(job)

    def _take_back(self, jobs: set[Job], how: Handover) -> None:
        for job in sorted(jobs):
            self._release(job)
            self.add(job, how)

    def _take_back_from_dead(self, replica: Replica, jobs: set[Job]) -> None:
        overdue, replica.overdue = replica.overdue, None
        self.overdue |= {job: attempt for job, attempt in (overdue or {}).items() if job in jobs}
        self._take_back(jobs, "crashed" if overdue is None else "resumed")

    def fence(self, address: str, held: set[Job]) -> None:
        replica = self._replicas.get(address)
        if any(self._owners.get(job, replica) is not replica for job in held):
            raise Replaced(f"Steps of {address} have gone to another replica.")

    def arrive(self, address: str, box: Mailbox, held: set[Job], crashed: bool) -> None:
        replica = self._replicas.setdefault(address, Replica())
        if crashed:
            self._take_back_from_dead(replica, replica.jobs - held)
        else:
            self._take_back(replica.jobs - held, "resumed")
        for job in held - replica.jobs:
            self._unqueue(job)
            self._give(job, replica)
        replica.box, replica.met, replica.absent = box, True, 0
        replica.last_box = box

    def leave(self, address: str) -> None:
        if replica := self._replicas.get(address):
            replica.box = None

    def hand_out(self) -> Iterator[tuple[Mailbox, Job, Due]]:
        if not (self._queue or self._ending):
            return
        replicas = self._replicas.values()
        work = self.queued + len(self._ending) + sum(replica.load for replica in replicas)
        # One that is gone needs a stand-in. One that Ray has yet to place would fare no better.
        wanted = work + sum(replica.met and replica.absent >= GRACE for replica in replicas)
        if len(replicas) < min(wanted, len(self._addresses)):
            for address in [a for a in self._addresses[:wanted] if a not in self._replicas]:
                self._replicas[address] = Replica()
                self._order(Order("start", address))
        present = [replica for replica in replicas if replica.box]
        # Those that are about to connect get their share, or the first would have a whole burst.
        coming = sum(not replica.box and replica.absent < GRACE for replica in replicas)
        room = self._own.concurrency
        if coming:
            room = min(room, ceil(work / (len(present) + coming)))
        while present and (self._queue or self._ending):
            replica = min(present, key=lambda one: one.load)
            if self._ending:
                job, due = self._ending.popitem()
            elif replica.load < room:
                mission, paths = self._queue.popitem(last=False)
                path, due = paths.popitem(last=False)
                job, self.queued = (mission, path), self.queued - 1
                if paths:
                    self._queue[mission] = paths
            else:
                return
            self._give(job, replica)
            assert replica.box
            yield replica.box, job, due

    def forsaken(self) -> list[Job]:
        """The cancelled steps, if no replica comes to end them. Each is named once."""
        if any(replica.absent < GRACE for replica in self._replicas.values()):
            return []
        named, self._forsaken = self._forsaken, set(self._ending)
        return list(self._forsaken - named)

    def tick(self, claimable: bool, clustered: bool) -> None:
        """A second has passed."""
        if not claimable:
            self._take_back(self._unclaimed, "resumed")
        for address, replica in list(self._replicas.items()):
            replica.absent = 0 if replica.box else replica.absent + 1
            if replica.absent >= GRACE and replica.jobs and len(self._addresses) > 1:
                _logger.warning("%s is gone. Its %d steps move on.", address, len(replica.jobs))
                self._take_back_from_dead(replica, set(replica.jobs))
            replica.idle = 0 if replica.jobs or self._queue or self._ending else replica.idle + 1
            if replica.absent >= GRACE and not replica.idle:  # it may have been stopped meanwhile
                self._order(Order("start", address))
            spent = replica.idle >= (IDLE if replica.met else _UNNEEDED)
            if clustered and spent and self._own.needs(address):
                del self._replicas[address]
                self._order(Order("stop", address))
