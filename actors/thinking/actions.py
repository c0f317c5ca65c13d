"""What a model is offered to do: MCP tools and other agents, in one form."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from ...events.content import dump
from ...events.errors import CallError, FatalError, ToolError
from ..context import Context
from ..tools.catalog import Tool
from ..tools.result_text import render_result
from ..tools.results import text_of
from ..tools.schemas import schema_of


class Observation(NamedTuple):
    text: str
    failed: bool = False
    views: Sequence[Any] = ()


class Action(NamedTuple):
    name: str
    description: str
    schema: dict[str, Any]
    perform: Callable[[dict[str, Any], str | None], Awaitable[Observation]]  # arguments, and a key

    async def observe(self, arguments: dict[str, Any], key: str | None) -> Observation:
        """An error goes back to the model, unless the step cannot go on."""
        try:
            return await self.perform(arguments, key)
        except FatalError:
            raise
        except CallError as error:
            return Observation(f"Error: {error}", failed=True)


def text_argument(name: str) -> dict[str, Any]:
    return {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}


def given_text(arguments: dict[str, Any], name: str) -> str:
    if not isinstance(text := arguments.get(name), str):
        raise ToolError(f"Give the argument '{name}', as a string.")
    return text


def of_tool(ctx: Context, tool: Tool) -> Action:
    async def call(arguments: dict[str, Any], key: str | None) -> Observation:
        result = await ctx.kit.call(tool, arguments, key)
        text = render_result(result) if tool.full_results else text_of(result)
        return Observation(text, views=await ctx.kit.views(tool, arguments, result, key))

    return Action(tool.full_name, tool.description, tool.schema, call)


def of_agent(ctx: Context, agent: str) -> Action:
    own = ctx.work.settings.agent(agent)

    async def ask(arguments: dict[str, Any], key: str | None) -> Observation:
        task = dump(arguments) if own.arguments else given_text(arguments, "task")
        answer = await ctx.ask(agent, task, key=key)
        return Observation(answer if isinstance(answer, str) else dump(answer))

    if own.arguments:
        return Action(agent, own.description, schema_of(own.arguments), ask)
    about = f"Give the agent {agent} a task. It sees nothing else of this conversation."
    return Action(f"ask_{agent}", f"{about} {own.description}".strip(), text_argument("task"), ask)
