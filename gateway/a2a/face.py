"""Serves the agent card, and hands JSON-RPC requests to the SDK."""

import logging
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

import orjson
from a2a.server.jsonrpc_models import JSONParseError
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import jsonrpc_dispatcher
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import InvalidRequestError
from google.protobuf.json_format import MessageToDict
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Scope

from ...events.errors import TooLargeError
from ..wire import answer, body_of, operations_of
from .card import card, origin_of
from .handler import Handler


def _is_our_fault(record: logging.LogRecord) -> bool:
    """The SDK also logs a caller's mistakes, with tracebacks that quote the request unmasked."""
    return str(record.msg).startswith("Unhandled")


async def _card(request: Request) -> Response:
    guarded = request.app.state.keys is not None
    made = card(operations_of(request).settings, origin_of(request), guarded)
    return answer(MessageToDict(made), headers={"Cache-Control": "private, no-cache"})


async def _call(request: Request) -> Response:
    try:  # the SDK would read a body of any size; it finds this one where Starlette keeps it
        request._body = await body_of(request)  # pyright: ignore[reportPrivateUsage]
    except TooLargeError as error:
        return answer(build_error_response(None, InvalidRequestError(str(error))), 413)
    try:  # the SDK's own parser takes NaN and half characters, which it then cannot answer with
        orjson.loads(await request.body())
    except orjson.JSONDecodeError as error:
        return answer(build_error_response(None, JSONParseError(message=error.msg)))
    return await jsonrpc_dispatcher.JsonRpcDispatcher(Handler(request)).handle_requests(request)


@asynccontextmanager
async def opened(scope: Scope) -> AsyncGenerator[ASGIApp]:
    jsonrpc_dispatcher.logger.addFilter(_is_our_fault)
    yield Router([Route(AGENT_CARD_WELL_KNOWN_PATH, _card), Route("/a2a", _call, methods=["POST"])])
