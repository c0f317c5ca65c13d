"""The way in to the pages. Gradio takes seconds to import, so the first visitor starts that."""

import asyncio
import os
import re
import tempfile
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from functools import partial
from importlib import import_module
from importlib.resources import files

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..gateway import AsyncClient
from ..gateway.faces import Face

# Gradio builds its templates and plots from text, and so needs `unsafe-eval`.
_POLICY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; object-src 'none';"
    " base-uri 'self'; form-action 'self'; frame-ancestors 'none'"
)
# Of Gradio's own routes, the pages need only these. The others serve files, or proxy URLs.
_NEEDED = re.compile(
    r"/ui(?!/gradio_api/)|/ui/gradio_api/(run/|queue/|upload|cancel|info|app_id|reset)"
)
_ORIGIN = re.compile(r"(https?|wss?)://(\*\.)?[A-Za-z0-9.-]+(:\d+)?")
_FRAME = {
    "script-src": ("'unsafe-inline' 'unsafe-eval' blob:", "resource"),
    "style-src": ("'unsafe-inline'", "resource"),
    "img-src": ("data: blob:", "resource"),
    "media-src": ("data: blob:", "resource"),
    "font-src": ("data:", "resource"),
    "connect-src": ("", "connect"),
    "frame-src": ("", "frame"),
}


def static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text("utf-8")


async def _sign_in(request: Request) -> Response:
    return HTMLResponse(static("signin.html"), headers={"Content-Security-Policy": _POLICY})


async def _sandbox(request: Request) -> Response:
    """The outer of a view's two frames. It has no origin, and reaches only what the query names."""
    rules = ["sandbox allow-scripts allow-forms", "default-src 'none'", "form-action 'none'"]
    for rule, (own, name) in _FRAME.items():
        named = (
            found[0] for one in request.query_params.getlist(name) if (found := _ORIGIN.match(one))
        )
        rules.append(f"{rule} {' '.join([own, *named]).strip() or "'none'"}")
    policy = "; ".join([*rules, "base-uri 'none'"])
    return HTMLResponse(static("sandbox.html"), headers={"Content-Security-Policy": policy})


async def _icon(request: Request) -> Response:
    return Response(static("icon.svg"), media_type="image/svg+xml")


async def _onward(request: Request) -> Response:
    return RedirectResponse("/ui/")


@asynccontextmanager
async def _opened(url: str, token: str | None, scope: Scope) -> AsyncGenerator[ASGIApp]:
    for name in [name for name in os.environ if name.startswith("GRADIO_")]:
        del os.environ[name]  # they are meant for the user's own apps
    uploads = tempfile.mkdtemp(dir=os.environ.get("MISSIONLOG_RUN"))
    os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=uploads)
    module = await asyncio.to_thread(import_module, f"{__package__}.app")
    app: FastAPI = await asyncio.to_thread(module.build, AsyncClient(url, token))
    async with app.router.lifespan_context(app):
        yield app


class _Pages(Face):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = _POLICY
                headers["X-Content-Type-Options"] = "nosniff"
                headers["Referrer-Policy"] = "same-origin"
            await send(message)

        if not _NEEDED.match(scope["path"]):
            return await Response(status_code=404)(scope, receive, send)
        await super().__call__(scope, receive, guarded)


def open_in(app: FastAPI, url: str, token: str | None) -> None:
    routes = {"/": _onward, "/ui": _onward, "/favicon.ico": _icon}
    routes |= {"/ui/signin": _sign_in, "/ui/sandbox": _sandbox}
    for path, answer in routes.items():
        app.add_route(path, answer, include_in_schema=False)
    pages = _Pages(partial(_opened, url, token))
    app.router.routes.append(Route("/ui/{rest:path}", pages))
