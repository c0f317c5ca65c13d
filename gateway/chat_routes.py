"""The routes for chat and for streamed reasoning."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from pydantic import Field, RootModel

from ..actors.documents import Document, Name
from ..actors.mission import Budget, MissionSpec, for_one
from ..events import Json
from .chat import Chats, Preferences, Turn
from .operations import Extras
from .progress import Progress
from .tool_routes import Servers
from .tools import Tools
from .wire import (
    Limit,
    Offset,
    Wait,
    answer,
    document_of,
    encode,
    event_stream,
    key_of,
    operations_of,
    takes,
    wants_stream,
)

router = APIRouter()


class Task(Servers):
    message: str = Field(min_length=1)
    agent: Name = "code"
    budget: Budget | None = None


class SessionId(Document):
    session_id: str = Field(max_length=100)


class PreferenceChanges(RootModel[Preferences]):
    pass


BODIES = (Task, SessionId, Turn, PreferenceChanges)


def _chats(request: Request) -> Chats:
    return request.app.state.chats


def _streamed(request: Request, mission: str, after: int = 0, **about: str) -> Response:
    async def pages() -> AsyncIterator[bytes]:
        yield _sse({"type": "start", "missionId": mission, **about})
        async for page in Progress(operations_of(request), mission).follow(after, idle=15):
            yield b"".join(map(_sse, page))

    return event_stream(pages())


def _sse(message: Json) -> bytes:
    place = b"id: %d\n" % message["seq"] if "seq" in message else b""
    return b"%sdata: %s\n\n" % (place, encode(message))


@router.post("/api/chat", response_model=Json, openapi_extra=takes(Turn))
async def chat(request: Request, wait: Wait = 3_600) -> Response:
    """Take a turn in a session, or begin one. With `Accept: text/event-stream` it streams."""
    session, mission = await _chats(request).begin(
        await document_of(request, Turn), key_of(request)
    )
    if wants_stream(request):
        return _streamed(request, mission, session_id=session)
    body = await Progress(operations_of(request), mission).outcome(wait)
    return answer({"session_id": session, **body})


@router.post("/api/react/stream", response_model=Json, openapi_extra=takes(Task))
async def react_stream(request: Request) -> Response:
    """Give an agent a task, with these MCP servers, and stream what it does."""
    task, operations = await document_of(request, Task), operations_of(request)
    mission = for_one(task.agent, task.message, "answer") | {"budget": task.budget}
    urls = task.mcp_urls
    chat = {"servers": Tools(operations).granted(task.agent, urls)} if urls else None
    spec = MissionSpec.check(mission, "The request")
    prepared = operations.prepare(spec, key_of(request), extras=Extras(chat))
    return _streamed(request, (await operations.launch(*prepared, 0))["missionId"])


@router.get("/api/mission/{mission}/progress", response_model=Json)
async def progress(
    request: Request,
    mission: str,
    after: Offset = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=2**30)] = None,
) -> Response:
    """The stream of tokens, thoughts, actions and observations of any mission."""
    await operations_of(request).outline(mission)  # an unknown mission is a 404
    return _streamed(request, mission, last_event_id or after)


@router.get("/api/sessions", response_model=Json)
async def sessions(request: Request, limit: Limit = 100, offset: Offset = 0) -> Response:
    """Sessions, the one used last first."""
    return answer(await _chats(request).sessions(limit, offset))


@router.get("/api/sessions/{session}", response_model=Json)
async def session(request: Request, session: str) -> Response:
    """All messages of a session."""
    return answer(await _chats(request).session(session))


@router.post("/api/sessions/delete", response_model=Json, openapi_extra=takes(SessionId))
async def delete(request: Request) -> Response:
    """End a session, and erase its missions."""
    return answer(await _chats(request).delete((await document_of(request, SessionId)).session_id))


@router.get("/api/preferences", response_model=dict[str, str])
async def preferences(request: Request) -> Response:
    return answer(await _chats(request).preferences())


@router.post(
    "/api/preferences", response_model=dict[str, str], openapi_extra=takes(PreferenceChanges)
)
async def prefer(request: Request) -> Response:
    """Set what every turn is told of the user. `null` removes a name."""
    return answer(
        await _chats(request).prefer((await document_of(request, PreferenceChanges)).root)
    )


@router.get("/api/memory/stats", response_model=dict[str, int])
async def memory(request: Request) -> Response:
    return answer(await _chats(request).memory())
