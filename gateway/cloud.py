"""The clouds as people see them: connections, offers side by side, and what was provisioned."""

import asyncio
import json
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from ..actors.cloud import connections
from ..actors.cloud.agents import PROVISION, REPORT, first
from ..actors.cloud.connections import Connection, Use
from ..actors.cloud.orders import Order, Size, read_order
from ..actors.mission import MissionSpec, for_one
from ..actors.tools.results import text_of
from ..actors.web.tickets import Ticket
from ..events import Json
from ..events.errors import CallError, ConflictError, InputError, NotFoundError, ToolError
from ..events.masking import remove_encoding_tags
from ..events.model import MissionCompleted, MissionRegistered, MissionStarted
from ..events.requests import Assignments
from ..events.rows import Row, moment
from . import bodies
from .bodies import Results
from .operations import Extras, Operations

# The fields of a report that identify a VM and its resources. They hold no text of the chat's.
_RETAINED_FIELDS = (
    "name",
    "connection",
    "csp",
    "region",
    "public_ip",
    "user",
    "spec",
    "image",
    "created",
    "reused",
    "left",
)
_MAX_PROVISIONS = 1_000_000


class Comparison(Size):
    regions: list[Annotated[str, Field(pattern=r"^[\w-]+:\S+$")]] = Field(
        min_length=1, max_length=50, description="Each as PROVIDER:REGION"
    )
    limit: int = Field(default=3, ge=1, le=200, description="Specs for each region")


class Purchase(Order):
    approve: bool = False


class Clouds:
    def __init__(self, operations: Operations) -> None:
        self._operations = operations
        self._set_up = first(operations.settings.tools, "cloudhawk")

    def _server(self, builtin: str) -> Use:
        """For reading only, so no mission is needed. The traffic is recorded all the same."""
        resources = self._operations.resources
        server = resources.toolbox.servers[resources.settings.server_of(builtin)]
        ticket = Ticket(resources.owner)

        async def use(name: str, arguments: Json) -> Json:
            [tool] = (tool for tool in await server.tools(ticket) if tool.name == name)
            result = await server.call(tool, arguments, ticket)
            if result.get("isError"):
                raise ToolError(text_of(result))
            return json.loads(text_of(result))

        return use

    async def connections(self) -> list[Connection]:
        if not self._set_up:
            return []
        return await connections.listed(self._server("cloudhawk"))

    async def place(self, connection: str) -> Json:
        """The provider and region. With no CloudHawk, a connection is only a name."""
        if not connection or not self._set_up:
            return {}
        found = await connections.resolved(self._server("cloudhawk"), connection)
        return {"csp": found.csp, "region": found.region}

    async def compare(self, asked: Comparison) -> Json:
        lens = self._server("skylens")
        wanted = asked.model_dump(exclude={"regions"}, exclude_none=True)

        async def offer(place: str) -> Json:
            csp, _, region = place.partition(":")
            about = {"csp": csp.lower(), "region": region}
            try:
                found = await lens("get_vm_specs", about | wanted)
            except CallError as error:
                return about | {"specs": [], "total": 0, "error": str(error)}
            more = {"specs": found["items"], "total": found["total"], "error": found.get("note")}
            return about | more

        return {"regions": await asyncio.gather(*map(offer, dict.fromkeys(asked.regions)))}

    async def provision(self, asked: Purchase, wait: float, key: str | None) -> Results:
        operations = self._operations
        operations.settings.server_of("cloudhawk")
        order = asked.model_dump_json(exclude={"approve"}, exclude_unset=True)
        spec = MissionSpec.check(for_one(PROVISION, order), "The request")
        prepared = operations.prepare(spec, key, extras=Extras(allowed=[PROVISION] * asked.approve))
        return await operations.launch(*prepared, wait)

    async def provisions(self, limit: int, offset: int) -> Json:
        total, rows = await self._operations.submit(Assignments(PROVISION, limit, offset))
        return {"total": total, "provisions": await asyncio.gather(*map(self._provision, rows))}

    def _get_record_id(self, assigned: Row) -> str:
        return self._operations.mission_id(f"{assigned.mission} {assigned.path}", "provision")

    async def retain_provisions(self, missions: list[str]) -> None:
        """Copy what identifies each VM of `missions` to a mission that outlasts their erasure."""
        _, rows = await self._operations.submit(Assignments(PROVISION, _MAX_PROVISIONS, 0))
        for assigned in [row for row in rows if row.mission in missions]:
            report = await self._provision(assigned)
            step = (await self._operations.fold(assigned.mission)).steps[assigned.path]
            has_write = any(call.started.effect == "write" for call in step.calls.values())
            is_undone = report.get("left") == []
            if is_undone or not (has_write or report.get("reused")):
                continue
            writer = self._operations.writer(self._get_record_id(assigned))
            registered = MissionRegistered(
                key="idempotent",
                title=f"VM {report.get('name')}, from a deleted chat",
                text=writer.pack(
                    {name: report[name] for name in _RETAINED_FIELDS if name in report}
                ),
                workflow=writer.pack({"workflow": [{"from": "start", "to": "end"}]}),
            )
            with suppress(ConflictError):  # an earlier attempt to delete the chat wrote it
                await writer.append(registered, MissionStarted(cause=1), MissionCompleted(cause=2))

    async def _read_retained_fields(self, assigned: Row) -> Json:
        with suppress(NotFoundError):
            if not (record := await self._operations.fold(self._get_record_id(assigned))).erased:
                [text] = await self._operations.writer(record.id).shown([record.registered.text])
                return json.loads(text)
        return {}

    async def _provision(self, assigned: Row) -> Json:
        fold = await self._operations.fold(assigned.mission)
        writer, step = self._operations.writer(fold.id), fold.steps[assigned.path]
        body: Json = {"missionId": fold.id, "created_at": moment(assigned.time)}
        told = bodies.execution(0, step)
        asks = any(not approval.decided for approval in step.approvals.values())
        asks = asks or any(doubt.path == assigned.path for _, doubt in fold.doubts)
        body |= {"status": "waiting" if asks else told["status"], "error": told["error_message"]}
        if fold.erased:
            return await self._read_retained_fields(assigned) | body | {"erased": True}
        if saved := step.files.get(REPORT):
            return json.loads(remove_encoding_tags(*await writer.fetch([saved.file.blob]))) | body
        with suppress(InputError):
            order = read_order((await writer.shown([step.assigned.text]))[0])
            body |= {"name": order.name, "connection": order.connection_name}
        return body
