"""The protocol's methods, as operations on missions."""

import json
from collections.abc import AsyncGenerator, Generator
from contextlib import contextmanager, suppress
from typing import NoReturn, cast

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors as refusals
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import validate_history_length, validate_page_size
from google.protobuf.message import Message
from starlette.exceptions import HTTPException
from starlette.requests import Request

from ...actors.mission import for_one
from ...events import errors
from ...events.model import MissionRegistered, Status
from ...events.requests import Find, Outline
from ...events.rows import decode
from ..chat import Chats
from ..secret_access import may_read_secrets
from ..wire import operations_of
from .card import origin_of
from .messages import Order, default_agent, order_of
from .tasks import STATES, Tasks, Update, context_of

_GLANCE = 5  # seconds between looks at whether a caller still waits
_STATUSES: dict[int, Status] = {state: status for status, state in STATES.items()}
_REFUSALS: dict[type[Exception], type[refusals.A2AError]] = {
    errors.NotFoundError: refusals.TaskNotFoundError,
    errors.InputError: refusals.InvalidParamsError,
    errors.ConflictError: refusals.UnsupportedOperationError,
    errors.MissionlogError: refusals.InternalError,
}


class Handler(RequestHandler):
    """Serves one request."""

    def __init__(self, request: Request) -> None:
        self._request, self._operations = request, operations_of(request)
        self._tasks = Tasks(self._operations, origin_of(request), may_read_secrets(request))

    @contextmanager
    def _serving(self, params: Message) -> Generator[None]:
        """Checks the request, and turns errors into the protocol's."""
        validate_proto_required_fields(params)
        try:
            yield
        except errors.OverloadedError as error:  # A2A has no error that says "try again"
            raise HTTPException(429, str(error), {"Retry-After": "5"}) from None
        except errors.MissionlogError as error:
            refusal = next(own for kind, own in _REFUSALS.items() if isinstance(error, kind))
            raise refusal(self._operations.masker.fresh().mask_text(str(error))) from None

    async def _begin(self, params: a2a.SendMessageRequest) -> Outline:
        operations, message = self._operations, params.message
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise refusals.PushNotificationNotSupportedError
        if message.task_id:
            await operations.outline(message.task_id)
            raise refusals.UnsupportedOperationError(
                "A task takes no second message, and A2A cannot approve or settle anything."
                " To go on with a conversation, send its contextId and no taskId."
            )
        turn, fields = order = order_of(params, operations.settings)
        key = f"a2a\n{message.message_id}"  # no Idempotency-Key can hold the line break
        mission = operations.mission_id(key)
        with suppress(errors.NotFoundError):
            known = await operations.outline(mission)
            if not await self._repeats(known, order):
                raise refusals.InvalidParamsError("This messageId was used for another message.")
            return known
        if turn.agent or "workflow" in fields:
            operations.from_outside(for_one(turn.agent or "", turn.message, "answer") | fields)
        chats: Chats = self._request.app.state.chats
        await chats.begin(turn, key, default_agent(operations.settings), fields)
        return await operations.outline(mission)

    async def _repeats(self, known: Outline, order: Order) -> bool:
        operations, (turn, fields) = self._operations, order
        first = cast(MissionRegistered, decode(known.registered))
        [workflow] = await operations.writer(first.mission).shown([first.workflow])
        agent = turn.agent or json.loads(workflow).get("steps", {}).get("answer", {}).get("agent")
        mission = for_one(agent or default_agent(operations.settings), turn.message, "answer")
        _, again = operations.prepare(operations.from_outside(mission | fields))
        given = ("text", "workflow", "files", "budget")
        same = all(getattr(first, name) == getattr(again, name) for name in given)
        return same and turn.session_id in (None, context_of(known))

    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        with self._serving(params):
            outline = await self._begin(params)
            waits = not params.configuration.return_immediately
            while waits and outline.status == "running":
                outline = await self._operations.outline(outline.registered.mission, _GLANCE)
                waits = not await self._request.is_disconnected()
            return await self._tasks.task(outline)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        with self._serving(params):
            async for update in self._tasks.follow(await self._begin(params)):
                yield update

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        with self._serving(params):
            if (outline := await self._operations.outline(params.id)).ending:
                raise refusals.UnsupportedOperationError("The task has ended. Use GetTask.")
            async for update in self._tasks.follow(outline):
                yield update

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with self._serving(params):
            validate_history_length(params)
            return await self._tasks.task(await self._operations.outline(params.id))

    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        with self._serving(params):
            try:
                await self._operations.cancel(params.id)
            except errors.ConflictError as error:
                raise refusals.TaskNotCancelableError(str(error)) from None
            return await self._tasks.task(await self._operations.outline(params.id))

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        with self._serving(params):
            size, start = params.page_size if params.HasField("page_size") else 50, _start(params)
            validate_page_size(size)
            validate_history_length(params)
            if params.HasField("status_timestamp_after"):
                raise refusals.UnsupportedOperationError("Tasks cannot be filtered by time.")
            status = _STATUSES.get(params.status)
            if params.status and not status:  # no mission is ever in that state
                return a2a.ListTasksResponse(page_size=size)
            query = Find(status, session=params.context_id, limit=size, offset=start)
            total, found = await self._operations.find(query)
            if not total and len(params.context_id) == 24:  # a mission that is its own context
                query = Find(status, params.context_id, limit=size, offset=start)
                total, found = await self._operations.find(query)
            linking = Tasks(
                self._operations,
                origin_of(self._request),
                may_read_secrets(self._request),
                inline=0,
            )
            outlines = [await self._operations.outline(one.id) for one, _ in found]
            return a2a.ListTasksResponse(
                tasks=[await linking.task(one, params.include_artifacts) for one in outlines],
                next_page_token=str(start + size) if start + size < total else "",
                page_size=size,
                total_size=total,
            )

    async def _no_push(self, params: Message, context: ServerCallContext) -> NoReturn:
        raise refusals.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(
        self, params: a2a.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> NoReturn:
        raise refusals.UnsupportedOperationError("There is no extended agent card.")


def _start(params: a2a.ListTasksRequest) -> int:
    token = params.page_token or "0"
    if not (token.isascii() and token.isdigit() and len(token) < 10):
        raise refusals.InvalidParamsError("The pageToken is not one that this server gave.")
    return int(token)
