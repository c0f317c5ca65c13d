"""MCP over a program's standard streams. The SDK's own would read a line without end."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter
from pydantic import ValidationError

from ..programs import running
from ..web.wire import LIMIT

_GRACE = 2  # seconds for a program to exit by itself


@asynccontextmanager
async def streams(
    command: Sequence[str], flooded: Callable[[], None], **options: Any
) -> AsyncGenerator[Any]:
    pipe = asyncio.subprocess.PIPE
    async with (
        running(command, stdin=pipe, stdout=pipe, limit=LIMIT, **options) as child,
        _messages(child, flooded) as pair,
    ):
        yield pair


@asynccontextmanager
async def _messages(
    child: asyncio.subprocess.Process, flooded: Callable[[], None]
) -> AsyncGenerator[Any]:
    stdin, stdout = child.stdin, child.stdout
    assert stdin and stdout
    heard, read = anyio.create_memory_object_stream[SessionMessage]()
    write, said = anyio.create_memory_object_stream[SessionMessage]()

    async def listen() -> None:
        with heard:
            try:
                while line := await stdout.readline():
                    with suppress(ValidationError):  # many servers print other lines too
                        text = line.decode(errors="replace")
                        message = jsonrpc_message_adapter.validate_json(text, by_name=False)
                        await heard.send(SessionMessage(message))
            except ValueError:
                flooded()

    async def speak() -> None:
        async for one in said:
            if not stdin.is_closing():
                text = one.message.model_dump_json(by_alias=True, exclude_unset=True)
                stdin.write(f"{text}\n".encode())

    with read, write, said:
        async with anyio.create_task_group() as group:
            group.start_soon(listen)
            group.start_soon(speak)
            yield read, write
            group.cancel_scope.cancel()
    stdin.close()
    with suppress(TimeoutError):
        await asyncio.wait_for(child.wait(), _GRACE)
