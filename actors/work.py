"""An agent's work on one step: its attempts, from assignment to outcome."""

import asyncio
import json
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ..events import branches, failures, journal
from ..events.call_sender import enclosing
from ..events.content import describe
from ..events.errors import CallError, ConflictError, FatalError, MissionlogError
from ..events.final_doubts import build_final_doubts
from ..events.folds import Call, Step, StepOutcome, fold_step
from ..events.journal import Journal
from ..events.model import (
    ANSWERS,
    ENDINGS,
    QUESTIONS,
    STEP_OUTCOMES,
    CallDoubted,
    Event,
    FileSaved,
    StepCancelled,
    StepCompleted,
    StepFailed,
    StepResumed,
    StepRetried,
    asker_of,
    step_of,
)
from ..events.rows import Row, decode, output_of
from ..events.values import Failure, Value
from ..events.writer import Writer
from . import approvals, asks, model_handles
from .activity import StepActivity
from .clock import IMPORT_TIMEOUT_SECONDS, Clock, describe_timeout, get_overdue_failure
from .context import Chat, Context
from .forks import Heir
from .mission import file_name
from .protocol import Delivery
from .web.tickets import Ticket

if TYPE_CHECKING:
    from .agent import Agent
    from .python_agent import Function

MAX_CRASHES = 8
FIRST_RETRY_DELAY_SECONDS = 0.5
# A retry of these begins a new run or message, and does not make the earlier calls again.
_RESTARTING_KINDS = ("cli", "a2a", "http")


class Work:
    current: ContextVar[Work] = ContextVar("work")

    def __init__(self, agent: Agent, writer: Writer, delivery: Delivery) -> None:
        self._agent, self.writer, self.settings = agent, writer, agent.settings
        self.resources, self.loop = agent.resources, asyncio.get_running_loop()
        self.path, self.handover = delivery.path, delivery.handover
        self.steps: dict[str, Step] = {}  # this step, and those that it asked for
        self.clock: Clock | None = None
        self.thread: asyncio.Future[Any] | None = None  # of a plain function; it outlives a timeout
        self.model: str | None = None  # that a fork puts in place of the agent's
        self._questions: set[str] = set()  # for a person, from this step and those below it
        self._waits: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self._interrupt: asyncio.Future[None] | None = None
        self._seated = False
        self._seen = delivery.rows[-1].seq
        self._saves = 0
        self._failed_calls: tuple[str, ...] = ()  # the keys of those that ended the last attempt
        self._inputs = delivery.inputs
        # Keys of format 1 do not name the nodes of a graph, and a step must keep its keys.
        self._node = "" if delivery.rows[0].format > 1 else None
        # Up to format 3 a call's request held a model's handles, and a step must keep its requests.
        self.restores_arguments = delivery.rows[0].format > 3
        self._input_values: tuple[object, dict[str, bytes]] = None, {}
        for row in delivery.rows:
            self._apply(decode(row))
        self.step = self.steps[self.path]
        self.link = agent.link
        self.activity = StepActivity(agent.monitor, writer.mission, self.step)
        self.overdue_failure = get_overdue_failure(self.step, delivery.overdue)
        resumed = self.step.resumed
        writer.lease = self.path, max(self.step.assigned.seq, resumed.seq if resumed else 0)

    @property
    def code_hash(self) -> str | None:
        return self._agent.code_hash

    def receive(self, rows: list[Row]) -> None:
        """Take in what others wrote. What this step writes, it folds itself."""
        for row in rows:
            if row.path == self.path:
                foreign = row.type in {*ANSWERS, "StepWithdrawn", "CallbackReceived"}
            else:
                foreign = row.type in {*ENDINGS, *STEP_OUTCOMES, *QUESTIONS, *ANSWERS}
            if foreign and row.seq > self._seen:
                self._seen = row.seq
                self._apply(decode(row))
        if self.step.withdrawn:
            self._stop()

    def _apply(self, event: Event) -> None:
        own = event.path in (self.path, "")
        if own or (asker_of(event.path) == self.path and event.type.startswith("Step")):
            fold_step(self.steps, event)
        if event.type in QUESTIONS:
            self._questions.add(event.key)
        elif event.type in ANSWERS:
            self._questions.discard(event.key)
        elif event.type == "FileSaved" and own:
            self._saves = event.ordinal
        if self._waits:
            self._pace()
            for wait, condition in self._waits.items():
                if not wait.done() and condition():
                    wait.set_result(None)

    def record(self, event: Event) -> asyncio.Future[None]:
        return journal.record(self._apply, self.writer, event)

    def ticket(self, call: Call | None) -> Ticket:
        given, learned = self.step.assigned, self.writer.masker.learned
        call = call or enclosing.get()  # so that what it sends ends with it
        cause, key = (call.started.seq, call.started.key) if call else (given.seq, "")
        return Ticket(given.agent, given.mission, self.path, cause, key, secrets=learned)

    def about(self, **more: Any) -> dict[str, Any]:
        given = self.step.assigned
        return {"path": self.path, "agent": given.agent, "cause": given.seq, **more}

    def _pace(self) -> None:
        if self.clock:
            self.clock.run(not (self._questions and self._waits))

    def _stop(self) -> None:
        if self._interrupt and not self._interrupt.done():
            self._interrupt.set_result(None)

    def _stand(self) -> None:
        if self._seated:
            self._seated = False
            self._agent.seats.release()

    async def _sit(self) -> None:
        if self.clock:
            self.clock.run(False)
        await self._agent.seats.acquire()
        if self._seated or self.step.outcome:  # another branch of the code was quicker
            self._agent.seats.release()
        else:
            self._seated = True
        self._pace()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for an event of the log, and meanwhile leave the seat to another step."""
        if condition():
            return
        wait: asyncio.Future[None] = asyncio.Future()
        self._waits[wait] = condition
        self._stand()
        self._agent.rest(self, True)
        self._pace()
        try:
            await wait
        finally:
            del self._waits[wait]
            self._agent.rest(self, bool(self._waits))
            self._pace()
        if not self._waits:
            await self._sit()

    async def _settled(self, call: Call) -> None:
        await self.until(lambda: not isinstance(call.outcome, CallDoubted))

    def iterate_inputs(self) -> Iterator[bytes]:
        """Yield the true text and files that the step was given."""
        texts, files = self._input_values
        yield describe(texts).encode(errors="replace")
        yield from files.values()

    async def save(self, name: str, data: bytes) -> None:
        file = self.writer.pack_file(file_name(name), data)
        if not (saved := self.step.files.get(file.name)) or saved.file != file:
            self._saves += 1
            await self.record(FileSaved(**self.about(ordinal=self._saves), file=file))

    async def resume(self) -> None:
        """Take the step over from a process that may have begun it."""
        before = self.step.resumed
        about = self.about(ordinal=before.ordinal + 1 if before else 1)
        asking = any(not step.outcome for step in self.steps.values() if step is not self.step)
        crashed = (
            self.handover == "crashed" and not self._questions and not asking
        )  # it only waited
        await self.record(StepResumed(**about, crashed=crashed))
        assert self.step.resumed
        self.writer.lease = self.path, self.step.resumed.seq

    async def run(self) -> None:
        with suppress(ConflictError):  # the step is another process's now
            try:
                if self.handover != "new":
                    await self.resume()
                outcome = await self._outcome()
            finally:
                self._stand()
            for asked in [step for step in self.steps.values() if step is not self.step]:
                await asks.withdraw(self, asked)
            for approval in list(self.step.approvals.values()):
                await approvals.withdraw(self, approval)
            self.step.outcome = outcome
            resumed = self.handover != "new"  # other steps may be held back until this one is over
            await self.writer.append(*build_final_doubts(self.step), outcome, urgent=resumed)

    async def _outcome(self) -> StepOutcome:
        while isinstance(verdict := self._verdict(await self._attempt()), StepRetried):
            await self.record(verdict)
        return verdict

    def _verdict(self, result: Value | Failure | StepRetried) -> StepOutcome | StepRetried:
        step = self.step
        about = self.about(ordinal=step.assigned.ordinal, code=self._agent.code_hash)
        if step.withdrawn:
            return StepCancelled(**about)
        if isinstance(result, StepRetried):
            return result
        if isinstance(result, Value):
            return StepCompleted(**about, output=result)
        if result.kind in ("fatal", "crashed") or len(step.attempts) >= step.assigned.retries:
            return StepFailed(**about, failure=result)
        delay = min(FIRST_RETRY_DELAY_SECONDS * 2 ** len(step.attempts), 60) * random.uniform(
            0.8, 1.2
        )
        about = self.about(ordinal=len(step.retries) + 1, failed_calls=self._failed_calls)
        return StepRetried(**about, failure=result, delay=round(delay, 3))

    async def _attempt(self) -> Value | Failure | StepRetried:
        step, self._failed_calls = self.step, ()
        if failure := self.overdue_failure:  # the previous worker was killed for this attempt
            self.overdue_failure = None
            return failure
        if step.crashes >= MAX_CRASHES:
            message = f"The agent's process died {step.crashes} times while this step ran."
            return Failure(kind="crashed", message=message)
        if step.withdrawn and not step.calls:
            return Failure(kind="cancelled", message="")
        calls = Journal(step, self.writer, self._agent.gate, self._settled, self.record)
        interrupt: asyncio.Future[None] = asyncio.Future()
        self._interrupt = interrupt
        code = asyncio.create_task(self._perform(calls))
        code.add_done_callback(lambda _: interrupt.done() or interrupt.set_result(None))
        if step.withdrawn:
            # It was cancelled before a crash. The code runs up to that point again, then cleans up.
            await asyncio.wait([code], timeout=0.5)
            await calls.wait_for_turn(step.withdrawn)
        else:
            await interrupt
        late = self.clock is not None and self.clock.left <= 0
        if self.clock:
            self.clock.run(False)
            self.clock = None
        if not code.done():
            calls.cancelling = True
            code.cancel()
            await asyncio.wait([code], timeout=step.assigned.timeout)
            code.cancel()
        await calls.close(step.assigned.timeout)
        self._stand()
        error = code.exception() if code.done() and not code.cancelled() else None
        if calls.fatal_error:
            return failures.record(calls.fatal_error, self.writer)
        if late:
            return describe_timeout(step, is_importing=False)
        if error:
            failure, write = (
                failures.record(error, self.writer),
                calls.errors.find_unanswered_cause(error),
            )
            self._failed_calls = tuple(
                call.first.key for call in calls.errors.find_failed_calls(error)
            )
            if not write or (write.started.idempotency_key and self._has_retry(error)):
                return failure
            about = self.about(ordinal=len(step.retries) + 1, unanswered_call=write.first.key)
            return StepRetried(**about, failure=failure, failed_calls=self._failed_calls, delay=0)
        if code.cancelled() or not code.done():
            return Failure(kind="error", message="The code raised CancelledError.")
        return code.result()

    def _has_retry(self, error: BaseException) -> bool:
        retries_left = self.step.assigned.retries - len(self.step.attempts)
        return retries_left > 0 and not isinstance(error, FatalError)

    async def _perform(self, calls: Journal) -> Value:
        if (attempts := self.step.attempts) and not self.step.withdrawn:
            last = attempts[-1]
            self._agent.rest(self, True)
            try:
                await asyncio.sleep(self.link.get_remaining_seconds(last.time, last.delay))
            finally:
                self._agent.rest(self, False)
        await self._sit()
        return await self.execute(calls)

    async def execute(self, calls: Journal) -> Value:
        """Run the agent's code once."""
        given = self.step.assigned
        Work.current.set(self)
        own = self.settings.agents.get(given.agent)
        await calls.load_history(bool(own and own.kind in _RESTARTING_KINDS))
        try:
            output = await self._run_code(calls)
        except Exception as error:
            if not self._has_retry(error) and not calls.errors.find_unanswered_cause(error):
                await calls.hold_early_end(error)
            await calls.finish_writes()
            raise
        await calls.hold_early_end(None)
        await calls.finish_writes()
        try:
            if self.writer.masker.veiled_handles:
                output = await model_handles.restore_output(self, output)
            return self.writer.pack(output)
        except (TypeError, ValueError, RecursionError, MissionlogError) as error:
            raise CallError(f"Its output cannot be recorded: {error}") from None

    async def _run_code(self, calls: Journal) -> Any:
        given = self.step.assigned
        if given.legacy:
            heir = await Heir.of(self, given.legacy)
            calls.screen, self.model = heir.screen, heir.model
        function = self._agent.function or self._load()
        outputs = [output_of(row) for row in self._inputs]
        text, *inputs = await self.writer.unpack(given.text, *outputs)
        instructions = given.instructions
        if "[secret:" in instructions:
            instructions = (await self.writer.reveal(instructions.encode())).decode()
        named = dict(zip(map(step_of, given.inputs), inputs, strict=True))
        if given.handed:
            [named] = await self.writer.unpack(given.handed)
        [chat] = await self.writer.unpack(given.chat) if given.chat else [dict[str, Any]()]
        files = await self._files(given.files)
        self._input_values = (text, instructions, named), files
        context = Context(self, calls, text, instructions, named, files, Chat(**chat))
        self.clock = Clock(given.timeout, self.activity, self._stop)
        calls.root = branches.Branch(node=self._node)
        branches.current.set(calls.root)
        return await function(context)

    def _load(self) -> Function:
        """The first step imports the agent's code. The log service ends an import that hangs."""
        self.clock = Clock(IMPORT_TIMEOUT_SECONDS, self.activity, self._stop, is_importing=True)
        try:
            return self._agent.load()
        finally:
            self.clock.run(False)
            self.clock = None

    async def _files(self, manifest: Value | None) -> dict[str, bytes]:
        if manifest is None:
            return {}
        files = json.loads((await self.writer.texts([manifest]))[0])
        contents = await self.writer.fetch([file["blob"] for file in files])
        pairs = zip(files, contents, strict=True)
        return {file["name"]: await self.writer.reveal(data) for file, data in pairs}
