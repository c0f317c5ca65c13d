"""`kind: code`: a model that writes Python, from which it calls its tools."""

import asyncio
import json
import re
import time
from typing import Any, cast

from ...events.content import dump
from ...events.errors import CallError, FatalError, ToolError
from ...events.folds import Call
from ..context import Context
from ..documents import nearest
from ..kinds import CodeSettings
from ..tools.catalog import Tool
from ..tools.result_text import render_omitted_blocks
from ..tools.results import value_of
from .actions import Action, Observation, given_text, text_argument
from .briefing import prompt
from .loop import settings_of, solve
from .recorded_results import find_recorded_result, load_earlier_masking

MAX_CALLS = 1_000
MAX_SLEEP = 60  # seconds
_NAMED = 20  # up to this many tools are named in the prompt
_FOUND = 5
_PROMPT = prompt("code")


def _search(tools: list[Tool], words: str) -> list[dict[str, Any]]:
    """The best few with their schemas, and the rest by name."""
    wanted = set(re.findall(r"[^\W_]+", words.lower()))

    def score(tool: Tool) -> int:
        name, about = tool.full_name.lower(), tool.description.lower()
        exact = 100 * (words.lower() in (name, tool.name.lower()))
        return exact + sum(3 * (word in name) + (word in about) for word in wanted)

    found = sorted((tool for tool in tools if score(tool) or not wanted), key=score, reverse=True)
    return [
        {"server": tool.server, "tool": tool.name}
        | ({"description": tool.description, "schema": tool.schema} if rank < _FOUND else {})
        for rank, tool in enumerate(found[: 30 if wanted else None])
    ]


class _Script:
    """One run of the model's code. Its calls are keyed by their order, which the code fixes."""

    def __init__(self, ctx: Context, tools: list[Tool], key: str) -> None:
        self._ctx, self._tools, self._key = ctx, tools, key
        self._count, self._slept = 0, 0.0
        self._views: dict[int, list[Any]] = {}
        self._omitted_blocks: dict[int, str] = {}

    def _next(self) -> tuple[int, str]:
        self._count += 1
        if self._count > MAX_CALLS:
            raise ToolError(f"A script may make {MAX_CALLS:,} calls.")
        return self._count, f"{self._key} part {self._count}"

    def _find(self, server: str, name: str) -> Tool:
        servers = self._ctx.kit.servers
        for one in servers.values():
            if url := (one.own.address or "").rstrip("/"):
                shown = self._ctx.work.writer.masker.veil(url)
                server = one.name if server.rstrip("/") in (url, shown) else server
        for tool in self._tools:
            if tool.server == server and name in (tool.name, tool.full_name):
                return tool
        if server not in servers:
            raise ToolError(f"No server '{server[:200]}' is granted. {nearest(server, servers)}")
        hint = nearest(name, (tool.name for tool in self._tools if tool.server == server))
        raise ToolError(f"{server} has no tool '{name[:200]}'. {hint}")

    async def mcp_call(self, server_or_url: Any, tool: Any, arguments: Any = None) -> Any:
        (number, key), kit = self._next(), self._ctx.kit
        if not isinstance(arguments := arguments or {}, dict):
            raise ToolError("The arguments must be a dict.")
        found, given = self._find(str(server_or_url), str(tool)), cast(dict[str, Any], arguments)
        try:
            given = json.loads(self._ctx.work.writer.dump_value(given))
        except (TypeError, ValueError, RecursionError) as error:
            raise ToolError(f"The arguments are not JSON: {error}") from None
        recorded = find_recorded_result(self._ctx, key)
        result = await kit.call(found, given, key)
        self._views[number] = await kit.views(found, given, result, key)
        if found.full_results and (omitted := render_omitted_blocks(result)):
            self._omitted_blocks[number] = f"\n[{found.full_name} also returned:]\n{omitted}"
        if recorded and (earlier := await load_earlier_masking(self._ctx, recorded, result)):
            return value_of(earlier, blocks=False)
        # The code is the model's, so it gets no secret that it could print in another form.
        value = dump(value_of(result, blocks=False)).encode()
        return json.loads(self._ctx.work.writer.masker.veil_json(value))

    async def mcp_parallel(self, calls: Any) -> list[Any]:
        async def one(call: Any) -> Any:
            try:
                return await self.mcp_call(*call)
            except FatalError:
                raise
            except CallError as error:
                return {"error": self._ctx.work.writer.masker.veil(str(error))}

        calls = list(calls)
        if len(calls) > MAX_CALLS or not all(
            type(call) in (list, tuple) and len(call) in (2, 3) for call in calls
        ):
            raise ToolError(f"Give a list of up to {MAX_CALLS:,} of (server, tool, arguments).")
        return await asyncio.gather(*map(one, calls))

    async def search_tools(self, words: Any = "") -> list[dict[str, Any]]:
        return _search(self._tools, str(words))

    async def clock(self, pause: float) -> float:
        """Wait, and tell the time. After a crash it tells the same, so the code does the same."""
        if self._slept + pause > MAX_SLEEP:
            raise ToolError(f"A script may sleep for {MAX_SLEEP} s in all.")
        self._slept += pause

        async def wait(call: Call | None) -> float:
            await asyncio.sleep(pause)
            return time.time()

        return await self._ctx.journal.call(
            "clock", None, "read", wait, self._next()[1], kind="own"
        )

    async def run(self, code: str) -> Observation:
        ctx, outcome = self._ctx, None
        # Where a limit stops a script depends on the machine, so a finished one never runs again.
        if not ctx.journal.pass_over(self._key):
            functions = (self.mcp_call, self.mcp_parallel, self.search_tools)
            printed, failed = await ctx.work.resources.sandbox.run(
                code,
                {function.__name__: function for function in functions},
                self.clock,
                ctx.work.writer.masker,
                seed=f"{ctx.mission_id} {ctx.work.path} {self._key}",
                seconds=cast(CodeSettings, settings_of(ctx)).script_seconds,
            )
            views = [view for _, found in sorted(self._views.items()) for view in found]
            printed += "".join(text for _, text in sorted(self._omitted_blocks.items()))
            outcome = Observation(printed, failed, views)

        async def keep(call: Call | None) -> Observation | None:
            return outcome

        kept = await ctx.journal.call("script", None, "read", keep, self._key, kind="own")
        return Observation(*kept)


def _servers(ctx: Context, tools: list[Tool]) -> str:
    lines = ["Servers:"]
    for name, server in ctx.kit.servers.items():
        names = [tool.name for tool in tools if tool.server == name]
        url = f" ({server.own.url})" if ctx.chat.servers and server.own.url else ""
        listed = ", ".join(names) if len(tools) <= _NAMED else f"{len(names)} tools"
        lines.append(f"{name}{url}: {listed}")
    return "\n".join(lines)


async def run(ctx: Context) -> str | None:
    tools, troubles = await ctx.kit.offer()

    async def run_python(arguments: dict[str, Any], key: str | None) -> Observation:
        return await _Script(ctx, tools, str(key)).run(given_text(arguments, "code"))

    action = Action("run_python", "Run Python.", text_argument("code"), run_python)
    return await solve(ctx, [action], [_PROMPT, _servers(ctx, tools), *troubles])
