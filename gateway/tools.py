"""The tool servers as people see them: their tools, their health, and a call made by hand."""

import asyncio
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from ..actors.documents import explain, nearest
from ..actors.kinds import Equipped
from ..actors.mission import MissionSpec, for_one
from ..actors.settings import CALLER
from ..actors.tools.catalog import reaches
from ..actors.tools.secrets import concealed, map_declared
from ..actors.tools.settings import ServerUrl
from ..actors.web.tickets import Ticket
from ..events import Json
from ..events.content import dump
from ..events.errors import InputError, NotFoundError, ToolError
from .approvals import Approvals
from .operations import Extras, Operations

if TYPE_CHECKING:
    from ..actors.tools.server import Server

_PATIENCE = 15  # seconds; a server that is slower goes on connecting for the next request


class Tools:
    def __init__(self, operations: Operations) -> None:
        self._operations = operations

    def named(self, given: Sequence[str]) -> dict[str, str]:
        """Each is a server's name, or any URL."""
        known = self._operations.resources.toolbox.known
        for one in given:
            if "://" not in one and one not in known:
                raise InputError(f"Unknown tool server '{one[:100]}'. {nearest(one, known)}")
            try:
                if one not in known:
                    TypeAdapter[str](ServerUrl).validate_python(one)
            except ValidationError as error:
                raise InputError(f"An MCP server: {explain(error.errors()[0])}") from None
        return self._operations.resources.toolbox.named(given)

    async def _survey(self, server: Server, fresh: bool) -> tuple[Json, list[Json]]:
        try:
            ticket = Ticket(self._operations.resources.owner)
            tools = await asyncio.wait_for(server.tools(ticket, fresh), _PATIENCE)
        except (ToolError, TimeoutError) as error:
            reason = str(error) or f"Tool server '{server.name}' did not answer in {_PATIENCE} s."
            return {"name": server.name, "status": "down", "tools": 0, "error": reason}, []
        transport = server.session and server.session.transport
        health: Json = {"name": server.name, "status": "up", "tools": len(tools)}
        health["transport"] = transport
        if server.session and (warnings := server.session.warnings):
            masker = self._operations.masker.fresh()
            health["warnings"] = list(map(masker.mask_text, warnings))
        return health, [
            {
                "name": tool.full_name,
                "server": tool.server,
                "description": tool.description,
                "inputSchema": tool.schema,
                "effect": tool.effect,
                "needs_approval": tool.approval,
                "visibility": tool.visibility,
                "view": tool.view,
            }
            for tool in tools
        ]

    async def listing(self, given: Sequence[str] | None = None, fresh: bool = False) -> Json:
        servers = self._operations.resources.toolbox.chosen(self.named(given) if given else None)
        found = await asyncio.gather(*(self._survey(one, fresh) for one in servers.values()))
        body = {
            "tools": [tool for _, tools in found for tool in tools],
            "servers": [health for health, _ in found],
        }
        return self._masked(body)

    async def full_name(self, name: str) -> str:
        if "." in name:
            return name
        listing = await self.listing()
        # The tool that was meant may be on a server that is away. Another must not run for it.
        for server in listing["servers"]:
            if "error" in server:
                raise ToolError(f"Name the tool as server.tool. {server['error']}")
        known = {tool["name"]: tool["name"].partition(".")[2] for tool in listing["tools"]}
        found = [full for full, short in known.items() if short == name]
        if not found:
            hint = nearest(name, {*known.values()})
            raise NotFoundError(f"There is no tool '{name[:200]}'. {hint}")
        if len(found) > 1:
            raise InputError(f"Several servers have '{name}'. Choose from: {', '.join(found)}.")
        return found[0]

    async def resource(self, server: str, uri: str) -> Json:
        resources = self._operations.resources
        [found] = resources.toolbox.chosen(self.named([server])).values()
        return self._masked(await found.read(uri, Ticket(resources.owner)))

    def _masked(self, body: object) -> Json:
        text = dump(body).encode(errors="replace")
        return json.loads(self._operations.masker.fresh().mask_json(text))

    def granted(self, agent: str, given: Sequence[str]) -> dict[str, str]:
        own = self._operations.settings.agent(agent)
        for server in (servers := self.named(given)):
            if not isinstance(own, Equipped) or not reaches(own, server):
                raise InputError(f"Agent '{agent}' may not use '{server}'. Grant it tools: ['*'].")
        return servers

    async def health(self) -> Json:
        servers = (await self.listing(fresh=True))["servers"]
        well = all(server["status"] == "up" for server in servers)
        return {"status": "healthy" if well else "degraded", "servers": servers}

    async def call(
        self,
        tool: str,
        arguments: dict[str, Any],
        wait: float,
        key: str | None,
        *,
        server: str | None = None,
        approved: bool = False,
        view_of: str | None = None,
        reveal: bool = False,
    ) -> Json:
        """The call is a mission. With `server`, it comes from a view, and `tool` may be short.

        With `reveal`, the result has true values, as on the results route.
        """
        operations, servers = self._operations, None
        operations.writer("").pack(arguments)  # refuses what is not Unicode
        if server:
            [name] = servers = self.named([server])
            tool = f"{name}.{tool.removeprefix(f'{name}.')}"
        elif (name := tool.partition(".")[0]) not in operations.settings.tools:
            hint = nearest(name, operations.settings.tools)
            raise NotFoundError(
                f"A tool is named server.tool, and no server is '{name[:100]}'. {hint}"
            )
        found = operations.resources.toolbox.chosen(servers)[name]
        masker = operations.masker.fresh()
        # Only the schema tells what is secret, and the arguments are about to be stored.
        tools = {
            one.full_name: one for one in await found.tools(Ticket(operations.resources.owner))
        }
        if tool not in tools:
            raise NotFoundError(f"There is no tool '{tool[:200]}'. {nearest(tool, tools)}")
        declared = tools[tool].schema, found.own.secret_arguments
        arguments = map_declared(arguments, *declared, lambda text: concealed(text, masker))
        asked = {"tool": tool, "arguments": arguments} | ({"from_a_view": True} if server else {})
        spec = MissionSpec.check(for_one(CALLER, dump(asked), "call"), "The request")
        extras = Extras(servers and {"servers": servers}, allowed=[tool] * approved)
        writer, registered = operations.prepare(spec, key, masker.found.values(), extras)
        writer.masker.found |= masker.found
        if view_of:
            if (await operations.fold(view_of)).erased:
                raise NotFoundError(f"Mission {view_of} is erased, and so are its views.")
            registered = registered.model_copy(update={"view_of": view_of})
        ended = await operations.launch(writer, registered, wait, reveal=reveal)
        body: Json = {name: ended[name] for name in ("missionId", "status", "error")}
        body |= {"result": None, "views": [], "approvals": []}
        if ended["status"] == "completed":
            body |= json.loads(ended["results"]["call"]["content"])
            for block in body["result"]["content"] if reveal and found.own.builtin else ():
                if "structuredContent" in body["result"] and "[secret-" in block.get("text", ""):
                    # A built-in server masks its text, which repeats the structured content.
                    block["text"] = dump(body["result"]["structuredContent"])
        elif ended["status"] == "failed":
            body["error"] = (ended["error"] or "").removeprefix("Step 'call' failed: ")
            body["result"] = {"content": [{"type": "text", "text": body["error"]}], "isError": True}
        if ended["status"] == "waiting" or ended["in_doubt"]:
            body["approvals"] = await Approvals(operations, reveal).waiting(ended["missionId"])
        return body
