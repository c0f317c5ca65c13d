"""The routes for replay, fork, diff and audit."""

import asyncio
from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from ..actors.documents import Document
from ..events import Json, bundles
from ..events.errors import MalformedError
from . import comparing, forking
from .archive import QUERY_TIME, Archive
from .forking import Fork
from .wire import Wait, answer, body_of, document_of, key_of, operations_of, parsed, takes

type PublicKey = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]

_FORMS = {
    "json": "application/json",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}
_BYTES = {"type": "string", "format": "binary"}
_ZIP: Json = {"requestBody": {"content": {"application/zip": {"schema": _BYTES}}}}

router = APIRouter()


class Check(Document):
    mission: str | None = None
    seal: str | None = Field(default=None, min_length=1)
    key: PublicKey | None = None


class Sql(Document):
    query: str = Field(min_length=1, max_length=1 << 20)
    format: Literal["json", "csv", "parquet"] = "json"
    timeout: float = Field(default=QUERY_TIME, gt=0, le=3_600)
    limit: int | None = Field(default=None, ge=0, le=2**31, description="Of rows")


class Retention(Document):
    before: datetime


BODIES = (Fork, Check, Sql, Retention)


def _archive(request: Request) -> Archive:
    return request.app.state.archive


@router.post("/api/mission/{mission}/replay", response_model=Json)
async def replay(request: Request, mission: str) -> Response:
    """Run the agents' code against the recording, and give the first difference."""
    return answer(await _archive(request).replay(mission))


@router.post("/api/mission/{mission}/fork", response_model=Json, openapi_extra=takes(Fork))
async def fork(request: Request, mission: str, wait: Wait = 0) -> Response:
    """Start a mission that reuses the steps before one, and runs live from there."""
    data = parsed(request, await body_of(request) or b"{}")
    asked = Fork.check(data, "The request")
    if (asked.call is not None and "result" not in data) or (
        asked.call is None and asked.result is not None
    ):
        raise MalformedError("The request: `call` and `result` go together.")
    operations, key = operations_of(request), key_of(request)
    async with _archive(request).still:
        body = await forking.fork(operations, mission, asked, key)
    return answer(body | await operations.results(body["missionId"], wait))


@router.get("/api/mission/{mission}/diff/{other}", response_model=Json)
async def diff(request: Request, mission: str, other: str) -> Response:
    operations = operations_of(request)
    sides = [
        comparing.Side(operations.writer(one), await operations.history_of(one))
        for one in (mission, other)
    ]
    return answer(await comparing.compare(*sides))


@router.get("/api/mission/{mission}/state", response_model=Json)
async def state(
    request: Request, mission: str, at: Annotated[int | None, Query(ge=1)] = None
) -> Response:
    """The mission as it stood after the event with this seq."""
    return answer(await _archive(request).state(mission, at))


@router.get("/api/mission/{mission}/export", response_class=Response)
async def export(request: Request, mission: str) -> Response:
    """The mission as a bundle."""
    return Response(await _archive(request).export(mission), media_type="application/zip")


@router.get("/api/mission/{mission}/trace", response_class=Response)
async def trace(request: Request, mission: str, content: bool = False) -> Response:
    """The spans that have ended, as the body of an OTLP request."""
    from .tracing.spans import Spans

    operations = operations_of(request)
    rows = await operations.writer(mission).rows()
    spans = await Spans(operations.submit, content).of_mission(rows)
    return Response(spans.SerializeToString(), media_type="application/x-protobuf")


@router.post("/api/bundle/import", response_model=Json, openapi_extra=_ZIP)
async def adopt(request: Request) -> Response:
    return answer(await _archive(request).adopt(await body_of(request, bundles.LIMIT)))


@router.post("/api/bundle/replay", response_model=Json, openapi_extra=_ZIP)
async def replay_bundle(request: Request) -> Response:
    return answer(await _archive(request).replay_bundle(await body_of(request, bundles.LIMIT)))


@router.post("/api/bundle/verify", response_model=Json, openapi_extra=_ZIP)
async def verify_bundle(request: Request, key: PublicKey | None = None) -> Response:
    data = await body_of(request, bundles.LIMIT)
    return answer(await asyncio.to_thread(bundles.verify, data, key))


@router.post("/api/verify", response_model=Json, openapi_extra=takes(Check))
async def verify(request: Request) -> Response:
    """Check one mission or all, and if one is given, against a seal that was kept elsewhere."""
    asked = Check.check(parsed(request, await body_of(request) or b"{}"), "The request")
    return answer(await _archive(request).verify(asked.mission, asked.seal, asked.key))


@router.post("/api/seal", response_model=Json)
async def seal(request: Request) -> Response:
    """Check the log, and if it is intact, sign the head of every mission."""
    return answer(await _archive(request).verify(None, None, None, sealing=True))


@router.post("/api/sql", response_class=Response, openapi_extra=takes(Sql))
async def sql(request: Request) -> Response:
    asked = await document_of(request, Sql)
    chunks = await _archive(request).query(asked.query, asked.format, asked.timeout, asked.limit)
    return StreamingResponse(chunks, media_type=_FORMS[asked.format])


@router.post("/api/mission/{mission}/erase", response_model=Json)
async def erase(request: Request, mission: str) -> Response:
    """Remove an ended mission's content from the disk. Its envelopes stay."""
    return answer(await _archive(request).erase([mission]))


@router.post("/api/erase", response_model=Json, openapi_extra=takes(Retention))
async def erase_before(request: Request) -> Response:
    """Erase every mission that ended before a time."""
    return answer(await _archive(request).erase([], (await document_of(request, Retention)).before))


@router.get("/api/backup", response_class=Response)
async def backup(request: Request) -> Response:
    """The log, with its secrets and keys."""
    return StreamingResponse(await _archive(request).backup(), media_type="application/gzip")
