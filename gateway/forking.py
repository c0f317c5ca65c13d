"""Makes a fork: a new mission that takes its parent's earlier steps as done."""

import json
import secrets
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from pydantic import Field

from ..actors.documents import Document, Name, nearest
from ..actors.forks import Legacy
from ..actors.mission import Budget
from ..actors.plan import plan_of
from ..actors.settings import COMMANDED, RECORDING, Settings
from ..events import Json
from ..events.content import dump
from ..events.errors import ConflictError, InputError
from ..events.folds import Mission, Saved, Step
from ..events.model import Event, FileSaved, StepCompleted, StepFailed, step_of
from ..events.values import Limits
from ..events.writer import Writer
from .fork_calls import acted, answers_of, edited, list_idempotency_origins, writes_of
from .operations import Operations


class Fork(Document):
    at: str | None = Field(default=None, max_length=200, description="STEP, or STEP#VISIT")
    mission: str | None = None
    instructions: str | None = Field(default=None, max_length=100_000)
    agent: Name | None = None
    model: Name | None = None
    call: str | int | None = None
    result: Any = None
    budget: Budget | None = None


def _place(parent: Mission, at: str | None) -> Step:
    steps = {path: step for path, step in parent.steps.items() if "/" not in path}
    if at is None:
        unfinished = [s for s in steps.values() if not isinstance(s.outcome, StepCompleted)]
        if not unfinished:
            raise InputError("No step of this mission failed. Name the step to fork at.")
        return min(unfinished, key=lambda step: not isinstance(step.outcome, StepFailed))
    if step := steps.get(at if "#" in at else f"{at}#1"):
        return step
    raise InputError(f"No step '{at}' has run. {nearest(at, {*map(step_of, steps)})}")


def _reused(parent: Mission, at: Step, edges: list[Json]) -> list[Step]:
    """The completed steps on which nothing that the fork changes can have had an effect."""
    later = {step_of(at.assigned.path)}
    while more := {edge["to"] for edge in edges if edge["from"] in later} - later:
        later |= more
    ended, kept = at.outcome.seq if at.outcome else 2**31, dict[str, Step]()
    for path, step in parent.steps.items():
        given = step.assigned
        apart = given.seq < ended or step_of(path) not in later
        done = isinstance(step.outcome, StepCompleted) and step is not at
        if done and apart and "/" not in path and kept.keys() >= set(given.inputs):
            kept[path] = step
    return list(kept.values())


def _copies(parent: Mission, steps: list[Step]) -> Iterator[Event]:
    with_asks, seq = parent.with_asks, 1
    for step in steps:
        assert step.outcome
        about: Json = {"path": step.assigned.path, "agent": step.assigned.agent, "cause": seq + 1}
        events: list[Event] = [step.assigned.model_copy(update={"cause": 1})]
        own: list[Saved] = []
        for one in with_asks[step.assigned.path]:
            if one.workspace:
                key = {"key": secrets.token_hex(8)}
                events.append(one.workspace.model_copy(update=about | key))
            else:
                own += one.files.values()
        events += [FileSaved(**about, ordinal=n, file=one.file) for n, one in enumerate(own, 1)]
        events.append(step.outcome.model_copy(update=about | {"reused": True}))
        seq += len(events)
        yield from events


async def _legacy(
    settings: Settings, parent: Mission, at: Step, asked: Fork, source: Writer, writer: Writer
) -> Legacy:
    """`source` reads the parent, and `writer` is the fork's."""
    given = parent.registered.legacy
    older = Legacy.model_validate_json((await source.shown([given]))[0] if given else "{}")
    legacy = Legacy(
        writes=sorted({*older.writes, *await writes_of(parent, source)}),
        models=older.models | ({step_of(at.assigned.path): asked.model} if asked.model else {}),
    )
    changed = asked.agent or asked.model or asked.instructions is not None
    for path, step in parent.steps.items():
        own = settings.agents.get(step.assigned.agent)
        replaced = asked.mission is not None or (step is at and changed)
        journaled = own and own.kind in ("python", "react", "code") and "/" not in path
        if step is at and asked.call is not None:
            if not journaled or asked.agent:
                raise InputError(
                    "A call can be edited only in a step of the same Python or model agent."
                )
            legacy.answers[path] = edited(parent, at, str(asked.call), asked.result, writer)
        elif journaled and not replaced and not isinstance(step.outcome, StepCompleted):
            afresh = step is at and asked.at is not None  # it reads again, but need not act again
            legacy.answers[path] = answers_of(parent, step, acted if afresh else bool)
        if journaled and (origins := list_idempotency_origins(step)):
            legacy.answers[path] = origins | legacy.answers.get(path, {})
    return legacy


async def fork(operations: Operations, mission: str, asked: Fork, key: str | None) -> Json:
    settings, source = operations.settings, operations.writer(mission)
    parent = await operations.fold(mission)
    if parent.erased:
        raise InputError(f"Mission {mission} is erased.")
    if not parent.ending or not all(step.outcome for step in parent.steps.values()):
        raise ConflictError(
            "Its writes are not all known while it runs. Wait for it, or cancel it."
        )
    at, first = _place(parent, asked.at), parent.registered
    if at.assigned.agent in (RECORDING, COMMANDED):
        raise InputError(
            "That mission was another program's or another hub's, and cannot be forked."
        )
    name, writer = step_of(at.assigned.path), operations.new_writer(key)
    await operations.inherit_secrets(writer, mission)
    workflow = json.loads((await source.texts([first.workflow]))[0])
    changes = asked.model_dump(include={"agent", "instructions"}, exclude_none=True)
    steps = workflow.setdefault("steps", {})
    steps[name] = steps.get(name, {}) | changes
    plan, reused = plan_of(dump(workflow)), _reused(parent, at, workflow["workflow"])
    done = {step_of(step.assigned.path) for step in reused} - {name}
    for step in plan.steps.keys() - done:
        settings.check(plan.agent_of(step), asked.model if step == name else None)
    legacy = await _legacy(settings, parent, at, asked, source, writer)
    update: Json = {
        "key": "idempotent" if key else "",
        "fingerprint": key and sha256(dump([mission, asked]).encode()).hexdigest(),
        "workflow": writer.pack(workflow),
        "parent": mission,
        "at": at.assigned.path,
        "legacy": writer.pack_masked_json(dump(legacy.model_dump(exclude_none=True))),
        "session": None,
        "view_of": None,
        "allowed": None,
    }
    if asked.budget:
        update["budget"] = Limits(**asked.budget.model_dump())
    if asked.mission is not None:
        update["text"] = writer.pack(asked.mission)
        update["title"] = operations.title(writer, asked.mission)
    body = await operations.launch(
        writer, first.model_copy(update=update), 0, *_copies(parent, reused)
    )
    return {**body, "parent": mission, "reused": [step.assigned.path for step in reused]}
