"""Assembles the gateway: routes, guard, error answers and the OpenAPI pages."""

from importlib.metadata import version
from typing import Any, cast

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from pydantic.json_schema import models_json_schema
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import ClientDisconnect
from starlette.routing import Route

from ..actors.mission import MissionSpec
from ..events import errors
from . import (
    agent_routes,
    archive_routes,
    chat_routes,
    cloud_routes,
    faces,
    metrics,
    routes,
    signin,
    tool_routes,
)
from .archive import Archive
from .bodies import Verdict
from .chat import Chats
from .forwarding import Forwarder
from .guard import Guard
from .login_sessions import LoginSessions
from .operations import Operations
from .turnstile import Turnstile
from .wire import refuse

_NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False}


def _guard(
    app: FastAPI, operations: Operations, token: str | None, forwarder: Forwarder | None = None
) -> None:
    app.state.operations, app.state.keys, first_gateway = operations, None, None
    if forwarder:
        handled = ExceptionMiddleware(forwarder, {errors.MissionlogError: refuse})
        first_gateway = Turnstile(handled, lambda: operations.trouble)
    if token is not None:
        directory = operations.settings.home.path / "sessions"
        app.state.keys = signin.Keys(token, None if forwarder else LoginSessions(directory, token))
    app.add_middleware(Turnstile, trouble=lambda: operations.trouble)
    app.add_middleware(Guard, keys=app.state.keys, first_gateway=first_gateway)
    for kind in (errors.MissionlogError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, refuse)


def build_branch(operations: Operations, token: str | None) -> FastAPI:
    """For another node. It serves missions and approvals itself."""
    app = FastAPI(openapi_url=None, redirect_slashes=False, telemetry=_NO_TELEMETRY)
    forwarder = Forwarder(operations.settings.site.inner)
    _guard(app, operations, token, forwarder)
    app.router.routes.append(Route("/api/status", forwarder))
    app.include_router(routes.router)
    app.router.routes.append(Route("/{path:path}", forwarder))
    return app


def build(operations: Operations, token: str | None) -> FastAPI:
    app = FastAPIOffline(title="Missionlog", version=version("missionlog"), telemetry=_NO_TELEMETRY)
    _guard(app, operations, token)
    app.state.archive = Archive(operations)
    app.state.chats = Chats(operations, app.state.archive)
    app.router.routes += faces.routes()
    for module in (
        routes,
        agent_routes,
        chat_routes,
        tool_routes,
        cloud_routes,
        archive_routes,
        metrics,
        signin,
    ):
        app.include_router(module.router)
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        description = generate()
        models = [
            (model, cast(Any, "validation"))
            for model in (
                MissionSpec,
                Verdict,
                signin.Login,
                *agent_routes.BODIES,
                *chat_routes.BODIES,
                *tool_routes.BODIES,
                *cloud_routes.BODIES,
                *archive_routes.BODIES,
            )
        ]
        _, schemas = models_json_schema(models, ref_template="#/components/schemas/{model}")
        description["components"]["schemas"].update(schemas["$defs"])
        description["components"]["securitySchemes"] = {
            "token": {"type": "http", "scheme": "bearer"}
        }
        description["security"] = [{"token": []}]
        return description

    app.openapi = openapi
    return app
