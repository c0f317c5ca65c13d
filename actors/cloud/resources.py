"""The resources of one provisioning: it makes those that are missing, and can remove them again."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

from ...events import Json
from ...events.errors import CallError, FatalError, ToolError
from ..context import Context
from ..tools.cloudhawk.spider import STRAY, absent, taken
from ..tools.results import value_of

PAUSES = (2, 10, 30)  # seconds; a cloud frees what a VM used some time after the VM has gone


class Resource(NamedTuple):
    kind: str  # as in the names of CloudHawk's tools
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


async def to_its_end[T](work: Coroutine[Any, Any, T]) -> T:
    """A cancel waits for it, or nobody would know what there is to remove."""
    task = asyncio.Task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with suppress(CallError):
            await task
        raise


class Resources:
    def __init__(self, ctx: Context, server: str, connection: str) -> None:
        self._ctx, self._server, self._connection = ctx, server, connection
        self.approved = False  # as a whole, so no single call asks
        self.created: list[Resource] = []
        self.reused: list[Resource] = []
        self.strays: list[str] = []

    async def _use(self, tool: str, resource: Resource, key: str, **fields: Any) -> Json:
        kit = self._ctx.kit
        arguments = {"connection_name": self._connection, "name": resource.name, **fields}
        found = await kit.find(f"{self._server}.{tool}")
        return value_of(await kit.call(found, arguments, f"{tool} {key}", self.approved))

    async def look_up(self, resource: Resource, key: str) -> Json | None:
        try:
            return await self._use(f"get_{resource.kind}", resource, key)
        except ToolError as error:
            if absent(error, resource.name):
                return None
            raise

    async def _create(self, resource: Resource, key: str, fields: Json) -> Json:
        tool = "start_vm" if resource.kind == "vm" else f"create_{resource.kind}"
        self.created.append(resource)  # unless it is refused, it may exist
        try:
            return await self._use(tool, resource, key, **fields)
        except ToolError as error:
            self.created.pop()
            if STRAY in str(error):
                self.strays.append(f"{resource} ({STRAY}{str(error).partition(STRAY)[2]})")
            raise

    async def ensure(self, resource: Resource, key: str, **fields: Any) -> Json:
        if (found := await self.look_up(resource, key)) is None:
            try:
                return await to_its_end(self._create(resource, key, fields))
            except ToolError as error:
                raced = taken(error, resource.name)
                if not raced or (found := await self.look_up(resource, f"{key}, again")) is None:
                    raise
        self.reused.append(resource)
        return found

    async def remove(self, resource: Resource, key: str) -> None:
        tool = "terminate_vm" if resource.kind == "vm" else f"delete_{resource.kind}"
        for pause in (*PAUSES, None):
            label = f"{key} {pause}"
            try:
                await self._use(tool, resource, label)
            except ToolError as error:
                if absent(error, resource.name) or not await self.look_up(resource, label):
                    break
                if pause is None:
                    raise
                await self._ctx.sleep(pause)
            else:
                break
        self.created.remove(resource)

    async def remove_all(self) -> list[str]:
        """Returns what is left. What came later may use what came before, so it goes first."""
        if self.strays:  # what it uses cannot be removed, and its key is the only way into it
            return [*self.strays, *map(str, self.created[::-1])]
        left: list[str] = []
        for resource in self.created[::-1]:
            try:
                if any(one.kind == "vm" for one in self.created if one != resource):
                    raise ToolError("the VM uses it")
                await self.remove(resource, "clean-up")
            except FatalError:
                raise
            except CallError as error:
                left.append(f"{resource} ({error})")
        return left
