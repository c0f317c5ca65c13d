"""What a fork has of its parent's calls: answers to reuse, and writes to ask about."""

import json
from collections.abc import Callable
from typing import Any, cast

from ..actors.approvals import ASKS_FOR
from ..actors.forks import Answer, subject_of
from ..events.call_history import CallHistory, may_have_effect
from ..events.divergence_holds import END_OF_STEP
from ..events.errors import InputError
from ..events.folds import Call, Mission, Step
from ..events.model import StepCompleted
from ..events.values import File, Value
from ..events.writer import Writer


def _named(step: Step, name: str) -> Call:
    def names(call: Call) -> tuple[str, ...]:
        started = call.started
        return started.label, started.label.lstrip("="), started.name, started.key, str(started.seq)

    found = [call for call in step.calls.values() if name in names(call)]
    if len(found) != 1:
        labels = [call.started.label.lstrip("=") for call in found or step.calls.values()]
        raise InputError(f"Name one call of that step. Choose from: {', '.join(labels[:30])}.")
    return found[0]


def acted(call: Call) -> bool:
    return call.started.effect == "write"


def _build_answer(call: Call, result: Value | None, turn: int, **fields: Any) -> Answer:
    first = call.first
    return Answer(
        name=first.name,
        request=first.request,
        result=result,
        turn=turn,
        effect=first.effect,
        hints=first.hints,
        code_version=first.code_version,
        label_suffix=first.label_suffix,
        **fields,
    )


def list_idempotency_origins(step: Step) -> dict[str, Answer]:
    """Return the calls that keep their idempotency key if the fork makes them again."""
    return {
        call.first.label: _build_answer(
            call, None, call.first.seq, origin=call.first.origin or call.first.key
        )
        for call in step.calls.values()
        if may_have_effect(call) and (call.first.effect == "idempotent" or not _get_result(call))
    }


def _get_result(call: Call) -> Value | None:
    return getattr(call.outcome, "result", None)


def answers_of(parent: Mission, step: Step, wanted: Callable[[Call], bool]) -> dict[str, Answer]:
    replaced = {call.first.replaces for call in step.calls.values() if may_have_effect(call)}
    calls = [call for key, call in step.calls.items() if _get_result(call) and key not in replaced]
    made = {(ASKS_FOR + c.started.name, c.started.request) for c in calls if wanted(c)}
    files: dict[str, list[File]] = {}  # that asked agents saved, by the key of the ask
    for path, asked in parent.steps.items():
        if path.startswith(start := f"{step.assigned.path}/"):
            key = path.removeprefix(start).partition("/")[0]
            files.setdefault(key, []).extend(saved.file for saved in asked.files.values())
    # To the fork, a step that did not complete is an attempt that failed.
    failed = step.outcome if not isinstance(step.outcome, StepCompleted) else None
    handlers = CallHistory(step, failed.seq if failed else step.attempt).find_failure_handlers()
    answers: dict[str, Answer] = {}
    for call in calls:
        started, ended = call.started, cast(Any, call.outcome)
        # An approval holds only for a call that is itself answered, and so is not made.
        is_approval = started.name.startswith(ASKS_FOR)
        kept = (started.name, started.request) in made if is_approval else wanted(call)
        approval = step.approvals.get(started.key)
        if kept and not (approval and approval.requested.repeats) and started.name != END_OF_STEP:
            answers[started.label] = _build_answer(
                call,
                ended.result,
                ended.seq,
                files=files.get(started.key, []),
                cleanup=started.key in handlers or None,
            )
    return answers


def edited(
    parent: Mission, step: Step, name: str, result: Any, writer: Writer
) -> dict[str, Answer]:
    """The answers that came before the named call, and this result for it."""
    started = (call := _named(step, name)).started
    if started.name == "model":
        if not isinstance(result, str):
            raise InputError("A model's result is the text of its reply, as a JSON string.")
        result = {"content": result}
    answers = answers_of(parent, step, lambda c: bool(c.outcome and c.outcome.seq < started.seq))
    approval = ASKS_FOR + started.name, started.request
    allowed = writer.pack({"decision": "allowed"})  # the edited call is not made
    for one in step.calls.values():
        if (one.started.name, one.started.request) == approval and one.started.seq < started.seq:
            answers[one.started.label] = _build_answer(one, allowed, one.started.seq)
    answers[started.label] = _build_answer(call, writer.pack(result), started.seq, edited=True)
    return answers


async def writes_of(parent: Mission, writer: Writer) -> set[str]:
    found: set[str] = set()
    for call in (call for step in parent.steps.values() for call in step.calls.values()):
        started = call.started
        if started.effect == "write" and may_have_effect(call):
            [request] = await writer.shown([started.request]) if started.name == "http" else ["0"]
            found.add(subject_of(started.name, json.loads(request)))
            found.add(f"{started.path} {started.label}")
    return found
