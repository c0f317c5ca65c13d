"""Reads request bodies within the size limit, and writes JSON answers and refusals."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

import orjson
from fastapi import Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from ..actors.documents import check, explain
from ..actors.parsing import parse
from ..events import errors
from ..events.content import dump
from .operations import Operations

type Wait = Annotated[float, Query(ge=0, le=86_400, description="Seconds to wait for the end")]
type Limit = Annotated[int, Query(ge=0, le=10_000)]
type Offset = Annotated[int, Query(ge=0, le=2**30)]

MAX_BODY = 64 << 20
_STATUS: dict[type, int] = {
    errors.MalformedError: 422,
    errors.TooLargeError: 413,
    errors.NotFoundError: 404,
    errors.InputError: 400,
    errors.ForbiddenError: 403,
    errors.ConflictError: 409,
    errors.OverloadedError: 429,
    errors.ToolError: 502,
    errors.UnansweredError: 502,
}


def operations_of(request: Request) -> Operations:
    return request.app.state.operations


def key_of(request: Request) -> str | None:
    return request.headers.get("idempotency-key")


def wants_stream(request: Request) -> bool:
    return "text/event-stream" in request.headers.get("accept", "")


async def body_of(request: Request, limit: int | None = None) -> bytes:
    named, limit = f"{limit:,} bytes" if limit else "64 MiB", limit or MAX_BODY
    too_large = errors.TooLargeError(f"The request is over the limit of {named}.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


def parsed(request: Request, body: bytes) -> Any:
    return parse(body, "The request", "yaml" in request.headers.get("content-type", ""))


async def document_of[Model: BaseModel](
    request: Request, model: type[Model], limit: int | None = None
) -> Model:
    return check(model, parsed(request, await body_of(request, limit)), "The request")


def encode(body: object) -> bytes:
    try:
        return orjson.dumps(body)
    except orjson.JSONEncodeError:  # an integer of over 64 bits
        return dump(body).encode()


def answer(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Returning a response spares FastAPI's second check of what the folds have built."""
    return Response(encode(body), status, headers, "application/json")


def event_stream(pages: AsyncIterator[bytes]) -> Response:
    """An empty page becomes a comment, which keeps the connection open."""
    chunks = (page or b": still here\n\n" async for page in pages)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(chunks, headers=headers, media_type="text/event-stream")


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI description of a body that the route parses itself."""
    schema = {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}
    content = {"application/json": schema, "application/yaml": schema}
    return {"requestBody": {"required": True, "content": content}}


async def refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = errors.MalformedError(explain(error.errors()[0]))
    elif isinstance(error, ClientDisconnect):
        error = errors.InputError("The request broke off.")
    status = _STATUS.get(type(error), 503)
    message = operations_of(request).masker.fresh().mask_text(str(error))
    # A 422 has the shape that FastAPI gives it, which clients of such servers expect.
    detail = (
        [{"type": "value_error", "loc": ["body"], "msg": message}] if status == 422 else message
    )
    return answer(
        {"detail": detail}, status, {"Retry-After": "5"} if status in (429, 503) else None
    )
