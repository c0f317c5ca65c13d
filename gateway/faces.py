"""The routes of other protocols. Their SDKs are slow to import, so the first caller starts that."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from importlib import import_module

from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

_FACES = {".mcp.http": ["/mcp"], ".a2a.face": ["/a2a", "/.well-known/agent-card.json"]}


class Face:
    """`opened` takes the first request's scope, and yields the application."""

    def __init__(self, opened: Callable[[Scope], AbstractAsyncContextManager[ASGIApp]]) -> None:
        self._opened = opened
        self._app: asyncio.Future[ASGIApp] | None = None

    async def _keep_open(self, scope: Scope, ready: asyncio.Future[ASGIApp]) -> None:
        try:
            async with self._opened(scope) as app:
                ready.set_result(app)
                await asyncio.Future()
        except Exception as error:
            self._app = None  # the next caller tries again
            ready.set_exception(error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (ready := self._app) is None:
            ready = self._app = asyncio.Future[ASGIApp]()
            self._task = asyncio.create_task(self._keep_open(scope, ready))
        app = ready.result() if ready.done() else await asyncio.shield(ready)
        await app(scope, receive, send)


@asynccontextmanager
async def _imported(name: str, scope: Scope) -> AsyncGenerator[ASGIApp]:
    module = await asyncio.to_thread(import_module, name, __package__)
    async with module.opened(scope) as app:
        yield app


def routes() -> list[Route]:
    faces = [(Face(partial(_imported, module)), paths) for module, paths in _FACES.items()]
    return [Route(path, face) for face, paths in faces for path in paths]
