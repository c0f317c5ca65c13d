"""The asker's side of `ctx.ask`: a step of its own for the other agent, awaited through the log."""

import asyncio
import json
from typing import TYPE_CHECKING, Any, NamedTuple

from ..events.errors import CallError, FatalError, InputError
from ..events.folds import Call, Step
from ..events.masking import find_model_handles
from ..events.model import StepCompleted, StepFailed, StepWithdrawn
from . import model_handles

if TYPE_CHECKING:
    from .work import Work

MAX_DEPTH = 10
# A model gets the handle again, and Python code gets true values as it does over an edge.
_RESTORING_KINDS = ("react", "code", "python")


class Question(NamedTuple):
    agent: str
    text: str
    inputs: dict[str, Any]
    instructions: str


async def answer(work: Work, call: Call, question: Question) -> Any:
    agent = question.agent
    path = f"{work.path}/{call.started.key}"
    if path.count("/") > MAX_DEPTH:
        raise FatalError(
            f"Asks are nested more than {MAX_DEPTH} deep, the depth limit."
            " Do agents ask each other in a circle?"
        )
    asked = work.steps.get(path)
    if asked and asked.withdrawn:
        await _outcome(work, asked)
    # After a crash the first assignment stands. Only a recorded failure is asked again.
    if not asked or _spent(asked, call):
        await _assign(work, call, question, path, asked.assigned.ordinal + 1 if asked else 1)
    asked = work.steps[path]
    try:
        await _outcome(work, asked)
    except asyncio.CancelledError:
        await withdraw(work, asked)
        raise
    if isinstance(asked.outcome, StepCompleted):
        return (await work.writer.unpack(asked.outcome.output))[0]
    if not isinstance(asked.outcome, StepFailed):
        raise CallError(f"Agent '{agent}' was cancelled.")
    failure = asked.outcome.failure
    if failure.kind == "fatal":
        raise FatalError(failure.message)
    raise CallError(f"Agent '{agent}' failed: {failure.message}")


def _spent(asked: Step, call: Call) -> bool:
    if asked.outcome is None or isinstance(asked.outcome, StepCompleted):
        return False
    return call.failed > asked.assigned.seq


async def _restore_handles(work: Work, question: Question) -> Question:
    """Raises `CallError` if a model's handle would reach an external agent."""
    text = work.writer.dump_value(tuple(question))
    data = text.encode(errors="replace")
    if not (handles := find_model_handles(data) & work.writer.masker.veiled_handles):
        return question
    if work.settings.agent(question.agent).kind not in _RESTORING_KINDS:
        await model_handles.refuse_veiled_handles(work, data, f"a task for {question.agent}")
        return question
    secrets = await model_handles.read_deliverable_secrets(work, handles, work.iterate_inputs())
    return Question(*model_handles.restore_value(work, json.loads(text), secrets))


async def _assign(work: Work, call: Call, question: Question, path: str, ordinal: int) -> None:
    agent, writer = question.agent, work.writer
    try:
        writer.dump_value(question.inputs)
    except (TypeError, ValueError, RecursionError) as error:
        raise CallError(f"The inputs for agent '{agent}' cannot be recorded: {error}") from None
    try:
        question = await _restore_handles(work, question)
        event = work.settings.assign(
            writer,
            agent,
            path=path,
            ordinal=ordinal,
            cause=call.started.seq,
            text=writer.pack(question.text),
            handed=writer.pack(question.inputs) if question.inputs else None,
            instructions=writer.masker.mask_text(question.instructions, escape=True),
            files=work.step.assigned.files,
            legacy=work.step.assigned.legacy,
        )
    except InputError as error:
        raise CallError(str(error)) from None
    try:
        await work.record(event)
    except asyncio.CancelledError:
        await work.record(StepWithdrawn(path=path, ordinal=ordinal, agent=agent))
        raise


async def _outcome(work: Work, asked: Step) -> None:
    await work.until(lambda: asked.outcome is not None)


async def withdraw(work: Work, asked: Step) -> None:
    if not asked.outcome and not asked.withdrawn:
        given = asked.assigned
        await work.record(
            StepWithdrawn(
                path=given.path, ordinal=given.ordinal, agent=given.agent, cause=given.seq
            )
        )
