"""Declares tools to a provider. Those that it would reject are reached through one dispatcher."""

import json
import re
from collections.abc import Sequence
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from ...events import Json
from ...events.errors import MISSHAPEN
from .providers import Provider
from .tool_schemas import convert_schema

DISPATCHER_NAME = "call_other_tool"
MAX_TOOL_COUNT = 128  # of OpenAI and Groq, and of some Gemini models
_ANTHROPIC_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def _declare_dispatcher(functions: list[Json]) -> Json:
    catalog = "\n".join(json.dumps(one, ensure_ascii=False) for one in functions)
    properties = {
        "name": {"type": "string", "description": f"The name of one of these tools:\n{catalog}"},
        "arguments": {
            "type": "object",
            "description": "The arguments, which must match that tool's parameters.",
            "additionalProperties": True,
        },
    }
    return {
        "name": DISPATCHER_NAME,
        "description": "Call one of the further tools that the parameter `name` lists.",
        "parameters": {"type": "object", "properties": properties, "required": list(properties)},
    }


def _convert_function(function: Json, provider: str) -> Json | None:
    """Return None if `provider` has no declaration for `function`."""
    try:
        parameters = convert_schema(function.get("parameters") or {}, provider)
    except MISSHAPEN:
        return None
    names = parameters["properties"]
    if provider == "anthropic" and not all(map(_ANTHROPIC_PROPERTY_NAME.fullmatch, names)):
        return None
    return function | {"parameters": parameters}


class ToolDeclarations:
    def __init__(self, provider: Provider, tools: Sequence[Any], dispatch_all: bool) -> None:
        """`tools` are in OpenAI's format. Any that is not a function is passed on unchanged."""
        self._provider, name = provider, provider.settings.provider
        self._native_tools: list[Any] = []
        direct, indirect = list[Json](), list[Json]()
        for tool in tools:
            if type(tool) is not dict or not (function := cast(Json, tool).get("function")):
                self._native_tools.append(tool)
            elif not dispatch_all and (converted := _convert_function(function, name)):
                direct.append(converted)
            else:
                indirect.append(function)
        capacity = MAX_TOOL_COUNT - len(self._native_tools)
        if name != "anthropic" and len(direct) + bool(indirect) > capacity:
            direct, indirect = direct[: capacity - 1], direct[capacity - 1 :] + indirect
        self._indirect_names = {function["name"] for function in indirect}
        self._functions = direct + ([_declare_dispatcher(indirect)] if indirect else [])

    def build_options(self, options: Json) -> Json:
        """Return `options` with the tools, as the provider's LangChain class takes them."""
        if not self._functions and not self._native_tools:
            return options
        choice: Any = options.get("tool_choice")
        if type(choice) is dict:
            choice = cast(Json, choice).get("function", choice).get("name")
        if choice in self._indirect_names:
            options = options | {"tool_choice": DISPATCHER_NAME}
        if self._provider.settings.provider == "gemini":
            return self._build_gemini_options(options)
        tools = [{"type": "function", "function": function} for function in self._functions]
        chat = cast(Any, self._provider.chat)
        return chat.bind_tools(tools + self._native_tools, **options).kwargs

    def _build_gemini_options(self, options: Json) -> Json:
        """LangChain's `bind_tools` would narrow each schema to Gemini's subset of OpenAPI."""
        from google.genai import types

        declarations = [
            types.FunctionDeclaration(
                name=function["name"],
                description=function.get("description") or None,
                parameters_json_schema=function["parameters"],
            )
            for function in self._functions
        ]
        tools = [types.Tool(function_declarations=declarations)] if declarations else []
        options = {key: value for key, value in options.items() if key != "parallel_tool_calls"}
        return options | {"tools": tools + self._native_tools}

    def unwrap_call(self, name: str, arguments: Json) -> tuple[str, Any]:
        """Return the name and the arguments of the tool that a model's call is for."""
        if name != DISPATCHER_NAME or not self._indirect_names:
            return name, arguments
        if type(arguments.get("name")) is not str or "arguments" not in arguments:
            raise ValueError(f"{DISPATCHER_NAME} needs 'name' and 'arguments'")
        return arguments["name"], arguments["arguments"]

    def wrap_calls(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        """Return `messages` with earlier calls as the model made them, through the dispatcher."""
        return list(map(self._wrap_message, messages)) if self._indirect_names else messages

    def _wrap_message(self, message: BaseMessage) -> BaseMessage:
        if isinstance(message, ToolMessage) and message.name in self._indirect_names:
            return message.model_copy(update={"name": DISPATCHER_NAME})
        if not isinstance(message, AIMessage):
            return message
        calls: list[Any] = list(message.tool_calls)
        for index, call in enumerate(calls):
            if call["name"] in self._indirect_names:
                arguments = {"name": call["name"], "arguments": call["args"]}
                calls[index] = call | {"name": DISPATCHER_NAME, "args": arguments}
        return message.model_copy(update={"tool_calls": calls})
