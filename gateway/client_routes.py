"""The routes as methods, which the plain and the async client share."""

import getpass
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote

from ..events.errors import InputError

if TYPE_CHECKING:
    from ..events.model import Scope


def _once(key: str | None) -> dict[str, bytes]:
    return {"Idempotency-Key": key.encode()} if key else {}


def path_of(mission_id: str, *rest: str) -> str:
    return "/".join(["/api/mission", *(quote(part, safe="") for part in (mission_id, *rest))])


class Routes[Answer](ABC):
    @abstractmethod
    def _json(self, method: str, path: str, **options: Any) -> Answer: ...

    @abstractmethod
    def _download(self, file: Path, method: str, path: str, **options: Any) -> Answer: ...

    def _get(self, path: str, **query: Any) -> Answer:
        return self._json("GET", path, params={k: v for k, v in query.items() if v is not None})

    def launch(self, mission: Mapping[str, Any], wait: float = 0, key: str | None = None) -> Answer:
        """Register and run a mission. With the same `key`, a repeat starts no second one."""
        return self._json(
            "POST", "/api/missions", json=mission, params={"wait": wait}, headers=_once(key)
        )

    def register(self, mission: Mapping[str, Any]) -> Answer:
        return self._json("POST", "/api/mission/register", json=mission)

    def run(self, mission_id: str) -> Answer:
        return self._json("POST", path_of(mission_id, "run"))

    def cancel(self, mission_id: str) -> Answer:
        return self._json("POST", path_of(mission_id, "cancel"))

    def status(self, mission_id: str) -> Answer:
        return self._get(path_of(mission_id, "status"))

    def results(self, mission_id: str, wait: float = 0) -> Answer:
        """`wait` is how many seconds to wait for the mission to end or to need a person."""
        return self._get(path_of(mission_id, "results"), wait=wait)

    def result(self, mission_id: str, step: str) -> Answer:
        return self._get(path_of(mission_id, "results", step))

    def history(self, mission_id: str) -> Answer:
        return self._get(path_of(mission_id, "history"))

    def graph(self, mission_id: str) -> Answer:
        return self._get(path_of(mission_id, "graph"))

    def report(self, mission_id: str) -> Answer:
        return self._get(path_of(mission_id, "report"))

    def events(self, mission_id: str, after: int = 0, limit: int = 1_000) -> Answer:
        return self._get(path_of(mission_id, "events"), after=after, limit=limit)

    def traffic(
        self, mission_id: str, after: int = 0, limit: int = 1_000, bodies: bool = True
    ) -> Answer:
        return self._get(path_of(mission_id, "traffic"), after=after, limit=limit, bodies=bodies)

    def begin_recording(self, command: str, secrets: list[str], replay: str = "") -> Answer:
        return self._json(
            "POST",
            "/api/recordings",
            json={"command": command, "secrets": secrets, "replay": replay},
        )

    def callback(self, token: str, status: str, message: str) -> Answer:
        body = {"status": status, "message": message}
        return self._json("POST", "/api/agent/result", json=body, params={"token": token})

    def files(self, mission_id: str) -> Answer:
        return self._get(path_of(mission_id, "files"))

    def missions(
        self,
        status: str | None = None,
        limit: int = 10,
        offset: int = 0,
        prefix: str | None = None,
        search: str | None = None,
    ) -> Answer:
        filters = {"status": status, "prefix": prefix, "search": search}
        return self._get("/api/missions", limit=limit, offset=offset, **filters)

    def trend(self, seconds: int = 3_600, periods: int = 24) -> Answer:
        return self._get("/api/trend", seconds=seconds, periods=periods)

    def stats(self, limit: int = 100) -> Answer:
        return self._get("/api/stats", limit=limit)

    def overview(self) -> Answer:
        return self._get("/api/status")

    def health(self) -> Answer:
        return self._get("/health")

    def sign_in(self, password: str) -> Answer:
        body = {"username": "admin", "password": password}
        return self._json("POST", "/api/auth/login", json=body)

    def tool_health(self) -> Answer:
        return self._get("/api/health")

    def tools(self, *servers: str) -> Answer:
        """Of the settings' servers, or of those given by name or URL."""
        return self._json("POST", "/api/mcp/tools", json={"mcp_urls": servers})

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        approve: bool = False,
        key: str | None = None,
    ) -> Answer:
        body = {"tool": tool, "arguments": arguments, "approve": approve}
        return self._json("POST", "/api/tool/call", json=body, headers=_once(key))

    def call_as_view(
        self, server: str, tool: str, arguments: Any, key: str, view_of: str | None = None
    ) -> Answer:
        body = {"url": server, "tool": tool, "arguments": arguments, "view_of": view_of}
        return self._json("POST", "/api/mcp/call", json=body, headers=_once(key))

    def resource(self, server: str, uri: str) -> Answer:
        return self._json("POST", "/api/mcp/resource", json={"url": server, "uri": uri})

    def chat(
        self,
        message: str,
        session_id: str | None = None,
        wait: float = 3_600,
        key: str | None = None,
        **more: Any,
    ) -> Answer:
        """`more` is any of `agent`, `connection`, `mcp_urls` and `budget`."""
        body = {"message": message, "session_id": session_id, **more}
        return self._json("POST", "/api/chat", json=body, params={"wait": wait}, headers=_once(key))

    def sessions(self, limit: int = 100, offset: int = 0) -> Answer:
        return self._get("/api/sessions", limit=limit, offset=offset)

    def session(self, session_id: str) -> Answer:
        return self._get(f"/api/sessions/{quote(session_id, safe='')}")

    def delete_session(self, session_id: str) -> Answer:
        return self._json("POST", "/api/sessions/delete", json={"session_id": session_id})

    def preferences(self, changes: Mapping[str, str | None] | None = None) -> Answer:
        path = "/api/preferences"
        return self._json("POST", path, json=changes) if changes else self._get(path)

    def connections(self) -> Answer:
        return self._get("/api/connections")

    def compare(self, *regions: str, **size: Any) -> Answer:
        """Each region is `provider:region`. `size` is any other field of the route."""
        return self._json("POST", "/api/cloud/compare", json={"regions": regions, **size})

    def provision(
        self, connection_name: str, wait: float = 0, key: str | None = None, **order: Any
    ) -> Answer:
        body, query = {"connection_name": connection_name, **order}, {"wait": wait}
        return self._json("POST", "/api/provisions", json=body, params=query, headers=_once(key))

    def provisions(self, limit: int = 100, offset: int = 0) -> Answer:
        return self._get("/api/provisions", limit=limit, offset=offset)

    def secret(self, handle: str) -> Answer:
        return self._get(f"/api/secrets/{quote(handle, safe='')}")

    def approvals(self, mission_id: str | None = None) -> Answer:
        return self._get("/api/approvals", mission=mission_id)

    def decide(self, approval_id: str, **verdict: Any) -> Answer:
        with suppress(KeyError, OSError):  # a container's user may have no name
            verdict.setdefault("by", getpass.getuser())
        return self._json("POST", f"/api/approvals/{quote(approval_id, safe='')}", json=verdict)

    def approve(self, approval_id: str, scope: Scope = "call") -> Answer:
        return self.decide(approval_id, decision="approve", scope=scope)

    def deny(self, approval_id: str, reason: str = "") -> Answer:
        return self.decide(approval_id, decision="deny", reason=reason)

    def settle(
        self,
        approval_id: str,
        decision: Literal["retry", "result", "recorded", "fail"],
        result: Any = None,
    ) -> Answer:
        return self.decide(approval_id, decision=decision, result=result)

    def replay(self, mission_id: str) -> Answer:
        return self._json("POST", path_of(mission_id, "replay"))

    def fork(
        self, mission_id: str, wait: float = 0, key: str | None = None, **changes: Any
    ) -> Answer:
        """`changes` are the fields of the route, such as `at`."""
        path = path_of(mission_id, "fork")
        return self._json("POST", path, json=changes, params={"wait": wait}, headers=_once(key))

    def diff(self, mission_id: str, other_id: str) -> Answer:
        return self._get(path_of(mission_id, "diff", other_id))

    def state(self, mission_id: str, at: int | None = None) -> Answer:
        return self._get(path_of(mission_id, "state"), at=at)

    def export(self, mission_id: str, file: Path | str) -> Answer:
        return self._download(Path(file), "GET", path_of(mission_id, "export"))

    def trace(self, mission_id: str, file: Path | str, content: bool = False) -> Answer:
        """Write the mission's spans to a file, as the body of an OTLP request."""
        path = path_of(mission_id, "trace")
        return self._download(Path(file), "GET", path, params={"content": content})

    def import_bundle(self, bundle: bytes) -> Answer:
        return self._json("POST", "/api/bundle/import", content=bundle)

    def replay_bundle(self, bundle: bytes) -> Answer:
        return self._json("POST", "/api/bundle/replay", content=bundle)

    def verify_bundle(self, bundle: bytes, key: str | None = None) -> Answer:
        return self._json(
            "POST", "/api/bundle/verify", content=bundle, params={"key": key} if key else {}
        )

    def verify(
        self, mission_id: str | None = None, seal: str | None = None, key: str | None = None
    ) -> Answer:
        return self._json(
            "POST", "/api/verify", json={"mission": mission_id, "seal": seal, "key": key}
        )

    def seal(self) -> Answer:
        return self._json("POST", "/api/seal")

    def sql(self, query: str, timeout: float = 60, limit: int | None = None) -> Answer:
        body = {"query": query, "timeout": timeout, "limit": limit}
        return self._json("POST", "/api/sql", json=body)

    def sql_to(self, query: str, file: Path | str, timeout: float = 60) -> Answer:
        if (form := Path(file).suffix.lower()[1:]) not in ("csv", "parquet", "json"):
            raise InputError("The file's name must end in .csv, .parquet or .json.")
        body = {"query": query, "format": form, "timeout": timeout}
        return self._download(Path(file), "POST", "/api/sql", json=body)

    def erase(self, mission_id: str) -> Answer:
        return self._json("POST", path_of(mission_id, "erase"))

    def erase_before(self, time: str) -> Answer:
        return self._json("POST", "/api/erase", json={"before": time})

    def backup(self, file: Path | str) -> Answer:
        return self._download(Path(file), "GET", "/api/backup")
