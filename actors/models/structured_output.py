"""Asks a model for a JSON value of a given schema, and parses its reply strictly."""

import json
import re
from typing import Any, Literal, NamedTuple, cast

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel

from ...events import Json
from .settings import ModelSettings
from .tool_schemas import convert_schema, normalize_schema

type Method = Literal["function_calling", "json_schema", "json_mode"]

_CODE_FENCE = re.compile(r"```(?:json)?\s*(.*)```", re.DOTALL)


def get_declared_schema(source: Any) -> Json | None:
    """Return the JSON Schema of a model class with its references, which LangChain would drop."""
    if isinstance(source, type) and issubclass(source, BaseModel):
        return source.model_json_schema()
    return None


def _supports_forced_call(settings: ModelSettings) -> bool:
    if settings.provider != "anthropic":
        return True
    from langchain_anthropic import chat_models

    return cast(Any, chat_models)._supports_forced_tool_choice(settings.model)


class OutputFormat(NamedTuple):
    method: Method
    source: Any  # a Pydantic class, a TypedDict, a JSON Schema, a function's declaration or None
    strict: bool | None = None

    @property
    def function(self) -> Json:
        """The schema as a function's `name` and `parameters`."""
        if type(source := self.source) is not dict:
            function = convert_to_openai_function(source)
            return function | {"parameters": get_declared_schema(source) or function["parameters"]}
        source = cast(Json, source)
        source = source.get("json_schema") or source.get("function") or source
        keys = ("schema", "parameters", "input_schema")
        parameters = next((source[key] for key in keys if key in source), source)
        name = re.sub(r"[^\w-]", "_", source.get("name") or source.get("title") or "Output")
        described = {key: source[key] for key in ("description", "strict") if key in source}
        return described | {"name": name, "parameters": parameters}

    def build_options(self, settings: ModelSettings) -> Json:
        provider = settings.provider
        function = None if self.source is None else self.function
        if function is None or self.method == "json_mode":  # Anthropic has no such mode
            return {} if provider == "anthropic" else {"response_format": {"type": "json_object"}}
        if self.method == "function_calling" and _supports_forced_call(settings):
            tools = [{"type": "function", "function": function}]
            return {"tools": tools, "tool_choice": "any"} | (
                {"strict": True} if self.strict else {}
            )
        schema = function["parameters"]
        is_object = schema.get("type") == "object" or "$ref" in schema
        function["parameters"] = (
            convert_schema(schema, provider) if is_object else normalize_schema(schema)
        )
        if self.strict and "strict" not in function:
            function = convert_to_openai_function(function, strict=True)
        function["schema"] = function.pop("parameters")
        return {"response_format": {"type": "json_schema", "json_schema": function}}

    def build_instruction(self) -> str | None:
        """JSON mode sends no schema, and OpenAI requires the word JSON in the prompt."""
        if self.method != "json_mode":
            return None
        if self.source is None:
            return "Answer with one JSON object and nothing else."
        schema = json.dumps(self.function["parameters"], ensure_ascii=False)
        return f"Answer with one JSON object of this schema and nothing else: {schema}"

    def parse_reply(self, reply: AIMessage) -> Any:
        """LangChain's parsers would complete partial JSON, and return None for a missing call."""
        text = reply.text.strip()
        try:
            if reply.tool_calls:
                if (name := reply.tool_calls[0]["name"]) != self.function["name"]:
                    raise ValueError(f"it calls the unknown tool {name}")
                return self._validate_value(reply.tool_calls[0]["args"])
            fenced = _CODE_FENCE.fullmatch(text)
            return self._validate_value(json.loads(fenced[1] if fenced else text))
        except ValueError as error:
            message = f"The model's answer does not match the requested format: {error}"
            raise OutputParserException(message, llm_output=text) from error

    def _validate_value(self, value: Any) -> Any:
        source = self.source
        if isinstance(source, type) and issubclass(source, BaseModel):
            return source.model_validate(value)
        if source is not None:
            from jsonschema import Draft202012Validator  # slow to import

            schema = normalize_schema(self.function["parameters"])
            if not isinstance(self.source, dict):  # LangChain's schema of a TypedDict omits null
                schema = {"type": "object", "required": schema.get("required", [])}
            for error in cast(Any, Draft202012Validator(schema)).iter_errors(value):
                raise ValueError(f"{error.json_path}: {error.message}")
        return value


def read_response_format(response_format: Any) -> OutputFormat | None:
    """Return the format that LangChain's option `response_format` stands for."""
    if response_format in (None, {"type": "text"}):
        return None
    if response_format == {"type": "json_object"}:
        return OutputFormat("json_mode", None)
    return OutputFormat("json_schema", response_format)
