"""What other parties do at the gateway: the relay, callbacks, commands and recordings."""

import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from ..actors import callbacks
from ..actors.kinds import CliSettings
from ..actors.mission import MissionSpec, for_one
from ..actors.settings import COMMANDED, RECORDING, Settings
from ..actors.web.environment import variables
from ..actors.web.tickets import Ticket
from ..events import Json
from ..events.errors import ConflictError, InputError, NotFoundError
from ..events.folds import Step, StepOutcome
from ..events.model import STEP_OUTCOMES, CallbackReceived, StepCompleted
from ..events.rows import decode
from ..events.values import Failure
from ..events.writer import Writer
from . import bodies
from .operations import Operations

MAX_FILE = 10 << 20
_SAMPLES = Path(__file__).with_name("samples")


class Callback(BaseModel):
    missionId: str | None = None
    agent: str | None = None
    status: str = Field(max_length=100)
    message: str | None = Field(default=None, max_length=1 << 20)
    result_path: str | None = Field(default=None, max_length=4_096)
    content: Any = None


class Command(BaseModel):
    mission: str
    missionId: str = Field(default="", max_length=1_000)
    agent: str
    instructions: str = ""
    inputs: dict[str, Any] = {}
    files: list[Json] = []
    callbackUrl: str | None = Field(default=None, pattern=r"^https?://\S+$")


def read_within(folder: Path, name: str) -> str:
    """The text of a file that lies in the folder, links followed."""
    try:
        path = (folder / name).resolve()
        if not path.is_relative_to(folder.resolve()) or not path.is_file():
            raise NotFoundError(f"File not found: {name}")
        if path.stat().st_size > MAX_FILE:
            raise InputError(f"{name} is over the limit of 10 MiB.")
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text.") from None
    except OSError, ValueError, RuntimeError:
        raise NotFoundError(f"File not found: {name}") from None


def tool(settings: Settings, name: str, parameters: Json) -> Json:
    if name == "echo":
        message = str(parameters.get("message", ""))
        result = {"echoed_message": message, "message_length": len(message)}
    else:
        filename = str(parameters.get("filename", "hello.txt"))
        try:
            content = read_within(settings.relay_folder or _SAMPLES, filename)
        except InputError as error:
            return {"status": "error", "tool_name": name, "result": {"error": str(error)}}
        result = {"filename": filename, "content": content, "size": len(content)}
    return {"status": "success", "tool_name": name, "result": result}


def one_step(step: str, agent: str, text: str, **more: Any) -> MissionSpec:
    return MissionSpec.check(for_one(agent, text, step) | more, "The request")


class Outsiders:
    def __init__(self, operations: Operations) -> None:
        self._operations, self._settings = operations, operations.settings

    async def _next(self, mission: str, path: str, after: int, kinds: frozenset[str]) -> Any:
        """Waits for the step's first event of these kinds. None if the mission is over first."""
        async for rows in self._operations.watch(mission, after, idle=3_600):
            for row in rows:
                if row.path == path and row.type in kinds:
                    return decode(row)

    async def answer(self, writer: Writer, path: str, after: int = 0) -> tuple[str | None, str]:
        """The output of a step; or None, and why there is none."""
        outcome: StepOutcome | None = await self._next(writer.mission, path, after, STEP_OUTCOMES)
        if isinstance(outcome, StepCompleted):
            return (await writer.read_for_caller([outcome.output]))[0], ""
        return None, bodies.outcome(outcome)["message"] if outcome else "The mission has ended."

    async def relay(self, ticket: Ticket, prompt: str) -> tuple[str | None, str]:
        """Has agent_b answer within the mission of the step that holds the ticket."""
        writer, path = self._operations.writer(ticket.mission), f"{ticket.path}/relay"
        text = writer.pack(prompt)
        with suppress(ConflictError):  # it was sent before
            await writer.append(
                self._settings.assign(writer, "agent_b", path=path, cause=ticket.cause, text=text)
            )
        return await self.answer(writer, path, ticket.cause)

    def commanded(self, command: Command) -> MissionSpec:
        self._settings.agent(command.agent)
        hub = os.environ.get("HUB_URL")
        brief = command.model_dump(exclude={"files"})
        brief["callbackUrl"] = command.callbackUrl or (
            hub and f"{hub.rstrip('/')}/api/agent/result"
        )
        text = json.dumps(brief, ensure_ascii=False)
        return one_step(command.agent, COMMANDED, text, files=command.files)

    async def addressee(self, callback: Callback) -> Ticket:
        """The step that a callback with no credential is for, by its mission and agent."""

        def named(step: Step) -> bool:
            agent = self._settings.agents.get(step.assigned.agent)
            names = (step.assigned.agent, getattr(agent, "remote_agent", None) or "")
            return agent is not None and agent.kind == "http" and callback.agent in names

        mission = await self._operations.fold(callback.missionId or "")
        steps = [step for step in mission.steps.values() if named(step) and step.calls]
        if not steps:
            raise NotFoundError("That agent has no command in this mission.")
        [step, *others] = [step for step in steps if not step.outcome] or steps[-1:]
        if others:
            raise ConflictError(
                "Several steps wait for this agent. Post to the command's callbackUrl."
            )
        given = step.assigned
        return Ticket(given.agent, mission.id, given.path, round=len(step.calls))

    def _output(self, agent: str, callback: Callback) -> Any:
        if callback.status.lower() not in ("success", "completed"):
            raise InputError(callback.message or f"The agent reported '{callback.status}'.")
        if callback.content is not None:
            return callback.content
        # A CLI's result is what it leaves in its workspace when it exits.
        if not callback.result_path or isinstance(self._settings.agents.get(agent), CliSettings):
            return callback.message or ""
        folder: Path | None = getattr(self._settings.agents.get(agent), "results", None)
        try:
            if folder is None:
                raise NotFoundError("no folder is set")
            return read_within(self._settings.folder / folder, callback.result_path)
        except NotFoundError:
            raise InputError(
                f"The result_path {callback.result_path} is not in the agent's `results` folder."
                " Set that folder, or have the agent send `content`."
            ) from None

    async def receive(self, writer: Writer, ticket: Ticket, callback: Callback) -> None:
        about: Json = {"path": ticket.path, "agent": ticket.agent, "ordinal": ticket.round}
        try:
            about["output"] = writer.pack(
                await asyncio.to_thread(self._output, ticket.agent, callback)
            )
        except InputError as error:
            about["failure"] = Failure(
                kind="error", message=writer.masker.mask_text(str(error))[:2000]
            )
        with suppress(ConflictError):  # the first report stands
            await writer.append(CallbackReceived(**about))

    async def record(self, command: str, secrets: list[str], replay: str) -> Json:
        """Begin a mission that holds a program's traffic until its callback comes."""
        if replay and (await self._operations.fold(replay)).erased:
            raise InputError(f"Mission {replay} is erased.")
        spec = one_step("program", RECORDING, command)
        writer, registered = self._operations.prepare(spec, known=map(os.fsencode, secrets))
        await self._operations.launch(writer, registered, 0)
        given = await self._next(writer.mission, "program#1", 0, frozenset({"StepAssigned"}))
        ticket = Ticket(
            "program", writer.mission, given.path, given.seq, secrets=1, round=1, replay=replay
        )._replace(keeps_encoded=True)
        return {
            "missionId": writer.mission,
            "environment": variables(self._settings, writer.masker, ticket),
            "token": ticket.signed(writer.masker, callbacks.PURPOSE),
        }
