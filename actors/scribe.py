"""The one actor that opens the log. It commits in groups, and only then answers and delivers."""

import asyncio
import logging
import os
import shutil
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from ..events.audit import upkeep
from ..events.errors import DiskFullError, LogError, MissionlogError
from ..events.log import STORAGE_ERRORS, Log
from ..events.requests import (
    Adopt,
    Append,
    Assignments,
    Census,
    Disclose,
    Drain,
    Erase,
    Extent,
    Fetch,
    Find,
    FindViewCalls,
    Follow,
    Listen,
    ListSessions,
    Look,
    Measure,
    Print,
    Read,
    Request,
    Reveal,
    RevealSince,
    Say,
    Snapshot,
    Tally,
    Trend,
)
from . import logbook
from .channel import Channel
from .intake import Intake
from .link import NODE
from .mailbox import Mailbox
from .pause_tracker import PauseTracker
from .post import Post
from .protocol import Batch, Disconnected, Hello, Order, Orders, Ping, Replaced
from .settings import Settings
from .speech import Speech
from .stall_detector import StallDetector
from .vitals import Vitals
from .worker_process import Stall

_logger = logging.getLogger(__name__)
_REWRITTEN = Disconnected("The log was written anew, and is being opened.")
_STOPPED = Disconnected("The server is stopping.")
_ROOM = 64 << 20  # bytes that a disk which was full must have, which is more than a checkpoint


class Scribe:
    def __init__(self, settings: Settings, order: Orders, resume: bool) -> None:
        """Without `resume`, old missions stay asleep."""
        self._settings, self._order, self._resume = settings, order, resume
        self._boxes: dict[str, Mailbox] = {}
        self._due, self._vitals = False, Vitals()
        self._pause_tracker = PauseTracker()
        self._report_times = WeakKeyDictionary[Mailbox, float]()
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = True  # it opens for its first caller, who is told if that fails
        self._stopped = self._full = False
        self._awake: set[str] = set()  # missions that go on when the log is opened again

    def open(self) -> None:
        if self._stopped:
            raise _STOPPED
        if not self._closed:
            return
        if self._full and (full := self._no_room()):
            raise full
        try:
            self._log = Log(self._settings.home.path)
        except LogError as error:
            raise self._no_room() or error from None
        self._full = False
        self._post = Post(self._log, self._settings, self._order, self._resume)
        for mission in self._awake:
            self._post.wake(mission)
        self._intake = Intake(self._log)
        self._speech = Speech(self._log.clock.get_time())
        self._stall_detector = StallDetector(self._log, self._order)
        self._inbox: list[tuple[Mailbox, Batch, bool]] = []  # the flag: it may be a repeat
        self._processes: defaultdict[str, list[bytes]] = defaultdict(list)  # the latest is last
        self._arrivals: dict[str, tuple[Mailbox, Hello, bool]] = {}  # the flag: one has died
        # Requests that wait, by mission. Those that wait for all missions are under "".
        self._waiters: defaultdict[str, set[tuple[Mailbox, int]]] = defaultdict(set)
        self._closed = False
        self._pause_tracker = PauseTracker()  # links count the time in which the log was closed
        self._pause_tracker.record_progress(next_tick_seconds=1)
        self._timer = asyncio.get_running_loop().call_later(1, self._tick)

    def _no_room(self) -> DiskFullError | None:
        if shutil.disk_usage(self._settings.home.path).free < _ROOM:
            self._full = True
            return DiskFullError("The log's disk is full. Work goes on once it has 64 MiB free.")

    def _tick(self) -> None:
        """Time is counted in these, so that a busy scribe takes no replica for absent."""
        self._timer = asyncio.get_running_loop().call_later(1, self._tick)
        self._pause_tracker.record_progress(next_tick_seconds=1)
        self._post.tick()
        self._stall_detector.request_inspections(self._post.list_busy_replicas())
        self._schedule()

    def handle_stall(self, order: Order, stall: Stall) -> None:
        """Take the result of the `inspect` order `order`."""
        if not self._closed:
            stall = self._pause_tracker.exclude_pauses(stall)
            for replica in self._post.list_busy_replicas():
                if replica.last_box and replica.last_box.hello.process == order.process_token:
                    self._stall_detector.handle_stall(replica, stall)

    def stop(self) -> None:
        self._stopped = True
        if not self._closed:
            with suppress(*STORAGE_ERRORS):  # the next start makes up for it
                self._log.finish()
        self._close(_STOPPED)

    def _close(self, reason: MissionlogError) -> None:
        if not self._closed:
            self._closed, self._awake = True, self._post.awake()
            self._timer.cancel()
            while self._boxes:
                self._boxes.popitem()[1].close(reason)
            self._log.close()

    def accept(self) -> Channel:
        """The scribe's end of a new connection."""
        return Mailbox(self._receive, self._drop).channel

    def _receive(self, box: Mailbox, message: Hello | Batch | Ping) -> None:
        box.silent_ticks = 0
        now = self._pause_tracker.record_progress()
        if isinstance(message, Ping):
            report = self._pause_tracker.build_report(self._report_times.get(box, now))
            self._report_times[box] = now
            return box.channel.send(report)
        if isinstance(message, Batch):
            self._inbox.append((box, message, False))
            box.waiting = message.waiting
        else:
            self._report_times[box] = now
            try:
                self._admit(box, message)
            except MissionlogError as error:
                if isinstance(error, Replaced):
                    _logger.warning("%s is fenced out. %s", message.address, error)
                return box.close(error)
        self._schedule()

    def _admit(self, box: Mailbox, hello: Hello) -> None:
        self.open()
        address = hello.address
        replaced = Replaced(f"Another process is {address} now.")
        known = self._processes[address]
        if hello.process in known[:-1]:
            raise replaced
        # Before it can put out its successor, or add to a history that the successor has read.
        self._post.vet(hello)
        if crashed := bool(known) and hello.process != known[-1]:
            _logger.warning("%s has started again", address)
        self._processes[address] = [*known[-100:], hello.process] if crashed or not known else known
        if earlier := self._boxes.get(address):
            earlier.close(replaced)
            self._drop(earlier)
        box.hello, box.waiting = hello._replace(unanswered=[], held={}), hello.waiting
        self._boxes[address] = box
        self._arrivals[address] = box, hello, crashed
        self._inbox.append((box, Batch(hello.unanswered, []), True))

    def _drop(self, box: Mailbox) -> None:
        for address in [address for address, known in self._boxes.items() if known is box]:
            box.gone = True
            del self._boxes[address]
            self._post.part(address)
            self._arrivals.pop(address, None)
            for number in list(box.waits):
                self._forget(box, number)

    def _schedule(self) -> None:
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_soon(self._turn)

    def _turn(self) -> None:
        self._due = False
        if self._closed:
            return
        try:
            self._serve()
        except Exception as error:
            _logger.error(
                "The log is closed: %s", error, exc_info=not isinstance(error, STORAGE_ERRORS)
            )
            # Nothing unanswered is lost: every actor connects again and sends it once more.
            self._close(self._no_room() or LogError(f"The log cannot be written: {error}"))

    def _serve(self) -> None:
        log, post, intake = self._log, self._post, self._intake
        queries: list[tuple[Mailbox, int, Request]] = []
        spoken: set[str] = set()
        inbox, self._inbox = self._inbox, []
        for box, batch, resent in inbox:
            for number, request in batch.requests:
                if type(request) is Append:
                    intake.take(box, number, request, resent)
                elif type(request) is Say:
                    if head := log.live.get(request.mission):
                        self._speech.add(request, head.last.seq)
                        spoken.add(head.id)
                    box.answer(number, None, urgent=False)
                else:
                    queries.append((box, number, request))
            for number in batch.forgotten:
                self._forget(box, number)
                queries = [query for query in queries if query[:2] != (box, number)]
        began = time.perf_counter()
        if rows := log.commit():
            self._vitals.committed(rows, time.perf_counter() - began)
        changed = {row.mission for row in rows}
        for row in rows:
            awaited = row.type == "StepCompleted" and (row.mission, row.path) in intake.awaited
            if row.mission not in post.dormant:
                post.route(row, awaited)
        intake.awaited.clear()
        for mission in changed & post.dormant:
            post.wake(mission)
        # An actor that has just connected gets whole histories, which hold these rows as well.
        while self._arrivals:
            address, (box, hello, crashed) = self._arrivals.popitem()
            try:
                post.greet(hello, box, crashed)
            except Replaced as error:
                _logger.warning("%s is fenced out. %s", address, error)
                box.close(error)
                self._drop(box)
        for mission in (changed | spoken | {""}) & self._waiters.keys():
            for box, number in list(self._waiters[mission]):
                if self._ripe(box.waits[number]):
                    queries.append((box, number, box.waits[number]))
                    self._forget(box, number)
        queries = [query for query in queries if not query[0].gone]
        for box, number, request in sorted(queries, key=lambda query: type(query[2]) is Erase):
            if type(request) is Erase:
                self._erase(box, number, request)
            else:
                self._query(box, number, request)
            if self._closed:
                return
        post.hand_out()
        log_time = log.clock.get_time()
        for box in self._boxes.values():
            box.release(log_time)
        log.index(only_if_due=True)

    def _forget(self, box: Mailbox, number: int) -> None:
        if (request := box.waits.pop(number, None)) is not None:
            mission = getattr(request, "mission", "")
            self._waiters[mission].remove((box, number))
            if not self._waiters[mission]:
                del self._waiters[mission]

    def _ripe(self, request: Request) -> bool:
        """Whether what the request waits for has come, or never will."""
        if isinstance(request, Drain):
            awake = (head for head in self._log.live.values() if head.id not in self._post.dormant)
            return not any(head.busy for head in awake)
        if isinstance(request, Follow):
            return self._log.extent()[1] > request.after
        if isinstance(request, Listen):
            if self._speech.since(request.mission, request.heard):
                return True
        elif not isinstance(request, Read | Look) or not request.wait:
            return True
        self._post.wake(request.mission)
        if isinstance(request, Read | Listen):
            head = self._log.head(request.mission)
            return head.last.seq > request.after or bool(head.ending and not head.live)
        head = self._log.live.get(request.mission)
        return head is None or head.status != "running"

    def _query(self, box: Mailbox, number: int, request: Request) -> None:
        try:
            if isinstance(request, Tally | Trend | Snapshot):
                self._log.index()
                task = asyncio.create_task(self._at_length(box, number, request))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            elif self._ripe(request):
                box.answer(number, self._result(request))
            else:
                box.waits[number] = request
                self._waiters[getattr(request, "mission", "")].add((box, number))
        except MissionlogError as error:
            box.answer(number, error)

    def _result(self, request: Request) -> Any:
        match request:
            case Read(mission, after, limit):
                return self._log.read(mission, after, limit)
            case Listen(mission, after, heard):
                return self._log.read(mission, after), self._speech.since(mission, heard)
            case Follow(after, limit):
                return self._log.follow(after, limit)
            case Extent():
                return self._log.extent()
            case ListSessions():
                self._log.index()
                return self._log.store.sessions(request)
            case Adopt():
                return self._log.adopt(request)
            case Look(mission):
                return self._log.head(mission).outline()
            case Fetch(hashes):
                return self._log.fetch(hashes)
            case Reveal(mission, handles):
                return self._log.reveal_secrets(mission, handles)
            case RevealSince(mission, version):
                return self._log.vault.reveal_since(mission, version)
            case Disclose(handle):
                return self._log.vault.disclose(handle)
            case Assignments():
                return self._log.store.assignments(request)
            case Find():
                return self._log.find(request)
            case FindViewCalls(missions):
                return upkeep.find_view_calls(self._log, missions)
            case Measure():
                return self._vitals.read(self._log, self._post.queued())
            case Census():
                found = {at: (box.hello.pid, box.hello.node) for at, box in self._boxes.items()}
                return {"scribe": (os.getpid(), os.environ.get(NODE, "")), **found}
            case Print(name, lines):
                return logbook.append(self._settings.home, name, lines)
            case _:
                return None

    async def _at_length(
        self, box: Mailbox, number: int, request: Tally | Trend | Snapshot
    ) -> None:
        try:
            if isinstance(request, Snapshot):
                box.answer(number, await upkeep.snapshot(self._log, Path(request.folder)))
            elif isinstance(request, Trend):
                box.answer(number, await asyncio.to_thread(self._log.store.trend, request))
            else:
                box.answer(number, await asyncio.to_thread(self._log.store.totals))
        except STORAGE_ERRORS as error:
            box.answer(number, LogError(f"The log cannot be read: {error}"))
        self._schedule()

    def _erase(self, box: Mailbox, number: int, request: Erase) -> None:
        try:
            outcome = upkeep.erase(self._log, request)
        except MissionlogError as error:
            return box.answer(number, error)
        except STORAGE_ERRORS as error:  # as on a disk with no room for the new file
            outcome = LogError(f"The content is not removed. Erase again. {error}")
        box.answer(number, outcome)
        if outcome != ([], []):
            for one in self._boxes.values():
                one.release(self._log.clock.get_time())
            self._close(_REWRITTEN)
