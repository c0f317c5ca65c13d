"""A process's tool servers: those of the settings, and those that requests name by URL."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from .server import Server
from .settings import ToolSettings

if TYPE_CHECKING:
    from ..resources import Resources

_GUESTS = 64  # connections that stay open to servers which the settings do not know


class Toolbox:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self.servers = {n: Server(resources, n, own) for n, own in resources.settings.tools.items()}
        # The samples can always be chosen for a turn.
        samples = Server(resources, "samples", ToolSettings(builtin="samples"))
        self.known = {"samples": samples} | self.servers
        self._guests: dict[tuple[str, str], Server] = {}  # the one used last comes last

    def named(self, given: Sequence[str]) -> dict[str, str]:
        """A name for each URL, or for each name its URL. A configured server keeps its own."""
        names: dict[str, str] = {}
        for one in dict.fromkeys(given):
            known = (n for n, server in self.known.items() if one in (n, server.own.address))
            if name := next(known, None):
                names[name] = ""
                continue
            name = host = re.sub(r"[^\w-]", "-", urlsplit(one).netloc)[:40]
            while name in names or name in self.known:
                name = f"{host}-{len(names) + len(name)}"
            names[name] = one
        return names

    def chosen(self, names: Mapping[str, str] | None) -> dict[str, Server]:
        """The servers that `named` gave, or with None, those of the settings."""
        if names is None:
            return self.servers
        known = {name: self.known[name] for name in names if name in self.known}
        return known | {name: self._guest(name, url) for name, url in names.items() if url}

    def _guest(self, name: str, url: str) -> Server:
        server = self._guests.pop((name, url), None)
        self._guests[name, url] = server or Server(self._resources, name, ToolSettings(url=url))
        for key in list(self._guests)[:-_GUESTS]:
            if not (session := self._guests[key].session) or not session.calls:
                del self._guests[key]
                if session:
                    session.end()
        return self._guests[name, url]

    async def close(self) -> None:
        servers = [*self.known.values(), *self._guests.values()]
        if sessions := [server.session for server in servers if server.session]:
            for session in sessions:
                session.end()
            tasks = [session.task for session in sessions]
            for task in (await asyncio.wait(tasks, timeout=0.2))[1]:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.2)
