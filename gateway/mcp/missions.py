"""The tools with which a client starts and reads missions. None of them can approve anything."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from ...actors.documents import Document
from ...actors.mission import for_one
from ...events import Json
from ...events.errors import InputError, NotFoundError
from ...events.model import Status
from ...events.requests import Find
from .. import bodies
from ..bodies import Results
from ..operations import Operations

PATIENCE = 50  # seconds that a call waits at most; most clients give up after 60
_PAGE = 20_000  # characters of an output that one answer holds

type _Wait = Annotated[float, Field(ge=0, le=PATIENCE, description="Seconds to wait for news")]


class Start(Document):
    mission: str = Field(description="The task, as text")
    agent: str | None = Field(default=None, description="Who does it. Give this, or a workflow")
    workflow: list[Json] | None = Field(
        default=None,
        description='Edges from "start" to "end": {"from", "to", "when"?: {"contains": TEXT} or'
        ' "otherwise", "max_visits"?}. A node is an agent\'s name, or a key of steps',
    )
    steps: Json = Field(default={}, description='By name: {"agent", "instructions"?}')
    files: dict[str, str] = Field(default={}, description="Text files to attach, by name")
    budget: Json | None = Field(default=None, description="Any of usd, tokens, calls and seconds")
    key: str | None = Field(default=None, description="A repeat with this key starts nothing new")
    wait: _Wait = 30


class Named(Document):
    mission_id: str


class Look(Named):
    wait: _Wait = 30


class Events(Named):
    after: int = Field(default=0, ge=0, le=2**30, description="The last seq that you have")
    limit: int = Field(default=50, ge=1, le=1_000)
    wait: _Wait = 0


class Output(Named):
    step: str
    file: str | None = Field(default=None, description="A file that the step saved")
    offset: int = Field(default=0, ge=0, description="In characters")


class Search(Document):
    status: Status | None = None
    search: str = Field(default="", max_length=200, description="Words of a title")
    limit: int = Field(default=20, ge=1, le=1_000)


def _page(text: str, offset: int = 0) -> Json:
    more = {"next_offset": offset + _PAGE} if len(text) > offset + _PAGE else {}
    return {"content": text[offset : offset + _PAGE], **more}


async def _brief(operations: Operations, body: Results) -> Json:
    results = {step: {**one, **_page(one["content"])} for step, one in body["results"].items()}
    saved = (await operations.files(body["missionId"]))["files"] if results else ()
    files = [{name: file[name] for name in ("step", "name", "size")} for file in saved[:200]]
    return {**body, "results": results, "files": files}


async def list_agents(operations: Operations, _: Document) -> Json:
    """The agents that can work on a mission."""
    agents = operations.settings.agents.items()
    return {"agents": [{"name": name, "description": own.description} for name, own in agents]}


async def start_mission(operations: Operations, given: Start) -> Json:
    """Start a durable mission, and wait a while for its results. If it is still running then,
    follow it with get_mission. The status `waiting` means that a person must decide something."""
    if (given.agent is None) == (given.workflow is None):
        raise InputError("Give either agent or workflow.")
    if given.steps and given.agent:
        raise InputError("steps goes with a workflow.")
    mission = given.model_dump(include={"mission", "workflow", "steps", "budget"})
    mission |= for_one(given.agent, given.mission) if given.agent is not None else {}
    mission["files"] = [{"name": n, "base64": text.encode()} for n, text in given.files.items()]
    prepared = operations.prepare(operations.from_outside(mission), given.key)
    return await _brief(operations, await operations.launch(*prepared, given.wait))


async def get_mission(operations: Operations, given: Look) -> Json:
    """A mission's status, cost, results and files. It waits for the mission to end."""
    return await _brief(operations, await operations.results(given.mission_id, given.wait))


async def get_events(operations: Operations, given: Events) -> Json:
    """A page of what has happened in a mission. To follow it, pass `after` and `wait`."""
    if not given.wait:
        return {"events": await operations.events(given.mission_id, given.after, given.limit)}
    rows = await anext(operations.watch(given.mission_id, given.after, given.wait), None)
    return {"events": [bodies.event(row) for row in (rows or [])[: given.limit]]}


async def read_output(
    operations: Operations, given: Output, may_read_secrets: bool = False
) -> Json:
    """A step's output, or a text file that it saved, from an offset on."""
    if given.file is None:
        text = (await operations.result(given.mission_id, given.step))["content"]
        return _page(text, given.offset)
    for file in (await operations.files(given.mission_id))["files"]:
        if (file["step"], file["name"]) == (given.step, given.file):
            data = await operations.content(file["blob"], may_read_secrets)
            return _page(data.decode(errors="replace"), given.offset)
    raise NotFoundError("That step saved no such file.")


async def list_missions(operations: Operations, given: Search) -> Json:
    """Missions, newest first."""
    return dict(await operations.missions(Find(**given.model_dump())))


async def cancel_mission(operations: Operations, given: Named) -> Json:
    """End a mission and its running steps."""
    return dict(await operations.cancel(given.mission_id))


class Own(NamedTuple):
    run: Callable[[Operations, Any], Awaitable[Json]]
    arguments: type[Document]
    reads: bool = True


OWN = {
    own.run.__name__: own
    for own in (
        Own(list_agents, Document),
        Own(start_mission, Start, reads=False),
        Own(get_mission, Look),
        Own(get_events, Events),
        Own(read_output, Output),
        Own(list_missions, Search),
        Own(cancel_mission, Named, reads=False),
    )
}
