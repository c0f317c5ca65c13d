"""The routes that agents call. What outside parties send is logged as an exchange here."""

import asyncio
import json
import secrets
from collections.abc import Coroutine
from typing import Any, Literal

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, Field

from ..actors import callbacks, documents, parsing
from ..actors.builtin_agents import RELAY
from ..actors.web.capture import Capture
from ..actors.web.tickets import Ticket, verified
from ..events import Json
from ..events.errors import ConflictError, InputError, MalformedError, NotFoundError
from ..events.writer import Writer, note
from . import outsiders
from .guard import SIGNED_IN
from .outsiders import Callback, Command, Outsiders
from .traffic.evidence import Evidence
from .wire import answer, body_of, operations_of, refuse, takes

router = APIRouter()


class Prompt(BaseModel):
    prompt: str = ""
    sender: str = Field(default="user", alias="from", max_length=100)


class RelayCall(BaseModel):
    parameters: Json = {}


class Recording(BaseModel):
    command: str
    replay: str = ""
    secrets: list[str] = Field(default=[], max_length=1_000)


BODIES = (Prompt, RelayCall, Callback, Command, Recording)


def _ticket(request: Request, purpose: str) -> Ticket | None:
    """None for a caller who has signed in as a user would. The guard leaves these routes open."""
    given = request.query_params.get("token") or request.headers.get("authorization", "")
    ticket = verified(given.removeprefix("Bearer "), operations_of(request).masker, purpose)
    if ticket is None and ("token" in request.query_params or not request.scope[SIGNED_IN]):
        raise HTTPException(401, "Send the token, or use the URL that came with the command.")
    return ticket


def _parsed[Model: BaseModel](body: bytes, model: type[Model]) -> Model:
    return documents.check(model, parsing.parse(body, "The request", False), "The request")


async def _read[Model: BaseModel](request: Request, model: type[Model]) -> tuple[Model, bytes]:
    return _parsed(body := await body_of(request), model), body


async def _logged(
    request: Request,
    body: bytes,
    writer: Writer,
    ticket: Ticket,
    respond: Coroutine[Any, Any, Response],
    sender: str = "",
) -> Response:
    evidence, version = Evidence(writer, ticket), f"HTTP/{request.scope['http_version']}"
    fields, capture = request.headers.raw, Capture.of(body)
    # The log keeps the order of appends, so the request is on it before what it brings about.
    started = evidence.start(request.method, str(request.url), version, fields, capture, sender)
    response, _ = await asyncio.gather(respond, started)
    response.headers["Missionlog-Mission"] = writer.mission
    await evidence.end(
        response.status_code, response.raw_headers, "", Capture.of(bytes(response.body))
    )
    return response


async def _relayed(outcome: Coroutine[Any, Any, tuple[str | None, str]]) -> Response:
    output, why = await outcome
    if output is None:
        return answer({"status": "error", "message": why}, 500)
    return Response(output, media_type="application/json")


@router.post("/process", response_model=Json, openapi_extra=takes(Prompt))
async def process(request: Request) -> Response:
    """Give agent_b a prompt. The header `Missionlog-Mission` names the mission that records it."""
    operations, ticket = operations_of(request), _ticket(request, RELAY)
    try:
        given, body = await _read(request, Prompt)
    except MalformedError as error:
        return answer({"status": "error", "message": str(error)}, 500)
    if ticket:
        return await _relayed(Outsiders(operations).relay(ticket, given.prompt))
    writer, registered = operations.prepare(outsiders.one_step("agent_b", "agent_b", given.prompt))
    await operations.register(writer, registered)

    async def run() -> tuple[str | None, str]:
        await operations.run(writer.mission)
        return await Outsiders(operations).answer(writer, "agent_b#1")

    sender = writer.masker.mask_text(given.sender)
    return await _logged(request, body, writer, Ticket("", to="agent_b"), _relayed(run()), sender)


@router.post("/tool/{name}", response_model=Json, openapi_extra=takes(RelayCall))
async def tool(request: Request, name: str) -> Response:
    """`read_file` takes a `filename`, and `echo` a `message`."""
    operations, ticket = operations_of(request), _ticket(request, RELAY)
    if name not in ("read_file", "echo"):
        raise NotFoundError("The tools are read_file and echo.")
    given, body = await _read(request, RelayCall)

    async def respond() -> Response:
        return answer(
            await asyncio.to_thread(outsiders.tool, operations.settings, name, given.parameters)
        )

    if ticket:
        return await respond()
    await note(writer := operations.writer(secrets.token_hex(12)), f"A call to the tool {name}")
    return await _logged(request, body, writer, Ticket("", to="tool_server"), respond(), "user")


@router.post(
    "/api/agent/result", response_model=dict[Literal["status"], str], openapi_extra=takes(Callback)
)
async def result(request: Request) -> Response:
    """An outside agent's report. The first for a command stands."""
    operations, ticket = operations_of(request), _ticket(request, callbacks.PURPOSE)
    body = await body_of(request)
    ticket = ticket or await Outsiders(operations).addressee(_parsed(body, Callback))
    writer = operations.writer(ticket.mission)

    async def respond() -> Response:
        try:
            given = _parsed(body, Callback)
            if given.missionId and given.missionId != ticket.mission:
                raise InputError("This callback URL is for another mission.")
        except InputError as error:  # it is logged too, or the step's timeout would be a riddle
            return await refuse(request, error)
        await Outsiders(operations).receive(writer, ticket, given)
        return answer({"status": "received"})

    if ticket.cause:  # the end of a recording is no message between agents
        return await respond()
    return await _logged(request, body, writer, ticket._replace(to="gateway"), respond())


@router.post("/api/agent/command", response_model=Json, openapi_extra=takes(Command))
async def command(request: Request) -> Response:
    """Have one of this server's agents work for another hub. It answers when the work has ended."""
    operations = operations_of(request)
    given, body = await _read(request, Command)
    key = request.headers.get("idempotency-key") or (
        given.callbackUrl and json.dumps(given.model_dump())
    )
    writer, registered = operations.prepare(Outsiders(operations).commanded(given), key)
    try:
        await operations.register(writer, registered)
    except ConflictError:  # a repeat, unless the key was used with another body
        await operations.launch(writer, registered, 0)

    async def respond() -> Response:
        await operations.start(writer.mission)
        output, why = await Outsiders(operations).answer(writer, f"{given.agent}#1")
        done = {"status": "success", "message": "Command executed", "content": output}
        told = done if output is not None else {"status": "error", "message": why}
        return answer({**told, "missionId": writer.mission})

    return await _logged(request, body, writer, Ticket("", to=given.agent), respond(), "hub")


@router.post("/api/recordings", response_model=Json, openapi_extra=takes(Recording))
async def record(request: Request) -> Response:
    """Begin a mission for a program's traffic. A callback with the answer's `token` ends it."""
    given, _ = await _read(request, Recording)
    return answer(
        await Outsiders(operations_of(request)).record(given.command, given.secrets, given.replay)
    )
