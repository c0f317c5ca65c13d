"""A step's model and tools as LangChain objects, which make a user's own graph durable."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextvars import copy_context
from typing import Any, cast, get_args
from zlib import crc32

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import PrivateAttr

from ...events import Json, branches
from ...events.content import describe
from ...events.errors import MISSHAPEN
from ...events.values import Body
from ..context import Context
from ..models.calls import Model
from ..models.conversation import Conversation
from ..models.finish_reasons import build_answer_error, get_finish_status, has_finish_status
from ..models.structured_output import (
    Method,
    OutputFormat,
    get_declared_schema,
    read_response_format,
)
from ..tools.catalog import spoken
from .actions import Action, of_tool


def _from_thread[T](ctx: Context, name: str, act: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Threads may share a branch, so calls that can run side by side need different names."""
    loop, context = ctx.work.loop, copy_context()
    if asyncio.events._get_running_loop() is loop:  # pyright: ignore[reportPrivateUsage]
        raise RuntimeError("In an async function, use ainvoke in place of invoke.")
    if branch := branches.current.get():
        context.run(branches.current.set, branch.child(name, context))
    return context.run(asyncio.run_coroutine_threadsafe, act(), loop).result()


def _short(value: object) -> str:
    """Enough to tell calls apart, the same on any machine, and too little to tell a secret."""
    return f"{crc32(ascii(value).encode()) & 0xFFFF:04x}"


def _declare_tool(tool: Any) -> tuple[Json, Json]:
    """Return LangChain's declaration, which the journal digests, and the one that is sent.

    LangChain's has lost the recursive parts of the schema.
    """
    declaration: Json
    source: Any = tool.tool_call_schema if isinstance(tool, BaseTool) else tool
    is_json_schema = isinstance(tool, BaseTool) and isinstance(source, dict)
    try:
        declaration = convert_to_openai_tool(tool)
    except MISSHAPEN:  # such as a reference that does not resolve
        if not is_json_schema:
            raise
        function: Json = {"name": tool.name, "description": tool.description, "parameters": source}
        declaration = {"type": "function", "function": function}
    schema: Any = tool.args_schema if is_json_schema else get_declared_schema(source)
    if not schema or "function" not in declaration or not (is_json_schema or "$defs" in schema):
        return declaration, declaration
    return declaration, declaration | {"function": declaration["function"] | {"parameters": schema}}


def _check_reply(reply: AIMessage, response_format: OutputFormat | None) -> None:
    """Raise unless `reply` is whole, since a graph takes any reply without calls as its answer."""
    if not has_finish_status(reply):  # the step has already acted on it, in an earlier release
        return
    status = get_finish_status(reply)
    if status != "complete" or reply.invalid_tool_calls:
        raise build_answer_error(reply, "malformed" if status == "complete" else status)
    if response_format and not reply.tool_calls:
        reply.additional_kwargs["parsed"] = response_format.parse_reply(reply)


class _Model(BaseChatModel):
    _ctx: Context = PrivateAttr()
    alias: str

    @property
    def _llm_type(self) -> str:
        return "missionlog"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Any:
        pairs = [_declare_tool(tool) for tool in tools]
        digested, sent = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        return self.bind(tools=digested, tool_versions=(digested, sent), **options)

    def with_structured_output(
        self,
        schema: Any = None,
        *,
        include_raw: bool = False,
        method: Method = "function_calling",
        strict: bool | None = None,
        **options: Any,
    ) -> Any:
        if method not in (methods := get_args(Method.__value__)):
            raise ValueError(f"method must be one of {methods}, not {method!r}.")
        if schema is None and method != "json_mode":
            raise ValueError(f"method={method!r} needs a schema.")
        if "tools" in options:
            raise ValueError("To combine tools with a format, use bind_tools(response_format=...).")
        output_format = OutputFormat(method, schema, strict)

        def parse_reply(reply: AIMessage) -> Any:
            parsed = error = None
            try:
                # An earlier release gave None for a reply with no call.
                if reply.tool_calls or has_finish_status(reply):
                    parsed = output_format.parse_reply(reply)
            except OutputParserException as caught:
                if not include_raw:
                    raise
                error = caught
            parts = {"raw": reply, "parsed": parsed, "parsing_error": error}
            return parts if include_raw else parsed

        # The journal knows the call as a forced tool call, whatever the method.
        if schema is not None:
            try:
                options["tools"] = [convert_to_openai_tool(schema)]
            except ValueError:  # a JSON Schema with no title
                options["tools"] = [output_format.function]
        bound = self.bind(**options, tool_choice="any", output_format_spec=output_format)
        return bound | RunnableLambda(parse_reply)

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        name = _short(messages[-1].content)
        return _from_thread(self._ctx, name, lambda: self._agenerate(messages, stop, **options))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        ctx, masker = self._ctx, self._ctx.work.writer.masker
        options = {
            name: value for name, value in (options | {"stop": stop}).items() if value is not None
        }
        options.pop("ls_structured_output_format", None)  # for tracing only
        digested_tools, sent_tools = options.pop("tool_versions", ([], []))
        output_format = cast(OutputFormat | None, options.pop("output_format_spec", None))
        terms = masker.digest(describe(options).encode(errors="replace"))
        conversation, asked = Conversation(masker), {"options": dict(options)}

        def body() -> Body:  # so that a replay can show what changed
            said = [
                [m.type, m.content, [(c["name"], c["args"]) for c in getattr(m, "tool_calls", ())]]
                for m in messages
            ]
            text = masker.mask_json(describe(asked | {"messages": said}).encode(errors="replace"))
            return ctx.work.writer.pack_body(text, len(text), series="model")

        for message in messages:
            conversation.add(message)
        provider = await ctx.work.resources.providers.get(self.alias)
        if options.get("tools") == digested_tools:  # unless `bind` has replaced them since
            options["tools"] = sent_tools
        if output_format:
            options.pop("tools", None)
            del options["tool_choice"]
        response_format = read_response_format(options.pop("response_format", None))
        if requested := output_format or response_format:
            options |= requested.build_options(provider.settings)
            if instruction := requested.build_instruction():  # not part of the digest
                conversation.messages.append(HumanMessage(instruction))
        model = Model(ctx, self.alias, provider, options.pop("tools", ()), **options)
        reply = await model.reply(conversation, None, body, options=terms)
        _check_reply(reply, response_format)
        return ChatResult(generations=[ChatGeneration(message=reply)])


class _Tool(BaseTool):
    _ctx: Context = PrivateAttr()
    _action: Action = PrivateAttr()

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> Any:
        return (tool_input,), {}  # or an argument named `config` would be taken for LangChain's

    def _run(self, arguments: dict[str, Any]) -> str:
        name = f"{self.name} {_short(arguments)}"
        return _from_thread(self._ctx, name, lambda: self._arun(arguments))

    async def _arun(self, arguments: dict[str, Any]) -> str:
        seen = await self._action.observe(arguments, None)
        if seen.failed:
            raise ToolException(seen.text)
        return seen.text


def model_of(ctx: Context, name: str) -> BaseChatModel:
    model = _Model(alias=ctx.work.model or name, cache=False)
    model._ctx = ctx  # pyright: ignore[reportPrivateUsage]
    return model


async def tools_of(ctx: Context) -> list[BaseTool]:
    actions = [of_tool(ctx, tool) for tool in (await ctx.kit.offer()).tools]
    tools: list[BaseTool] = []
    for name, action in zip(spoken([action.name for action in actions]), actions, strict=True):
        about: Any = {"description": action.description, "args_schema": action.schema}
        tools.append(tool := _Tool(name=name, handle_tool_error=True, **about))
        tool._ctx, tool._action = ctx, action  # pyright: ignore[reportPrivateUsage]
    return tools
