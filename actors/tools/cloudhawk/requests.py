"""Makes an operation's request, and finds out what became of one that got no answer."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from ....events import Json
from ....events.content import dump
from ....events.errors import CallError, InputError, MissionlogError, ToolError, UnansweredError
from ...web.delivery import attach_evidence, get_evidence
from ..service import Service
from .operations import Operation
from .spider import STRAY, absent, spelled, taken

_QUERY = ("provider", "action", "force")
_HIDDEN = "Hidden for security."


def _fields(arguments: Any) -> Json:
    return arguments.model_dump(by_alias=True, exclude_none=True)


def _filled(path: str, fields: Json) -> str:
    return re.sub(r"\{(\w+)\}", lambda slot: quote(fields.pop(slot[1]), safe=""), path)


def _telling(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "", _HIDDEN)}


def named(in_cloud: str, name: str) -> bool:
    """There, a name is in lower case, is cut to 9 letters or more, and has a random end."""
    theirs, ours = (text.lower().replace("_", "-") for text in (in_cloud, name))
    stem = re.sub(r"-[0-9a-z]{20}$", "", theirs)
    return stem == ours or (stem != theirs and len(stem) >= 9 and ours.startswith(stem))


class Requester:
    def __init__(self, spider: Service, operation: Operation) -> None:
        self._spider, self._operation = spider, operation

    async def _send(self, method: str, path: str, fields: Json) -> Json:
        path = _filled(path, fields)
        query = {name: spelled(given) for name in _QUERY if (given := fields.pop(name, None))}
        if method == "GET":
            answer = await self._spider.ask(method, path, params=query | spelled(fields))
            return json.loads(dump(answer), object_hook=_telling)
        if connection := fields.pop("connection_name", None):
            body = {"ConnectionName": connection} | ({"ReqInfo": spelled(fields)} if fields else {})
        elif fields:
            body = spelled({self._operation.named: fields.pop("name"), **fields})
        else:
            body = None
        # Any value of a credential may be secret, and the answer holds them weakly encrypted.
        private = self._operation.name == "create_credential"
        answer = await self._spider.ask(
            method, path, params=query, json=body, extensions={"ticket": {"private": private}}
        )
        if answer.get("Result") == "false":
            raise ToolError('CB-Spider answered "Result": "false", so it did not succeed.')
        if private:
            answer.pop("KeyValueInfoList", None)
        return json.loads(dump(answer), object_hook=_telling)

    async def _look_up(self, arguments: Any) -> Json | None:
        fields = _fields(arguments)
        naming = {key: fields[key] for key in ("name", "connection_name") if key in fields}
        try:
            return await self._send("GET", self._operation.lookup, naming)
        except ToolError as error:
            if absent(error, arguments.name):
                return None
            raise

    async def _strays(self, arguments: Any) -> str:
        """CB-Spider can fail between making a VM and recording it."""
        if self._operation.name != "start_vm":
            return ""
        listed = await self._send("GET", "/allvm", {"connection_name": arguments.connection_name})
        unknown: list[Json] = listed.get("AllList", {}).get("OnlyCSPList", [])
        ids = [one["SystemId"] for one in unknown if named(one.get("NameId", ""), arguments.name)]
        return f"{STRAY}: {', '.join(ids)}." if ids else ""

    async def _check_preconditions(self, arguments: Any) -> None:
        operation = self._operation
        # CB-Spider would overwrite a record, and a check would take the older one for ours.
        if operation.method == "POST" and operation.lookup and await self._look_up(arguments):
            raise ToolError(f"'{arguments.name}' already exists. To replace it, delete it first.")
        with suppress(CallError):
            if strays := await self._strays(arguments):
                raise InputError(f"No second VM of this name is made. {strays}")

    async def _is_unchanged(self, arguments: Any, error: ToolError) -> bool:
        """Whether the request that CB-Spider answered with `error` is known to have no effect."""
        operation = self._operation
        if get_evidence(error) == "not_applied":
            return True
        if not operation.lookup:
            return False
        is_delete = operation.method == "DELETE"
        if (absent if is_delete else taken)(error, arguments.name):
            return True
        try:
            return (await self._look_up(arguments) is not None) == is_delete
        except CallError as lookup_error:
            raise UnansweredError(f"Looking the name up failed: {lookup_error}") from None

    async def run(self, arguments: Any) -> Json:
        operation = self._operation
        try:
            fields = _fields(arguments)
            await self._check_preconditions(arguments)
        except MissionlogError as error:  # a look-up with no response too: the write was not sent
            raise attach_evidence(ToolError(str(error)), "not_applied") from None
        secrets = [fields.get("vm_user_passwd")]
        if operation.name == "create_credential":
            secrets = [one["value"] for one in fields["key_value_info_list"]]
        try:
            return await self._send(operation.method, operation.path, fields)
        except (ToolError, UnansweredError) as error:
            failure = error
        message = str(failure)
        for secret in filter(None, secrets):
            message = message.replace(secret, "[hidden]")
        if isinstance(failure, UnansweredError):
            raise UnansweredError(message)
        if get_evidence(failure) != "not_applied":
            try:
                strays = await self._strays(arguments)
            except CallError as error:
                strays = f"{STRAY}: the cloud's own list could not be read. {error}"
            if strays:
                raise ToolError(f"{message} {strays}")
        try:
            is_unchanged = await self._is_unchanged(arguments, failure)
        except UnansweredError as error:
            raise UnansweredError(f"{message} {error}") from None
        raise attach_evidence(ToolError(message), "not_applied" if is_unchanged else "unknown")

    async def check(self, arguments: Any) -> Json | None:
        found = await self._look_up(arguments)
        if self._operation.method == "DELETE":
            return None if found else {"Result": "true"}
        if found is None and (strays := await self._strays(arguments)):
            raise ToolError(strays)
        spec = getattr(arguments, "spec_name", None)
        if found and spec and found.get("VMSpecName", spec).lower() != spec.lower():
            raise ToolError(f"A VM of this name exists, but its spec is {found['VMSpecName']}.")
        if found and self._operation.name == "create_key":
            found["Note"] = "The private key was lost with the answer. Delete and create it again."
        return found
