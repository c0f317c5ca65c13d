"""The JSON that the routes answer with, built from a mission's fold."""

import json
from datetime import datetime
from typing import Any, Literal, TypedDict, cast
from urllib.parse import quote

from pydantic import Field

from ..actors.documents import Document
from ..events import Json
from ..events.folds import Call, Mission, Step, StepOutcome
from ..events.model import (
    Event,
    MissionFailed,
    Scope,
    Status,
    StepCompleted,
    StepFailed,
    step_of,
    visit_of,
)
from ..events.requests import Outline, Summary
from ..events.rows import Row, decode, moment


class Receipt(TypedDict):
    missionId: str
    status: Status


class Outcome(TypedDict):
    status: str
    message: str
    timestamp: datetime


class Result(Outcome):
    content: str


class StepResult(Result):
    agent: str


class Results(Receipt):
    error: str | None
    in_doubt: int
    spent: dict[str, Any]
    results: dict[str, Result]


class Located(Outcome):
    result_path: str


class Standing(Receipt):
    current_agent: str
    error: str | None
    results: dict[str, Located]


class Listed(Receipt):
    mission: str
    created_at: datetime
    current_agent: str
    agent_count: int
    seconds: float | None
    usd: float
    tokens: int
    imported: bool


class Listing(TypedDict):
    total: int
    missions: list[Listed]


class RecordedCall(TypedDict):
    call: str
    label: str
    request: Any
    has_result: bool


class Approval(TypedDict):
    id: str
    missionId: str
    reason: str
    step: str
    agent: str
    call: str
    request: Any
    body: Json | None
    detail: str
    diff: str | None  # these two are for the reason `diverged`
    recorded: RecordedCall | None
    since: datetime


class Verdict(Document):
    decision: Literal["approve", "deny", "retry", "result", "recorded", "fail"]
    result: Any = None
    scope: Scope = "call"
    reason: str = Field(default="", max_length=2_000)
    by: str | None = Field(default=None, max_length=200)


def outcome(event: StepOutcome) -> Outcome:
    if isinstance(event, StepCompleted):
        status, message = "success", "Completed"
    elif isinstance(event, StepFailed):
        status = "timeout" if event.failure.kind == "timeout" else "failed"
        message = event.failure.message
    else:
        status, message = "cancelled", "Cancelled"
    return {"status": status, "message": message, "timestamp": event.time}


def outcomes(outline: Outline) -> dict[str, StepOutcome]:
    return {step_of(row.path): cast(StepOutcome, decode(row)) for row in outline.outcomes}


def error(outline: Outline) -> str | None:
    failed = outline.ending if outline.status == "failed" else None
    return failed and cast(MissionFailed, decode(failed)).failure.message


def result_path(mission: str, step: str) -> str:
    return f"/api/mission/{mission}/results/{quote(step)}"


def standing(outline: Outline) -> Standing:
    mission = outline.registered.mission
    return {
        "missionId": mission,
        "status": outline.status,
        "current_agent": outline.step,
        "error": error(outline),
        "results": {
            step: {**outcome(event), "result_path": result_path(mission, step)}
            for step, event in outcomes(outline).items()
        },
    }


def title(first: Row) -> str:
    return json.loads(first.payload).get("title", "[erased]")


def listed(summary: Summary, first: Row) -> Listed:
    return {
        "missionId": summary.id,
        "status": summary.status,
        "mission": f"{title(first)}...",
        "created_at": moment(summary.created),
        "current_agent": summary.agent,
        "agent_count": summary.results,
        "seconds": summary.started and summary.ended and (summary.ended - summary.started) / 1e6,
        "usd": summary.usd,
        "tokens": summary.tokens,
        "imported": summary.imported,
    }


def event(row: Row) -> Json:
    return {
        "seq": row.seq,
        "type": row.type,
        "time": moment(row.time),
        "step": step_of(row.path) or None,
        "visit": visit_of(row.path) if row.path else None,
        "path": row.path or None,
        "agent": row.agent or None,
        "key": row.key or None,
        "ordinal": row.ordinal,
        "cause": row.cause or None,
        "hash": row.hash,
        **json.loads(row.payload),
    }


def seconds(start: Event | None, end: Event | None) -> float | None:
    return (end.time - start.time).total_seconds() if start and end else None


def execution(number: int, step: Step) -> Json:
    given, ended = step.assigned, step.outcome
    told = ended and outcome(ended)
    succeeded = isinstance(ended, StepCompleted)
    return {
        "id": number,
        "mission_id": given.mission,
        "agent_name": given.agent,
        "step": step_of(given.path),
        "visit": visit_of(given.path),
        "asked": "/" in given.path,
        "status": told["status"] if told else "running",
        "started_at": given.time,
        "completed_at": ended and ended.time,
        "duration_seconds": seconds(given, ended),
        "result_path": result_path(given.mission, step_of(given.path)) if succeeded else None,
        "error_message": told["message"] if told and not succeeded else None,
    }


def call(made: Call) -> Json:
    started, status = made.started, made.outcome.type[4:].lower() if made.outcome else "running"
    about = started.model_dump(include={"name", "label", "effect", "reused"})
    if status == "doubted":
        status = "diverged" if started.diverged else "in-doubt"
    return {**about, "seq": started.seq, "status": status}


def _log_line(event: Event) -> Json:
    failure = getattr(event, "failure", None)
    words = (event.type, event.path, getattr(event, "name", ""), failure and failure.message)
    level = "WARNING" if failure or event.type == "CallDoubted" else "INFO"
    return {
        "id": event.seq,
        "mission_id": event.mission,
        "timestamp": event.time,
        "level": "ERROR" if event.type in ("StepFailed", "MissionFailed") else level,
        "component": event.agent or "hub",
        "message": " ".join(word for word in words if word),
    }


def history(mission: Mission, events: list[Event], text: str, edges: list[Json]) -> Json:
    return {
        "mission": {
            "mission_id": mission.id,
            "workflow": json.dumps(edges, ensure_ascii=False),
            "mission_text": text,
            "status": mission.status,
            "created_at": mission.registered.time,
            "started_at": mission.started and mission.started.time,
            "completed_at": mission.ending and mission.ending.time,
            "total_duration_seconds": seconds(mission.started, mission.ending),
        },
        "workflow": [{"from_node": edge["from"], "to_node": edge["to"]} for edge in edges],
        "agent_executions": [execution(*pair) for pair in enumerate(mission.steps.values(), 1)],
        "logs": [_log_line(event) for event in events],
    }
