"""The REST routes."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Request, Response

from ..actors.mission import MissionSpec
from ..events import Json
from ..events.errors import DiskFullError, MalformedError
from ..events.model import MissionRegistered, Status
from ..events.requests import Find
from ..events.writer import Writer
from . import bodies
from .approvals import Approvals
from .bodies import Approval, Listing, Receipt, Results, Standing, StepResult, Verdict
from .overview import Overview
from .secret_access import may_read_secrets
from .wire import (
    Limit,
    Offset,
    Wait,
    answer,
    body_of,
    encode,
    event_stream,
    key_of,
    operations_of,
    parsed,
    takes,
    wants_stream,
)

_SMALL = 64 << 10  # a larger body is checked in a thread, so that it holds up no other request
_HEALTH_TIMEOUT_SECONDS = 2.0

router = APIRouter()


async def _prepared(request: Request, key: str | None = None) -> tuple[Writer, MissionRegistered]:
    body = await body_of(request)

    def prepare() -> tuple[Writer, MissionRegistered]:
        spec = MissionSpec.check(parsed(request, body), "The mission")
        return operations_of(request).prepare(spec, key)

    return prepare() if len(body) < _SMALL else await asyncio.to_thread(prepare)


@router.post("/api/missions", response_model=Results, openapi_extra=takes(MissionSpec))
async def launch(request: Request, wait: Wait = 0) -> Response:
    """Register a mission and run it. Send an `Idempotency-Key` header to make a repeat safe."""
    prepared = await _prepared(request, key_of(request))
    return answer(
        await operations_of(request).launch(*prepared, wait, reveal=may_read_secrets(request))
    )


@router.get("/health")
async def health(request: Request) -> Response:
    """200 once missions can run. It needs no token."""
    if trouble := await operations_of(request).check_health(_HEALTH_TIMEOUT_SECONDS):
        full = isinstance(trouble, DiskFullError)
        return answer({"status": "disk-full" if full else "unavailable"}, 503)
    return answer({"status": "healthy"})


@router.post("/api/mission/register", response_model=Receipt, openapi_extra=takes(MissionSpec))
async def register(request: Request) -> Response:
    """Store a mission without running it."""
    return answer(await operations_of(request).register(*await _prepared(request)))


@router.post("/api/mission/{mission}/run", response_model=Receipt)
async def run(request: Request, mission: str) -> Response:
    """Run a registered mission. It runs once: a second request gets 409."""
    return answer(await operations_of(request).run(mission))


@router.post("/api/mission/{mission}/cancel", response_model=Receipt)
async def cancel(request: Request, mission: str) -> Response:
    """End a mission, its running steps, and the agents that they asked."""
    return answer(await operations_of(request).cancel(mission))


@router.get("/api/mission/{mission}/status", response_model=Standing)
async def status(request: Request, mission: str) -> Response:
    return answer(await operations_of(request).standing(mission))


@router.get("/api/mission/{mission}/results", response_model=Results)
async def results(request: Request, mission: str, wait: Wait = 0) -> Response:
    return answer(await operations_of(request).results(mission, wait, may_read_secrets(request)))


@router.get("/api/mission/{mission}/results/{step}", response_model=StepResult)
async def result(request: Request, mission: str, step: str) -> Response:
    body = await operations_of(request).result(mission, step, may_read_secrets(request))
    return answer({"agent": step, **body})


@router.get("/api/mission/{mission}/history", response_model=Json)
async def history(request: Request, mission: str) -> Response:
    return answer(await operations_of(request).history(mission))


@router.get("/api/mission/{mission}/graph", response_model=dict[Literal["mermaid"], str])
async def graph(request: Request, mission: str) -> Response:
    return answer({"mermaid": await operations_of(request).graph(mission)})


@router.get("/api/mission/{mission}/report", response_model=dict[str, str])
async def report(request: Request, mission: str) -> Response:
    """The graph, the timings and each step's result, as Markdown in `content`."""
    content = await operations_of(request).report(mission)
    return answer({"missionId": mission, "report_path": request.url.path, "content": content})


@router.get("/api/mission/{mission}/events", response_model=dict[Literal["events"], list[Json]])
async def events(
    request: Request,
    mission: str,
    after: Offset = 0,
    limit: Limit = 1_000,
    last_event_id: Annotated[int | None, Header(ge=0, le=2**30)] = None,
) -> Response:
    """A page of events, or with `Accept: text/event-stream` all of them as they happen."""
    operations = operations_of(request)
    if not wants_stream(request):
        return answer({"events": await operations.events(mission, after, limit)})
    await operations.events(mission, 0, 0)  # an unknown mission is a 404, not an empty stream

    async def stream() -> AsyncIterator[bytes]:
        async for page in operations.watch(mission, last_event_id or after, idle=15):
            messages = (
                b"id: %d\ndata: %s\n\n" % (row.seq, encode(bodies.event(row))) for row in page
            )
            yield b"".join(messages)

    return event_stream(stream())


@router.get("/api/mission/{mission}/traffic", response_model=Json)
async def traffic(
    request: Request,
    mission: str,
    after: Offset = 0,
    limit: Limit = 1_000,
    with_bodies: Annotated[bool, Query(alias="bodies")] = True,
) -> Response:
    """A page of HTTP exchanges. If `next` is set, pass it as `after` for more."""
    return answer(await operations_of(request).traffic(mission, after, limit, with_bodies))


@router.get("/api/mission/{mission}/files", response_model=Json)
async def files(request: Request, mission: str) -> Response:
    """The files that steps saved. `/api/content/{blob}` has their bytes."""
    return answer(await operations_of(request).files(mission, may_read_secrets(request)))


@router.get("/api/content/{blob}", response_class=Response)
async def content(request: Request, blob: str) -> Response:
    """A file or a large value, by the `blob` of the files route, or masked by an event's."""
    data = await operations_of(request).content(blob, may_read_secrets(request))
    return Response(data, 200, {"X-Content-Type-Options": "nosniff"}, "application/octet-stream")


@router.get("/api/missions", response_model=Listing)
async def missions(
    request: Request,
    status: Status | Literal[""] = "",
    prefix: str = "",
    search: Annotated[str, Query(max_length=200)] = "",
    limit: Limit = 10,
    offset: Offset = 0,
) -> Response:
    """Missions, newest first. `prefix` is the start of an id, and `search` words of a title."""
    query = Find(status or None, prefix, limit=limit, offset=offset, search=search)
    return answer(await operations_of(request).missions(query))


@router.get("/api/trend", response_model=Json)
async def trend(
    request: Request,
    seconds: Annotated[int, Query(ge=1, le=366 * 86_400)] = 3_600,
    periods: Annotated[int, Query(ge=1, le=1_000)] = 24,
) -> Response:
    """Missions, failures, mean time and cost in each of the latest periods."""
    return answer(await Overview(operations_of(request)).trend(seconds, periods))


@router.get("/api/stats", response_model=Json)
async def stats(request: Request, limit: Limit = 100) -> Response:
    return answer(await Overview(operations_of(request)).stats(limit))


@router.get("/api/status", response_model=Json)
async def overview(request: Request) -> Response:
    """The agents, the actors' process ids, and how many missions are in flight."""
    return answer(await Overview(operations_of(request)).overview())


@router.get("/api/approvals", response_model=dict[Literal["approvals"], list[Approval]])
async def approvals(request: Request, mission: str = "") -> Response:
    """What waits for a person."""
    approvals = Approvals(operations_of(request), may_read_secrets(request))
    return answer({"approvals": await approvals.waiting(mission)})


@router.post("/api/approvals/{approval}", response_model=Json, openapi_extra=takes(Verdict))
async def decide(request: Request, approval: str) -> Response:
    """`approve` or `deny` a call.

    For a write in doubt: `retry`, `fail`, or give its `result`. For a call that diverged: the
    same, or `recorded` to use the recorded call's result.
    """
    data = parsed(request, await body_of(request))
    verdict = Verdict.check(data, "The request")
    if (verdict.decision == "result") != ("result" in data) and data.get("result", 0) is not None:
        raise MalformedError("The request: `result` goes with the decision `result`, and no other.")
    if verdict.scope != "call" and verdict.decision != "approve":
        raise MalformedError("The request: `scope` goes with the decision `approve`, and no other.")
    # All callers have one token, so a name is their own word. The address is not.
    place = request.client.host if request.client else "unknown"
    name = operations_of(request).masker.fresh().mask_text(verdict.by or "admin")
    verdict = verdict.model_copy(update={"by": f"{name}@{place}"})
    return answer(await Approvals(operations_of(request)).decide(approval, verdict))
