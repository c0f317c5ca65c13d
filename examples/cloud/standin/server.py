"""The stand-in's HTTP face, with the faults and pauses that a test can ask for."""

import asyncio
import json
import socket
import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal, get_args

import uvicorn
from starlette.requests import ClientDisconnect
from starlette.requests import Request as Incoming
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from . import insight
from .spider import REGISTRIES, Spider
from .wire import Json, Refusal, Request, result

USERNAME, PASSWORD, TOKEN = "admin", "stand-in-password", "stand-in-token"
BASIC = "Basic " + b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
HEALTH = ("/healthcheck", "/health", "/ping", "/readyz")
CONNECTION = "aws-seoul-config"
How = Literal["refuse", "false", "drop", "lose", "stray"]


@dataclass
class Rule:
    method: str
    path_glob: str
    times: int


@dataclass
class Fault(Rule):
    how: How
    message: str


@dataclass
class Hold(Rule):
    after: bool
    reached: threading.Event = field(default_factory=threading.Event)
    released: bool = False

    def release(self) -> None:
        self.released = True

    async def pause(self) -> None:
        self.reached.set()
        while not self.released:  # polled, because any thread may release it
            await asyncio.sleep(0.005)


def take[R: Rule](rules: list[R], request: Request) -> R | None:
    for rule in rules:
        if (
            rule.times
            and rule.method == request.method
            and fnmatchcase(request.path, rule.path_glob)
        ):
            rule.times -= 1
            return rule
    return None


class Cloud(Spider):
    """A stand-in for CB-Spider (/spider) and MC-Insight (/api/v1). It reaches no cloud."""

    def __init__(self) -> None:
        super().__init__()
        self.requests: list[Request] = []
        self.delay = 0.0
        self.url = self.insight_url = ""
        self.faults: list[Fault] = []
        self.holds: list[Hold] = []

    def stored(self, kind: str, connection: str) -> dict[str, Json]:
        return self.registry[kind] if kind in REGISTRIES else self.account(connection).records[kind]

    def names(self, kind: str, connection: str = CONNECTION) -> list[str]:
        return sorted(self.stored(kind, connection))

    def get(self, kind: str, name: str, connection: str = CONNECTION) -> Json:
        """The stored object, with its true secrets."""
        return self.stored(kind, connection)[name]

    def machines(self) -> list[Json]:
        """Every VM that a cloud would bill for, whether or not it is recorded."""
        return [vm for account in list(self.accounts.values()) for vm in account.existing("vm")]

    def fail(
        self,
        method: str,
        path_glob: str,
        message: str = "The cloud refused the request",
        times: int = 1,
        how: How = "refuse",
    ) -> None:
        """Spoil the next matching requests.

        refuse: answer 500 and do nothing.
        false:  answer 200 with Result "false" and do nothing.
        drop:   do the work, then break the connection.
        lose:   break the connection and do nothing.
        stray:  make the VM, leave it unrecorded and answer 500 (POST /vm only).
        """
        if how not in get_args(How):
            raise ValueError(f"how is {how!r}; use one of {', '.join(get_args(How))}")
        if how == "stray" and (method.upper(), path_glob) != ("POST", "/vm"):
            raise ValueError("Only POST /vm can leave a stray VM")
        self.faults.append(Fault(method.upper(), path_glob, times, how, message))

    def hold(self, method: str, path_glob: str, after: bool = False) -> Hold:
        """Pause the next matching request before its work, or after it and before the answer.

        For POST /vm, "before" is inside the name's lock: the machine exists, but is not recorded.
        """
        self.holds.append(hold := Hold(method.upper(), path_glob, 1, after))
        return hold

    async def app(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        try:
            # Shielded, because the work goes on when a client gives up.
            response = await asyncio.shield(self.respond(Incoming(scope, receive)))
        except ClientDisconnect:
            return
        if response is not None:
            return await response(scope, receive, send)
        # ASGI cannot close a connection, but the server does when an answer stops short.
        headers = [(b"content-type", b"application/json"), (b"content-length", b"64")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b"{", "more_body": True})

    async def respond(self, incoming: Incoming) -> Response | None:
        raw, whole = await incoming.body(), incoming.scope["path"]
        try:
            body = json.loads(raw) if raw else None
        except ValueError:
            body = raw.decode(errors="replace")
        path = whole.removeprefix("/spider")
        request = Request(incoming.method, path, dict(incoming.query_params), body)
        self.requests.append(request)
        await asyncio.sleep(self.delay)
        spider = whole.startswith("/spider/")
        key = "message" if spider else "detail"
        expected = BASIC if spider else f"Bearer {TOKEN}"
        if path not in HEALTH and incoming.headers.get("authorization") != expected:
            return JSONResponse({key: "Unauthorized"}, 401)
        hold, fault = take(self.holds, request), take(self.faults, request)
        how = fault and fault.how

        async def before() -> None:
            if hold and not hold.after:
                await hold.pause()
            if fault and how in ("refuse", "stray"):
                raise Refusal(fault.message)

        async def work() -> Any:
            if (request.method, path) != ("POST", "/vm") or how in ("refuse", "false", "lose"):
                await before()
            if how in ("false", "lose"):
                return result(False)
            if not spider:
                return insight.answer(request.method, path, incoming.query_params.multi_items())
            if path in HEALTH:
                return {"message": "CB-Spider is ready"}
            if raw and not incoming.headers.get("content-type", "").startswith("application/json"):
                raise Refusal("Unsupported Media Type")
            # A copy, so that later changes to a resource leave the recorded request as it was.
            return await self.answer(deepcopy(request), before)

        try:
            answer = await work()
            response = (
                JSONResponse(answer)
                if isinstance(answer, dict)
                else StreamingResponse(answer, media_type="application/json")
            )
        except Refusal as refusal:
            response = JSONResponse({key: str(refusal)}, refusal.status)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            response = JSONResponse({key: f"Malformed request: {error}"}, 500)
        if hold and hold.after:
            await hold.pause()
        return None if how in ("drop", "lose") else response


@contextmanager
def serving(port: int = 0) -> Iterator[Cloud]:
    """Run a Cloud on 127.0.0.1, in a thread."""
    cloud = Cloud()
    config = uvicorn.Config(
        cloud.app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        cloud.insight_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        cloud.url = f"{cloud.insight_url}/spider"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield cloud
        finally:
            for hold in cloud.holds:
                hold.release()
            server.should_exit = True
            thread.join()
