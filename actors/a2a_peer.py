"""Speaks to another system's agent with the SDK's client. Each method is one call's work."""

import asyncio
import os
import time
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

import httpx
from a2a.client import A2ACardResolver, A2AClientError
from a2a.client.transports.jsonrpc import JsonRpcTransport
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import A2AError, InternalError, InvalidAgentResponseError, TaskNotFoundError
from google.protobuf.json_format import Error as ProtobufError
from google.protobuf.json_format import MessageToDict

from ..events.errors import CallError, FatalError, UnansweredError
from .context import Context
from .kinds import A2aSettings
from .web.delivery import RETRYABLE_REJECTIONS, attach_evidence, is_rejection
from .web.transport import UNREADABLE

# A task that needs authorization gets it by another way, and then goes on.
UNDER_WAY = (
    a2a.TASK_STATE_UNSPECIFIED,
    a2a.TASK_STATE_SUBMITTED,
    a2a.TASK_STATE_WORKING,
    a2a.TASK_STATE_AUTH_REQUIRED,
)
PATIENCE = 30  # seconds that a question about a task may take at first
FAREWELL = 5  # seconds that a step which is being stopped gives the peer to answer
_LONGEST_PAUSE = 300
_ADVICE: dict[int | None, str] = {
    **dict.fromkeys((401, 403), " Check token_env."),
    404: " Check url, which does not include /.well-known/agent-card.json.",
}
_TROUBLES = A2AError, ProtobufError, ValueError, TimeoutError
# These may follow the peer's work. The SDK raises the first for an unknown JSON-RPC code too.
_INCONCLUSIVE = A2AClientError, InternalError, InvalidAgentResponseError


class Endpoint(NamedTuple):
    """What matters of a card. It has no host: only the configured one is contacted."""

    path: str
    tenant: str
    streams: bool


def _status_of(error: Exception) -> int | None:
    cause = error.__cause__
    return cause.response.status_code if isinstance(cause, httpx.HTTPStatusError) else None


def _recorded(task: a2a.Task) -> dict[str, Any]:
    task.ClearField("history")  # it repeats what was sent
    return MessageToDict(task)


class Peer:
    def __init__(self, ctx: Context, name: str, own: A2aSettings) -> None:
        self._own, self._name, self._http = own, name, ctx.http
        self._timeout = ctx.work.step.assigned.timeout
        self._http.event_hooks["request"].append(self._sign)
        self.endpoint = Endpoint("/", "", False)

    async def _sign(self, request: httpx.Request) -> None:
        request.extensions["to"] = self._name
        request.headers["A2A-Version"] = "1.0"
        if variable := self._own.token_env:
            if not (token := os.environ.get(variable)):
                reason = f"Agent '{self._name}' needs a token in {variable}, which is not set."
                raise attach_evidence(FatalError(reason), "not_applied")
            request.headers["Authorization"] = f"Bearer {token}"

    @property
    def _client(self) -> JsonRpcTransport:
        url = httpx.URL(self._own.url).copy_with(raw_path=self.endpoint.path.encode())
        return JsonRpcTransport(self._http, a2a.AgentCard(), str(url))

    def _refusal(self, what: str, error: Exception) -> str:
        status = _status_of(error)
        advice = _ADVICE.get(status, "")
        reason = f"HTTP {status}" if status else str(error)[:500].rstrip(".")
        return f"{self._own.url} {what}: {reason}.{advice}"

    async def find(self) -> Endpoint:
        try:
            card = await A2ACardResolver(self._http, self._own.url).get_agent_card()
            for way in card.supported_interfaces:
                if way.protocol_binding == "JSONRPC" and way.protocol_version.startswith("1."):
                    path = httpx.URL(way.url).raw_path.decode().lstrip("/")
                    return Endpoint(f"/{path}", way.tenant, card.capabilities.streaming)
        except (*_TROUBLES, httpx.InvalidURL) as error:
            raise CallError(self._refusal("gave no agent card", error)) from None
        raise FatalError(f"The agent card of {self._own.url} offers no A2A 1.0 over JSON-RPC.")

    async def send(self, message: a2a.Message) -> dict[str, Any]:
        """Raise a `CallError` whose `write_evidence` says whether the peer may have acted."""
        request = a2a.SendMessageRequest(
            tenant=self.endpoint.tenant,
            message=message,
            configuration=a2a.SendMessageConfiguration(return_immediately=True, history_length=0),
        )
        try:
            reply = await self._client.send_message(request)
        except _TROUBLES as error:
            trouble = error
        else:
            if reply.HasField("message"):
                return MessageToDict(reply)
            if reply.task.id:
                return {"task": _recorded(reply.task)}
            trouble = ValueError("its answer holds neither a task nor a message")
        raise self._classify_send_failure(trouble)

    def _classify_send_failure(self, error: Exception) -> CallError:
        status = _status_of(error)
        if status in RETRYABLE_REJECTIONS or isinstance(error.__cause__, httpx.ConnectError):
            retryable = CallError(self._refusal("did not take the message", error))
            return attach_evidence(retryable, "not_applied")
        is_protocol_rejection = isinstance(error, A2AError) and not isinstance(error, _INCONCLUSIVE)
        if is_rejection(status) if status else is_protocol_rejection:
            rejected = FatalError(self._refusal("refused the message", error))
            return attach_evidence(rejected, "not_applied")
        unanswered = UnansweredError(self._refusal("may have taken the message", error))
        return attach_evidence(unanswered, "unanswered")

    async def _look(self, task: str) -> a2a.Task:
        request = a2a.GetTaskRequest(tenant=self.endpoint.tenant, id=task, history_length=0)
        try:
            return await self._client.get_task(request)
        except TaskNotFoundError:
            raise FatalError(
                f"{self._own.url} no longer knows task {task}. It may have acted on the message,"
                " so that is not sent again."
            ) from None
        except A2AError as error:
            passing = isinstance(error, A2AClientError | InternalError)
            if str(error.__cause__) == UNREADABLE:  # asking again would only fill the log
                raise FatalError(self._refusal(f"does not show task {task}", error)) from None
            if passing and _status_of(error) not in (401, 403):
                raise
            raise CallError(self._refusal(f"does not show task {task}", error)) from None

    async def _listen(self, task: str) -> bool:
        """Whether the task's stream told of its end."""
        request = a2a.SubscribeToTaskRequest(tenant=self.endpoint.tenant, id=task)
        async with aclosing(self._client.subscribe(request)) as updates:
            async for update in updates:
                status = (update.task if update.HasField("task") else update.status_update).status
                if status.state not in UNDER_WAY:
                    return True
        return False

    async def outcome(self, task: str) -> dict[str, Any]:
        """Waits through any outage. Pauses grow with the time waited, so the log stays small."""
        began, told = time.monotonic(), False
        while True:
            waited = time.monotonic() - began
            pause = min(0.1 + waited / 4, self._timeout / 20, _LONGEST_PAUSE)
            with suppress(*_TROUBLES):
                async with asyncio.timeout(PATIENCE + 4 * pause):
                    if (found := await self._look(task)).status.state not in UNDER_WAY:
                        return _recorded(found)
                    if self.endpoint.streams and not told and (told := await self._listen(task)):
                        continue
            await asyncio.sleep(pause)

    async def cancel(self, task: str) -> dict[str, Any]:
        request = a2a.CancelTaskRequest(tenant=self.endpoint.tenant, id=task)
        try:
            async with asyncio.timeout(FAREWELL):
                return MessageToDict((await self._client.cancel_task(request)).status)
        except _TROUBLES as error:
            reason = ValueError("no answer came") if isinstance(error, TimeoutError) else error
            raise CallError(self._refusal(f"did not cancel task {task}", reason)) from None
