"""A step's tools: those that its agent is granted, each call approved and journaled."""

import asyncio
import json
from typing import TYPE_CHECKING, Any, NamedTuple

from ...events import branches
from ...events.content import dump
from ...events.errors import CallError, FatalError, ToolError
from ...events.folds import Call
from ...events.masking import find_model_handles, handles_in, is_handle, live, remove_encoding_tags
from .. import approvals, model_handles
from ..documents import nearest
from ..kinds import Equipped
from ..web.delivery import attach_evidence
from .catalog import NOT_APPLIED, Tool, may_use, reaches
from .failures import ToolServerError
from .result_text import render_result
from .results import Result, as_result, views_in
from .secrets import concealed, map_declared, remove_declared

if TYPE_CHECKING:
    from ..context import Context


class Offer(NamedTuple):
    tools: list[Tool]
    troubles: list[str]  # of the servers that cannot be reached


def _accepted(name: str, result: Result, is_builtin: bool) -> Result:
    if result.get("isError"):
        # A tool may report an error halfway through its work.
        is_unchanged = is_builtin and result.get("_meta", {}).get(NOT_APPLIED)
        error = ToolError(render_result(result) or f"{name} reported an error.")
        raise attach_evidence(error, "not_applied" if is_unchanged else "unknown")
    return result


class Kit:
    def __init__(self, ctx: Context) -> None:
        work = self._work = ctx.work
        self._journal = ctx.journal
        own = work.settings.agent(work.step.assigned.agent)
        self._agent = own if isinstance(own, Equipped) else Equipped()
        chosen = work.resources.toolbox.chosen(ctx.chat.servers)
        self.servers = {n: server for n, server in chosen.items() if reaches(self._agent, n)}
        self._known: dict[str, dict[str, Tool]] = {}

    async def _of(self, server: str) -> dict[str, Tool]:
        """The list is journaled, so a resumed step meets the same schemas and effects."""
        if server in self._known:
            return self._known[server]

        async def ask(call: Call | None) -> list[dict[str, Any]]:
            tools = await self.servers[server].tools(self._work.ticket(call))
            return [vars(tool) for tool in tools if may_use(self._agent, tool)]

        key = f"missionlog: tools of {server}"
        listed = await self._journal.call("tools", server, "read", ask, key, kind="own")
        tools = {one["name"]: Tool(**one) for one in listed}
        if branches.current.get():  # inside a call it was not journaled
            self._known[server] = tools
        return tools

    async def offer(self) -> Offer:
        """The tools for a model. One server may be away, but not all."""
        offer = Offer([], [])
        for found in await asyncio.gather(*map(self._of, self.servers), return_exceptions=True):
            if isinstance(found, ToolError):
                offer.troubles.append(str(found))
            elif isinstance(found, BaseException):
                raise found
            else:
                offer.tools.extend(tool for tool in found.values() if "model" in tool.visibility)
        if offer.troubles and len(offer.troubles) == len(self.servers):
            raise ToolError(" ".join(offer.troubles))
        return offer

    async def find(self, name: str) -> Tool:
        server, _, short = name.partition(".")
        if server not in self.servers:
            hint = nearest(server, self.servers)
            raise ToolError(f"No tool server '{server[:100]}' is granted to this agent. {hint}")
        tools = await self._of(server)
        if short not in tools:
            hint = nearest(name, (tool.full_name for tool in tools.values()))
            raise ToolError(f"No tool '{name[:200]}' is granted to this agent. {hint}")
        return tools[short]

    async def _check_handles(self, tool: Tool, arguments: Any, may_restore: bool) -> list[str]:
        """Return the handles to restore in arguments that are not secret. Raises `ToolError`."""
        work, names = self._work, self.servers[tool.server].own.secret_arguments
        public = remove_declared(arguments, tool.schema, names)
        real = await model_handles.find_real_handles(
            work, find_model_handles(dump(public).encode())
        )
        secrets = await work.writer.read_secrets(real)
        allowed = {handle for handle, secret in secrets.items() if is_handle(secret)}
        if real and may_restore:
            allowed |= await model_handles.find_user_handles(work, real)
        for handle in (handle for handle in real if handle not in allowed):
            advice = "Leave it out, or pass it in an argument that is declared secret."
            message = model_handles.describe_refusal(
                handle, f"this call to {tool.full_name}", advice
            )
            raise attach_evidence(ToolError(message), "not_applied")
        return real

    async def _read_declared_secret(self, argument: str) -> str:
        """Return the value of a secret argument that holds handles. Raises `ToolError`."""
        writer, stored = self._work.writer, live(argument).encode()
        if is_handle(stored):  # the argument is the secret itself, not an encoding of it
            stored = remove_encoding_tags(stored)
        secret = await writer.reveal(stored)
        if is_handle(secret):  # the user typed a handle, which the model read in its escaped form
            secret = await writer.reveal(remove_encoding_tags(secret))
        for handle in await model_handles.find_real_handles(self._work, handles_in(secret)):
            error = ToolError(f"{handle} is a secret of another mission. Give its value again.")
            raise attach_evidence(error, "not_applied")
        return argument if secret == stored else secret.decode()

    async def _restore_handles(
        self, tool: Tool, arguments: Any, key: str | None, will_ask: bool
    ) -> tuple[Any, bool]:
        """Return the true arguments, and whether a model's handle became a secret in them."""
        names = self.servers[tool.server].own.secret_arguments
        public = remove_declared(arguments, tool.schema, names)
        if not (written := sorted(find_model_handles(dump(public).encode()))):
            return arguments, False

        async def decide(call: Call | None) -> list[int]:
            return list(map(written.index, await self._check_handles(tool, arguments, will_ask)))

        # It is journaled, since a bundle's replay has no secrets to decide by.
        key = key and f"{key} handles"
        indexes: list[int] = await self._journal.call(
            "handles", tool.full_name, "read", decide, key, kind="own"
        )
        secrets = await self._work.writer.read_secrets(written[index] for index in indexes)
        has_secret = not all(map(is_handle, secrets.values()))
        return model_handles.restore_value(self._work, arguments, secrets), has_secret

    async def call(
        self,
        tool: Tool,
        arguments: dict[str, Any],
        key: str | None = None,
        approved: bool = False,
        wait_for_settlement: bool = True,
    ) -> Result:
        """`approved`: it is part of a plan that a person has approved.

        With `wait_for_settlement`, a write whose tool gave no answer is held and raises nothing:
        a model could repeat it with other arguments, and a person in another mission.
        """
        work, server, name = self._work, self.servers[tool.server], tool.full_name
        try:
            encode = work.writer.dump_value if work.restores_arguments else dump
            text = encode(arguments).encode()
            arguments = json.loads(text)  # no later change escapes approval
        except (TypeError, ValueError, RecursionError) as error:
            raise ToolError(f"The arguments of {name} are not JSON: {error}") from None
        required: Any = tool.schema.get("required")
        if type(required) is list and (lacking := set(map(str, required)) - arguments.keys()):  # pyright: ignore
            raise ToolError(f"{name} needs the argument '{min(lacking)}'.")
        has_handles, has_secret = b"[secret" in text, False
        if has_handles and work.restores_arguments:
            will_ask = tool.approval and not approved
            arguments, has_secret = await self._restore_handles(tool, arguments, key, will_ask)
        declared, given = (tool.schema, server.own.secret_arguments), arguments
        with_handles: list[str] = []  # the values of secret arguments that hold handles

        def conceal(text: str) -> str:
            if (handle := concealed(text, work.writer.masker)) == text:
                with_handles.append(text)
            return handle

        def conceal_undeclared(text: str) -> str:
            if has_secret:  # the approval must show the restored value
                work.writer.masker.learn_declared(text.encode())
                return text
            return concealed(text, work.writer.masker)

        arguments = map_declared(given, *declared, conceal, conceal_undeclared)
        is_builtin = bool(server.own.builtin)

        async def send(call: Call | None) -> Result:
            # The list of tools may be older than the settings.
            asks = server.own.asks(server.own.effect_of(tool.name, tool.effect))
            if not may_use(self._agent, tool) or (asks and not tool.approval):
                error = ToolError(f"The settings no longer let this step call {name}.")
                raise attach_evidence(error, "not_applied")
            if has_handles:
                await self._check_handles(tool, given, False)
            secrets = {text: await self._read_declared_secret(text) for text in with_handles}
            sent = map_declared(given, *declared, lambda text: secrets.get(text, text))
            try:
                return _accepted(name, await server.call(tool, sent, work.ticket(call)), is_builtin)
            except ToolServerError as error:
                if wait_for_settlement:
                    attach_evidence(error, "unanswered")
                raise

        async def check(call: Call) -> tuple[Result] | None:
            found = await server.check(tool, arguments, work.ticket(call))
            result = _accepted(name, found, is_builtin)
            return (result,) if result["content"] else None

        if tool.approval and not approved:
            await approvals.obtain(
                work, self._journal, name, tool.effect, arguments, key, always_ask=has_secret
            )
        terms: Any = {
            "kind": "tool",
            "check": check if tool.checks else None,
            "wait_for_settlement": wait_for_settlement,
        }
        return as_result(await self._journal.call(name, arguments, tool.effect, send, key, **terms))

    async def views(
        self, tool: Tool, arguments: Any, result: Result, key: str | None = None
    ) -> list[dict[str, Any]]:
        """What a page can show of a result: its own `ui://` resources, and its tool's."""
        views = [{"tool": tool.full_name, "resource": one} for one in views_in(result)]
        if uri := tool.view:

            async def read(call: Call | None) -> Any:
                return await self.servers[tool.server].read(uri, self._work.ticket(call))

            try:
                key = key and f"{key} view"
                app = await self._journal.call("view", uri, "read", read, key, kind="own")
            except FatalError:
                raise
            except CallError:  # the log has the cause, and the result stands without its view
                return views
            about = {"tool": tool.full_name, "arguments": arguments, "result": result}
            views += [about | {"resource": one} for one in app["contents"][:1]]
        return views
