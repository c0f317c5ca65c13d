"""Hands each committed event to the actors that it concerns."""

from collections.abc import Iterator

import orjson

from ..events.heads import Head
from ..events.log import Log
from ..events.model import (
    ANSWERS,
    ENDINGS,
    EVIDENCE,
    QUESTIONS,
    STEP_OUTCOMES,
    StepCancelled,
    asker_of,
    within,
)
from ..events.requests import Append
from ..events.rows import Row, seal
from .dispatch import GRACE, Dispatch, Replica
from .kinds import AgentSettings
from .mailbox import Mailbox
from .protocol import Delivery, Handover, Hello, Job, Order, Orders, Replaced, conductor_of
from .settings import Settings


def _inputs(head: Head, assigned: Row) -> tuple[Row, ...]:
    return tuple(map(head.outputs.__getitem__, orjson.loads(assigned.payload)["inputs"]))


class Post:
    """No event is kept for an absent actor: when it connects, it gets the history of its work."""

    def __init__(self, log: Log, settings: Settings, order: Orders, resume: bool) -> None:
        self._log, self._settings, self._order = log, settings, order
        self._conductors: dict[str, Mailbox] = {}
        self._agents: dict[str, Dispatch] = {}
        self._histories: dict[str, list[Row]] = {}  # for this turn
        self._age = 0  # seconds
        self.dormant = set(log.live)  # left from an earlier run, and not taken up so far
        for mission in log.live if resume else ():
            self.wake(mission)

    def _dispatch(self, agent: str) -> Dispatch:
        if agent not in self._agents:
            own = self._settings.agents.get(agent) or AgentSettings()
            self._agents[agent] = Dispatch(agent, own, self._order)
        return self._agents[agent]

    def queued(self) -> dict[str, int]:
        return {agent: dispatch.queued for agent, dispatch in self._agents.items()}

    def list_busy_replicas(self) -> list[Replica]:
        return [one for dispatch in self._agents.values() for one in dispatch.list_busy_replicas()]

    def awake(self) -> set[str]:
        return self._log.live.keys() - self.dormant

    def wake(self, mission: str) -> None:
        if mission not in self.dormant:
            return
        self.dormant.remove(mission)
        if head := self._log.live.get(mission):
            self._conduct(head, "resumed")
            for path, step in head.open.items():
                dispatch = self._dispatch(step.agent)
                dispatch.adopt((mission, path), self._age < GRACE)
                if head.ending or step.withdrawn:
                    dispatch.cancel((mission, path))

    def vet(self, hello: Hello) -> set[Job]:
        """The steps that a process may go on with. Raises `Replaced` if it has lost any."""
        if held := set(self._held(hello)):
            self._dispatch(hello.address.split("/")[1]).fence(hello.address, held)
        return held

    def greet(self, hello: Hello, box: Mailbox, crashed: bool) -> None:
        """Give an actor that has just connected the history of the work that it has."""
        kind, _, rest = hello.address.partition("/")
        if kind == "conductor":
            self._conductors[hello.address] = box
            for mission in self.awake():
                if conductor_of(self._settings, mission) == hello.address:
                    self._conduct(self._log.live[mission], "resumed")
        elif kind == "agent":
            held = self.vet(hello)
            for mission, _ in held:
                self.wake(mission)
            self._dispatch(rest.partition("/")[0]).arrive(hello.address, box, held, crashed)
            self._order(Order("place", hello.address, hello.node))
            for job in held:
                self._hand_over(box, job, "resumed")

    def _held(self, hello: Hello) -> Iterator[Job]:
        """A process that works on a step which has passed to another must end."""
        live = self._log.live
        resumed = {
            (sent.mission, receipt[0])
            for _, sent in hello.unanswered
            if type(sent) is Append and sent.drafts[-1].type == "StepResumed"
            if sent.mission in live and (receipt := live[sent.mission].receipt(sent.drafts[-1]))
        }
        for (mission, path), lease in hello.held.items():
            step = mission in live and live[mission].open.get(path)
            if not step or (step.lease != lease and (mission, step.lease) not in resumed):
                raise Replaced(f"Step {path} of mission {mission} has gone to another process.")
            yield mission, path

    def part(self, address: str) -> None:
        self._conductors.pop(address, None)
        if address.startswith("agent/"):
            self._dispatch(address.split("/")[1]).leave(address)

    def tick(self) -> None:
        self._age += 1
        for dispatch in self._agents.values():
            dispatch.tick(self._age < GRACE, bool(self._settings.site.scribe))
            for job in dispatch.forsaken():
                self._end_unbegun(*job)

    def _end_unbegun(self, mission: str, path: str) -> None:
        """A step that made no call has nothing to clean up, so it needs no agent to end."""
        rows = [row for row in self._log.read(mission) if row.path == path]
        if path in self._log.head(mission).open and all(r.type != "CallStarted" for r in rows):
            given = next(row for row in reversed(rows) if row.type == "StepAssigned")
            event = StepCancelled(
                path=path, agent=given.agent, ordinal=given.ordinal, cause=given.seq
            )
            self._log.stage(Append(mission, [seal(event)], {}, {}, None, False), False)

    def hand_out(self) -> None:
        """At the end of a turn, give the steps that wait to the replicas that have room."""
        for dispatch in self._agents.values():
            for box, job, due in dispatch.hand_out():
                if isinstance(due, str):
                    self._hand_over(box, job, due)
                else:
                    inputs = _inputs(self._log.live[due.mission], due)
                    box.deliver(Delivery(*job, [due], "new", inputs))
        self._histories.clear()

    def _history(self, mission: str) -> list[Row]:
        if mission not in self._histories:
            self._histories[mission] = [
                r for r in self._log.read(mission) if r.type not in EVIDENCE
            ]
        return self._histories[mission]

    def _hand_over(self, box: Mailbox, job: Job, how: Handover) -> None:
        mission, path = job
        rows = [r for r in self._history(mission) if within(r.path, path) or r.type in ENDINGS]
        inputs = _inputs(self._log.live[mission], rows[0])
        overdue = self._dispatch(rows[0].agent).overdue.get(job)
        box.deliver(Delivery(mission, path, rows, how, inputs, overdue))

    def _conductor(self, head: Head) -> Mailbox | None:
        if not head.started:
            return None
        if not (box := self._conductors.get(address := conductor_of(self._settings, head.id))):
            self._order(Order("start", address))
        return box

    def _conduct(self, head: Head, how: Handover) -> None:
        if head.conducted and (box := self._conductor(head)):
            box.deliver(Delivery(head.id, "", self._history(head.id), how))

    def _tell(self, head: Head, path: str, row: Row) -> None:
        if not path:
            box = self._conductor(head)
        elif step := head.open.get(path):
            dispatch, job = self._dispatch(step.agent), (head.id, path)
            if row.type in ENDINGS or row.type == "StepWithdrawn":
                dispatch.cancel(job)
            if not (box := dispatch.box_of(job)):
                dispatch.outdate(job)
        else:
            return
        if box:
            box.deliver(Delivery(head.id, path, [row]))

    def route(self, row: Row, awaited: bool) -> None:
        """The conductor need not hear of an outcome that an assignment `awaited`."""
        kind, path = row.type, row.path
        head = self._log.held(row.mission)
        assert head
        if kind in STEP_OUTCOMES:
            self._dispatch(row.agent).remove((head.id, path))
            if not awaited:
                self._tell(head, asker_of(path), row)
        elif kind == "StepAssigned" and path in head.open:
            due = row if row.ordinal == 1 and not head.ending else "new"
            self._dispatch(row.agent).add((head.id, path), due)
            if head.ending:
                self._dispatch(row.agent).cancel((head.id, path))
        elif kind == "MissionStarted":
            self._conduct(head, "new")
        elif kind in ("StepWithdrawn", "CallbackReceived"):
            self._tell(head, path, row)
        elif kind in QUESTIONS or kind in ANSWERS:
            # Those who asked for the step are told too: their clocks stop while a person decides.
            path = path if kind in ANSWERS else asker_of(path)
            while path:
                self._tell(head, path, row)
                path = asker_of(path)
        elif kind in ENDINGS:
            for path in ["", *head.open]:
                self._tell(head, path, row)
