"""Runs each mission's workflow on LangGraph. The log is its only memory."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Any, cast

from langgraph.func import entrypoint, task

from ..events.errors import MissionlogError
from ..events.failures import summarise
from ..events.model import (
    ENDINGS,
    STEP_OUTCOMES,
    Event,
    MissionCompleted,
    MissionFailed,
    MissionRegistered,
    StepFailed,
    step_of,
)
from ..events.rows import Row, decode, output_of
from ..events.values import Failure, Value
from ..events.writer import Writer
from .channel import Dial
from .link import Link
from .plan import Plan, plan_of
from .progress import Progress, Visit
from .protocol import Delivery
from .settings import Settings

_logger = logging.getLogger(__name__)

# Up to this format, conditions were masked and were compared with masked outputs.
_LAST_MASKED_CONDITION_FORMAT = 3
_NO_END = Failure(
    kind="error", message="The workflow never reached 'end': no edge to it was taken."
)


class _Run:
    """One mission. After a restart it runs from the top, and the log supplies what it can."""

    plan: Plan
    progress: Progress

    def __init__(self, settings: Settings, writer: Writer, registered: Row) -> None:
        self._settings, self.writer = settings, writer
        self._registered = cast(MissionRegistered, decode(registered))
        self._start_format = registered.format
        self._assigned: set[str] = set()
        self._outcomes: dict[str, asyncio.Future[Row]] = {}
        self._cause = 0  # the latest event that moved the workflow on
        self._ahead: list[str] = []  # steps that the workflow went past before they had completed

    def _outcome(self, path: str) -> asyncio.Future[Row]:
        if path not in self._outcomes:
            self._outcomes[path] = asyncio.Future()
        return self._outcomes[path]

    def receive(self, row: Row) -> None:
        if row.type == "StepCompleted":
            if not (outcome := self._outcome(row.path)).done():
                outcome.set_result(row)
        elif row.type == "StepAssigned":
            self._assigned.add(row.path)
        elif row.type == "MissionStarted":
            self._cause, self._start_format = self._cause or row.seq, row.format

    def append(self, event: Event, after: tuple[str, ...] = ()) -> None:
        # A refusal means that the mission has ended, and the news of that is on its way here.
        receipt = self.writer.append(event, urgent=False, after=after)
        receipt.add_done_callback(asyncio.Future[Any].exception)

    async def begin(self) -> list[Visit]:
        [workflow] = await self.writer.texts([self._registered.workflow])
        self.plan = plan_of(workflow)
        self.progress = Progress(self.plan)
        return await self._advance("start", self._registered.text, self._start_format)

    async def _advance(self, node: str, output: Value, row_format: int) -> list[Visit]:
        if node not in self.plan.read:
            return self.progress.finish(node)
        if row_format <= _LAST_MASKED_CONDITION_FORMAT:  # the edges that it took must stand
            text, workflow = await self.writer.shown([output, self._registered.workflow])
            return self.progress.finish(node, text, plan_of(workflow))
        [text] = await self.writer.texts([output])
        return self.progress.finish(node, text)

    def _mask_instructions(self, instructions: str) -> str:
        return instructions and self.writer.masker.mask_text(instructions, escape=True)

    def assign(self, ready: list[Visit]) -> list[Visit]:
        """Assign these visits and all that are sure to follow. Returns those that decide more."""
        deciding: list[Visit] = []
        for visit in ready:
            if (path := visit.path) not in self._assigned:
                step = self.plan.steps[visit.step]
                event = self._settings.assign(
                    self.writer,
                    self.plan.agent_of(visit.step),
                    step.timeout,
                    step.retries,
                    path=path,
                    cause=self._cause,
                    text=self._registered.text,
                    files=self._registered.files,
                    chat=self._registered.chat,
                    legacy=self._registered.legacy,
                    inputs=visit.inputs,
                    instructions=self._mask_instructions(step.instructions),
                )
                self.append(event, after=visit.inputs)
            if visit.step in self.plan.deciding:
                deciding.append(visit)
            else:
                self._ahead.append(path)
                ready += self.progress.finish(visit.step)
        return deciding

    async def follow(self, waiting: list[Visit]) -> list[Visit]:
        """Go through the steps whose output or cycle chooses what comes next, to a fork or join."""
        while len(waiting) == 1:
            [visit] = waiting
            outcome = await self._outcome(visit.path)
            self._cause = outcome.seq
            ready = await self._advance(visit.step, output_of(outcome), outcome.format)
            waiting = self.assign(ready)
        return waiting

    def end(self) -> None:
        if self.progress.reached_end:
            self.append(MissionCompleted(cause=self._cause), tuple(self._ahead))
        else:
            self.append(MissionFailed(failure=_NO_END, cause=self._cause), tuple(self._ahead))


@task
async def _branch(run: _Run, visit: Visit) -> list[Visit]:
    """A task costs as much as a step, so only branches that run side by side get one."""
    return await run.follow([visit])


@entrypoint()
async def _run_branches(start: tuple[_Run, list[Visit]]) -> None:
    # The functional API has no supersteps, so no branch waits for an unrelated one.
    decided: asyncio.Queue[Awaitable[list[Visit]]] = asyncio.Queue()
    (run, waiting), running = start, 0
    while waiting or running:
        for visit in waiting:
            cast(Any, _branch(run, visit)).add_done_callback(decided.put_nowait)
        running += len(waiting) - 1
        waiting = await (await decided.get())


def _failed(row: Row) -> MissionFailed:
    outcome = decode(row)
    why = outcome.failure if isinstance(outcome, StepFailed) else None
    message = f"Step '{step_of(row.path)}' failed: {why.message if why else 'it was cancelled'}"
    failure = Failure(kind=why.kind if why else "cancelled", message=message)
    return MissionFailed(failure=failure, cause=row.seq)


class Conductor:
    def __init__(self, settings: Settings, dial: Dial, address: str) -> None:
        self._settings, self._masker = settings, settings.masker()
        self._runs: dict[str, tuple[_Run, asyncio.Task[None]]] = {}
        self.link = Link(address, dial, self._receive)

    def _receive(self, delivery: Delivery) -> None:
        mission = delivery.mission
        if mission not in self._runs:
            if not delivery.handover:
                return
            writer = Writer(mission, self.link.submit, self._masker)
            run = _Run(self._settings, writer, delivery.rows[0])
            self._runs[mission] = run, asyncio.create_task(self._conduct(run))
        run, conducting = self._runs[mission]
        for row in delivery.rows:
            if row.type in ENDINGS:
                conducting.cancel()
                del self._runs[mission]
                break
            if "/" in row.path:
                continue
            if row.type in STEP_OUTCOMES and row.type != "StepCompleted":
                conducting.cancel()
                run.append(_failed(row))
            run.receive(row)

    async def _conduct(self, run: _Run) -> None:
        try:
            # Entering LangGraph costs as much as several steps, so only parallel decisions do.
            if waiting := await run.follow(run.assign(await run.begin())):
                await cast(Any, _run_branches).ainvoke((run, waiting))
            run.end()
        except Exception as error:
            if not isinstance(error, MissionlogError):
                _logger.exception("Mission %s failed in the conductor", run.writer.mission)
            run.append(MissionFailed(failure=Failure(kind="error", message=summarise(error))))
