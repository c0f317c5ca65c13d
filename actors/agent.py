"""One replica of an agent: it works on every step that the scribe delivers to its address."""

import asyncio
import logging
from contextvars import Context

from ..events import branches
from ..events.call_sender import Gate
from ..events.masking import Masker
from ..events.writer import Writer
from . import outpost, python_agent
from .activity import ActivityMonitor, current_activity, install_task_tracking
from .channel import Dial
from .kinds import AgentSettings
from .link import Link
from .protocol import Delivery, Job
from .resources import Resources
from .settings import Settings
from .web.request_hooks import install_request_hooks
from .work import Work

_logger = logging.getLogger(__name__)

_SUSPECT = 2  # crashes, from which on a step is resumed apart from others
# Seconds that the first suspect runs alone, doubled by each further crash. The n-th gets an n-th.
_PROBATION = 4.0
_OVERDUE_WAIT_SECONDS = 2.0


class Agent:
    def __init__(self, settings: Settings, address: str, dial: Dial, masker: Masker) -> None:
        self.settings, self._masker = settings, masker
        self._name = address.split("/")[1]
        own = settings.agents.get(self._name) or AgentSettings()
        self.seats = asyncio.Semaphore(own.concurrency)
        self.gate = Gate()
        self.resources = Resources(settings, self._masker, self._name)
        self.code_hash: str | None = None
        self.works: dict[Job, Work] = {}
        self._resting: set[Work] = set()
        self.function: python_agent.Function | None = None
        self._suspects: list[Work] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self.link = Link(address, dial, self._receive, self._held)
        self.monitor = ActivityMonitor(self.link)
        self._overdue_tasks: set[asyncio.Task[None]] = set()
        # Another node's recorder is started once an agent has connected from there.
        self._recorder: asyncio.Task[None] | None = None
        if settings.site.away:
            self._recorder = asyncio.create_task(outpost.recorder_listens(settings.site.recorder))
        branches.install_task_factory(asyncio.get_running_loop())
        install_task_tracking(asyncio.get_running_loop())

    def load(self) -> python_agent.Function:
        install_request_hooks()
        entry = self.settings.agent(self._name).entry
        self.function, self.code_hash = python_agent.load(entry, self.settings.folder)
        return self.function

    async def drain(self, patience: float) -> None:
        """Start no further call, and wait for the writes that are under way."""
        self.gate.shut = True
        if self.gate.writes:
            await asyncio.wait(self.gate.writes, timeout=patience)

    def _held(self) -> dict[Job, int]:
        works = self.works.items()
        return {job: w.writer.lease[1] for job, w in works if w.writer.lease and not w.step.outcome}

    def rest(self, work: Work, resting: bool) -> None:
        """A step that rests takes no place."""
        (self._resting.add if resting else self._resting.discard)(work)
        self.link.report(len(self._resting))

    def _receive(self, delivery: Delivery) -> None:
        work = self.works.get((delivery.mission, delivery.path))
        if work and not (work.step.outcome and _reassigns(delivery, work)):
            work.receive(delivery.rows)
        elif delivery.handover:
            writer = Writer(delivery.mission, self.link.submit, self._masker)
            work = self.works[delivery.mission, delivery.path] = Work(self, writer, delivery)
            self.monitor.start_heartbeat(self.works.__len__)
            if work.overdue_failure:
                self._overdue_tasks.add(task := self._begin(work))
                task.add_done_callback(self._overdue_tasks.discard)
                return
            if work.step.crashes < _SUSPECT:
                self._begin(work)
                return
            if not self._suspects:
                self._keep(asyncio.Task(self._try_suspects(), context=Context()))
            self._suspects.append(work)

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _begin(self, work: Work) -> asyncio.Task[None]:
        self._keep(task := asyncio.Task(self._do(work), context=Context()))
        return task

    async def _do(self, work: Work) -> None:
        name = work.writer.mission, work.path
        current_activity.set(work.activity)
        try:
            if self._recorder:
                await self._recorder
            if self._overdue_tasks and not work.overdue_failure:
                # Their outcomes are committed first, since this step may block the worker again.
                await asyncio.wait(self._overdue_tasks, timeout=_OVERDUE_WAIT_SECONDS)
                self._overdue_tasks.clear()
            await work.run()
        except Exception:
            _logger.exception("Step %s of mission %s failed in its actor", *name[::-1])
        if work.step.withdrawn:  # a thread that outlives the cancel has no time left
            work.activity.publish_deadline(0, is_running=False)
        if self.works.get(name) is work:
            del self.works[name]

    async def _try_suspects(self) -> None:
        """Find the step that kills this process, so that the others are not failed with it.

        The one that was resumed last before the crash goes first.
        """
        suspects, self._suspects = self._suspects, []
        suspects.sort(key=lambda work: (work.step.resumed or work.step.assigned).time, reverse=True)
        for rank, work in enumerate(suspects, 1):
            await asyncio.wait(
                [self._begin(work)], timeout=_PROBATION * 2 ** (work.step.crashes - _SUSPECT) / rank
            )


def _reassigns(delivery: Delivery, work: Work) -> bool:
    given = work.step.assigned
    return any(
        row.type == "StepAssigned" and row.path == given.path and row.ordinal > given.ordinal
        for row in delivery.rows
    )
