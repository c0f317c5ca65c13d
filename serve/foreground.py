"""The commands that run a server in the foreground: `up` and `demo`."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import httpx

from ..actors import parsing, settings
from ..actors.mission import for_one
from ..events import Json
from ..events.errors import InputError
from ..gateway import AsyncClient
from . import access, attachments, live, terminal, traffic
from .base import EXIT, Base
from .server import reserved, serving


class Foreground(Base):
    def _announce(self, url: str) -> None:
        token = (
            "MISSIONLOG_TOKEN"
            if os.environ.get("MISSIONLOG_TOKEN")
            else self._settings.home.path / "token"
        )
        terminal.note(f"Missionlog is at {url}, and its API is described at {url}/docs", "bold")
        terminal.note(f"The user is admin, and the token is in {token}. Ctrl-C stops the server.")

    def up(
        self, host: str, port: int, auth: bool, address: str | None, replicas: int | None
    ) -> None:
        starting = serving(self._settings, host, port, auth, address=address, replicas=replicas)
        with suppress(KeyboardInterrupt), starting as server:
            if self._json:
                print(json.dumps({"url": server.url}), flush=True)
            if host in ("0.0.0.0", "::"):
                terminal.note("It listens on every address of this machine, with no TLS.")
            if auth:
                self._announce(server.url)
            else:
                terminal.note(f"Missionlog is at {server.url}, with no token. Ctrl-C stops it.")
            server.watch()

    def demo(self, folder: Path | None, exit: bool, port: int | None) -> None:
        example = Path(str(files("missionlog.examples") / "review"))
        folder = folder or Path(httpx.__file__).parent
        mission = {
            **parsing.read(example / "mission.yaml"),
            "files": attachments.gather([folder]),
        }
        # The user's own agents stay, so their missions can use this server too.
        reviewers = {
            name: agent.model_copy(update={"entry": f"missionlog.examples.review.{agent.entry}"})
            for name, agent in settings.agents_in(example / "missionlog.yaml").items()
        }
        own = replace(self._settings, agents=reviewers | self._settings.agents)
        if port is None:
            port = 0
            with suppress(InputError), reserved("127.0.0.1", 0 if exit else 8000) as free:
                port = free
        terminal.note(f"Starting Missionlog to review {folder}")
        os.environ.pop("MISSIONLOG_URL", None)
        with serving(own, port=port, resume=False) as server:
            body = access.over_http(own, server.url, lambda c: live.launch(c, mission, self._json))
            self._print(body, lambda: terminal.results(body, ["reviewer"]))
            terminal.note(f"The full report: missionlog report {body['missionId'][:8]}")
            relay = access.over_http(own, server.url, self._relay)
            terminal.note(f"Its traffic again: missionlog traffic {relay['missionId'][:8]}")
            if not exit:
                self._announce(server.url)
                token = own.home.token()
                entry = access.over_http(own, server.url, lambda c: c.sign_in(token))["token"]
                terminal.note(f"This link signs you in: {server.url}/ui/signin#{entry}", "bold")
                with suppress(KeyboardInterrupt):
                    server.watch()
        raise SystemExit(max(EXIT.get(one["status"], 1) for one in (body, relay)))

    async def _relay(self, client: AsyncClient) -> Json:
        terminal.note("\nThree agents now talk HTTP, through the recorder.")
        body = await live.launch(client, for_one("agent_a", "Please read the file"), self._json)
        if not self._json:
            await traffic.show(client, body["missionId"], as_sequence=True)
        return body
