"""The commands that run a built-in tool server by itself, with no Ray and no log."""

import asyncio
from pathlib import Path
from typing import Any

from mcp.server import MCPServer
from mcp.server.stdio import stdio_server

from ..actors import settings
from ..actors.cloud.agents import first
from ..actors.documents import nearest
from ..actors.tools.host import Host, built_in
from ..actors.tools.kinds import BUILT_IN, DocSearchSettings
from ..actors.tools.settings import ToolSettings
from ..events.errors import InputError
from . import terminal
from .base import Base


def _settings_of(name: str, tools: dict[str, ToolSettings]) -> ToolSettings:
    if (own := tools.get(first(tools, name) or name)) and own.builtin:
        return own
    if name not in BUILT_IN:
        known = {*BUILT_IN, *(one for one, own in tools.items() if own.builtin)}
        raise InputError(f"No built-in tool server is '{name}'. {nearest(name, known)}")
    return BUILT_IN[name].check({"builtin": name}, f"Add {name} to missionlog.yaml")


def host(name: str, config: Path | None) -> None:
    loaded = settings.load(config)
    own = _settings_of(name, loaded.tools)
    loaded.home.create()

    async def serve() -> None:
        server: Any = built_in(own, Host.alone(loaded))
        if isinstance(server, MCPServer):
            return await server.run_stdio_async()
        async with stdio_server() as streams:
            await server.run(*streams, server.create_initialization_options())

    asyncio.run(serve())


class Indexing(Base):
    def run(self) -> None:
        from .indexing import build_with_bar

        tools = self._settings.tools.items()
        folders = {name: own for name, own in tools if isinstance(own, DocSearchSettings)}
        if not folders:
            raise InputError("Add a tool server such as docs: {builtin: docsearch, path: ./docs}.")
        self._settings.home.create()
        built = {
            name: asyncio.run(build_with_bar(own, Host.alone(self._settings)))
            for name, own in folders.items()
        }
        body = {name: stats.model_dump(mode="json") for name, stats in built.items()}
        if self._json:
            return terminal.as_json(body)
        for name, stats in built.items():
            terminal.say(f"{name}: {stats.files:,} files in {stats.chunks:,} passages")
            for file, cause in stats.unreadable.items():
                terminal.note(f"{file}: {cause}", "red")
            for file, cause in stats.partly_read.items():
                terminal.note(f"{file} was read only in part: {cause}", "yellow")
