"""`kind: a2a`: another system's agent, which takes a message and works on it as a task."""

import asyncio
from contextlib import suppress
from typing import Any, cast

from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import ParseDict, ParseError

from ..events.errors import CallError, FatalError
from ..events.folds import Call, Step
from .a2a_parts import attachments_of, is_file, output_of, prompt_of, text_of
from .a2a_peer import FAREWELL, UNDER_WAY, Endpoint, Peer
from .context import Context
from .kinds import A2aSettings

_SEND = "a2a.send"
_FRUITLESS = a2a.TASK_STATE_FAILED, a2a.TASK_STATE_CANCELED
_ERRORS: dict[int, tuple[type[CallError], str]] = {
    a2a.TASK_STATE_FAILED: (CallError, "failed"),
    a2a.TASK_STATE_CANCELED: (FatalError, "was cancelled there"),
    a2a.TASK_STATE_REJECTED: (FatalError, "was rejected"),
    a2a.TASK_STATE_INPUT_REQUIRED: (FatalError, "asks for more input, which a step cannot give"),
}


def _sent_before(step: Step) -> int:
    """How many messages of earlier attempts the peer has accepted."""
    ends = (call.outcome for call in step.calls.values() if call.started.name == _SEND)
    return sum(end.seq < step.attempt for end in ends if end and getattr(end, "result", None))


def _task_of(reply: Any) -> a2a.Task:
    """A plain message is a task that is done. So is an output that a person gave in its place."""
    done = a2a.Task(status=a2a.TaskStatus(state=a2a.TASK_STATE_COMPLETED))
    with suppress(ParseError, TypeError):
        answer = ParseDict(reply, a2a.SendMessageResponse())
        if answer.task.id:
            return answer.task
        if answer.HasField("message"):
            done.status.message.CopyFrom(answer.message)
            return done
    ParseDict(reply, done.artifacts.add().parts.add().data)
    return done


class _Errand:
    def __init__(self, ctx: Context, own: A2aSettings, peer: Peer) -> None:
        self._ctx, self._own, self._peer = ctx, own, peer
        step = ctx.work.step
        # Each attempt looks at the task anew: the one before may have tried to cancel it.
        self._attempt = f"{step.assigned.ordinal}.{len(step.attempts) + 1}"

    async def _send(self, number: int) -> a2a.Task:
        ctx, remote = self._ctx, self._own.remote_agent
        text, key = prompt_of(ctx), f"message {number}"
        files = attachments_of(ctx)  # before the intent, whose commit stores their secrets

        async def send(_: Call | None) -> Any:
            place = f"{ctx.mission_id}\n{ctx.work.path}\n{key}".encode()
            message = a2a.Message(
                # The same if a person has it sent again, so that the peer can tell a repeat.
                message_id=ctx.work.writer.masker.digest(place, 16),
                role=a2a.ROLE_USER,
                parts=[a2a.Part(text=text), *files],
                metadata={"agent": remote} if remote else None,
            )
            return await self._peer.send(message)

        request = {"url": self._own.url, "agent": remote, "text": text, "files": list(ctx.files)}
        reply = await ctx.journal.call(_SEND, request, "write", send, key, wait_for_settlement=True)
        return _task_of(reply)

    async def _cancel(self, number: int, task: str) -> None:
        key = f"cancel {number} in {self._attempt}"
        with suppress(CallError):  # the log has the failure, and the step's own reason matters more
            await self._ctx.call(
                "a2a.cancel", self._peer.cancel, task, effect="idempotent", key=key
            )

    async def result(self, number: int) -> a2a.Task:
        """Sends this message unless it was accepted before, and gives its task as it ends."""
        sending = asyncio.create_task(self._send(number))
        try:
            task = await asyncio.shield(sending)
            if task.status.state in UNDER_WAY:
                key = f"wait {number} in {self._attempt}"
                ended = await self._ctx.call(
                    "a2a.wait", self._peer.outcome, task.id, effect="read", key=key
                )
                task = ParseDict(ended, a2a.Task())
        except asyncio.CancelledError:
            # A message on its way gets a moment to be answered, so that its task can be cancelled.
            with suppress(TimeoutError, CallError):
                if (task := await asyncio.wait_for(sending, FAREWELL)).status.state in UNDER_WAY:
                    await self._cancel(number, task.id)
            raise
        if task.status.state == a2a.TASK_STATE_INPUT_REQUIRED:
            await self._cancel(number, task.id)
        return task


async def run(ctx: Context) -> Any:
    name = ctx.work.step.assigned.agent
    own = cast(A2aSettings, ctx.work.settings.agent(name))
    peer = Peer(ctx, name, own)
    peer.endpoint = Endpoint(*await ctx.call("a2a.card", peer.find, effect="read", key="card"))
    errand, sent = _Errand(ctx, own, peer), _sent_before(ctx.work.step)
    # A retry sends a new message only once the task of the last one has come to nothing.
    task = await errand.result(sent) if sent else None
    if task is None or task.status.state in _FRUITLESS:
        task = await errand.result(sent + 1)
    said = task.status.message.parts
    if task.status.state != a2a.TASK_STATE_COMPLETED:
        kind, what = _ERRORS.get(task.status.state, (FatalError, "is in an unknown state"))
        reason = text_of(said).strip()[:1_000] or "it gave no reason."
        raise kind(f"Task {task.id} of {own.url} {what}: {reason}")
    artifacts = list(task.artifacts)
    if all(is_file(part) for artifact in artifacts for part in artifact.parts):
        artifacts.append(a2a.Artifact(parts=said))
    return await output_of(ctx, artifacts)
