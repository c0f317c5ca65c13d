"""Reads the calls to OpenAI, Anthropic, Gemini and Bedrock models, streamed or not."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast
from urllib.parse import unquote

import orjson

from ...events import Json
from ...events.errors import MISSHAPEN
from .kinds import Api, messages_in

# What a server sends need not have the shape that its route promises.

# The counts of Gemini's Interactions API, and their names in `generateContent`
_INTERACTION_COUNTS = {
    "total_input_tokens": "promptTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
}
_EMBEDDING_COUNTS = (
    *("prompt_tokens", "total_tokens", "promptTokenCount"),
    *("inputTextTokenCount", "prompt_eval_count"),
)
_MODEL_IN_URL = re.compile(
    r"/model/(?:.*/)?([^/]+)/(?:invoke|converse)|/(?:models|deployments)/([^/:]+)"
)


@dataclass
class _Call:
    id: str | None = None
    name: str = ""
    arguments: list[str] = field(default_factory=list[str])


@dataclass
class Answer:
    model: str = ""
    text: list[str] = field(default_factory=list[str])
    calls: defaultdict[object, _Call] = field(default_factory=lambda: defaultdict(_Call))
    usage: Json = field(default_factory=dict[str, Any])
    is_usage_partial: bool = False  # the stream ended before its final token counts
    reasoning: list[str] = field(default_factory=list[str])

    def count_output_bytes(self) -> int:
        arguments = (piece for call in self.calls.values() for piece in call.arguments)
        pieces = [*self.text, *self.reasoning, *arguments]
        return sum(len(piece.encode()) for piece in pieces if type(piece) is str)

    def call(self, index: object, id: str | None, name: str | None, arguments: Any) -> None:
        call = self.calls[index]
        call.id, call.name = call.id or id, call.name or name or ""
        if arguments:
            is_text = isinstance(arguments, str)
            call.arguments.append(arguments if is_text else orjson.dumps(arguments).decode())

    def note(self, model: str | None, usage: Json | None) -> None:
        self.model = model or self.model
        self.usage |= {name: value for name, value in (usage or {}).items() if value is not None}


def _chat(answer: Answer, chunk: Any) -> None:
    answer.note(chunk.get("model"), chunk.get("usage") or chunk.get("x_groq", {}).get("usage"))
    for choice in chunk.get("choices") or ():
        message: Any = (
            {} if choice.get("index") else choice.get("delta") or choice.get("message") or {}
        )
        content: Any = message.get("content") or ""
        parts = cast(Any, content if type(content) is list else [{"text": content}])  # Mistral
        answer.text += [part.get("text", "") for part in parts]
        answer.reasoning.append(message.get("reasoning_content") or message.get("reasoning") or "")
        for call in message.get("tool_calls") or ():
            function = call.get("function", {})
            # Gemini's compatible route sends whole calls with no index.
            index = call.get("index", f"whole {len(answer.calls)}")
            answer.call(index, call.get("id"), function.get("name"), function.get("arguments"))


def _responses(answer: Answer, event: Any) -> None:
    whole = event.get("response", event)
    answer.note(whole.get("model"), whole.get("usage"))
    if event.get("type") == "response.output_text.delta":
        answer.text.append(event["delta"])
    elif "reasoning" in event.get("type", ""):
        answer.reasoning.append(event.get("delta", ""))
    items = [event["item"]] if event.get("type") == "response.output_item.done" else []
    if whole.get("output"):
        items = whole["output"]
        parts = (part for item in items if item["type"] == "message" for part in item["content"])
        answer.text = [part.get("text", "") for part in parts]
        answer.calls.clear()
    for item in items:
        if item["type"] == "function_call":
            answer.call(len(answer.calls), item.get("call_id"), item["name"], item["arguments"])


def _anthropic(answer: Answer, event: Any) -> None:
    message = event.get("message", event)
    answer.note(message.get("model"), message.get("usage"))
    if message.get("usage"):
        answer.is_usage_partial = event.get("type") == "message_start"
    if metrics := event.get("amazon-bedrock-invocationMetrics"):  # it has them for any model
        answer.usage.setdefault("input_tokens", metrics["inputTokenCount"])
        answer.usage.setdefault("output_tokens", metrics["outputTokenCount"])
    blocks = list(enumerate(message.get("content") or ()))
    if "content_block" in event or "delta" in event:
        blocks = [(event.get("index", 0), event.get("content_block") or event["delta"])]
    for index, block in blocks:
        answer.text.append(block.get("text", ""))
        answer.reasoning.append(block.get("thinking", ""))
        if "input" in block or "partial_json" in block:
            arguments = block.get("input") or block.get("partial_json")
            answer.call(index, block.get("id"), block.get("name"), arguments)


def _gemini(answer: Answer, chunk: Any) -> None:
    chunk = chunk.get("response", chunk)  # Code Assist wraps it
    answer.note(chunk.get("modelVersion"), chunk.get("usageMetadata"))
    for candidate in chunk.get("candidates", ())[:1]:
        has_output_count = "candidatesTokenCount" in answer.usage
        answer.is_usage_partial = not (has_output_count or candidate.get("finishReason"))
        for part in candidate.get("content", {}).get("parts", ()):
            answer.text.append("" if part.get("thought") else part.get("text", ""))
            if call := part.get("functionCall"):
                answer.call(len(answer.calls), call.get("id"), call["name"], call.get("args"))


def _read_interaction(answer: Answer, event: Any) -> None:
    whole = event.get("interaction", event)
    usage: Json = whole.get("usage") or {}
    counts = {name: usage.get(field) for field, name in _INTERACTION_COUNTS.items()}
    answer.note(whole.get("model"), counts)
    steps = list(enumerate(whole.get("steps") or whole.get("outputs") or ()))
    if steps:
        answer.text.clear()
        answer.calls.clear()
    elif step := event.get("step") or event.get("delta"):
        steps = [(event.get("index", 0), step)]
    for index, step in steps:
        if step["type"] in ("function_call", "arguments_delta"):
            answer.call(index, step.get("id"), step.get("name"), step.get("arguments"))
        elif step["type"] in ("model_output", "text"):
            answer.text += [part.get("text", "") for part in step.get("content") or [step]]


def _read_converse(answer: Answer, event: Any) -> None:
    answer.note(None, event.get("usage"))
    content: list[Any] = event.get("output", {}).get("message", {}).get("content", [])
    blocks = list(enumerate(content))
    if block := event.get("start") or event.get("delta"):
        blocks = [(event.get("contentBlockIndex", 0), block)]
    for index, block in blocks:
        answer.text.append(block.get("text", ""))
        if call := block.get("toolUse"):
            answer.call(index, call.get("toolUseId"), call.get("name"), call.get("input"))


def _read_embeddings(answer: Answer, body: Any) -> None:
    usage: Json = body.get("usage") or body.get("usageMetadata") or body
    token_count = next((usage[name] for name in _EMBEDDING_COUNTS if name in usage), None)
    if "predictions" in body:  # Vertex
        statistics = (one["embeddings"]["statistics"] for one in body["predictions"])
        token_count = int(sum(one["token_count"] for one in statistics))
    answer.note(
        body.get("model"), cast(Json, body.get("usage") or {}) | {"prompt_tokens": token_count}
    )


@dataclass(frozen=True)
class _Dialect:
    read: Callable[[Answer, Any], None]
    messages: str
    system: str


_DIALECTS: dict[Api, _Dialect] = {
    "chat": _Dialect(_chat, "messages", "system"),
    "responses": _Dialect(_responses, "input", "instructions"),
    "anthropic": _Dialect(_anthropic, "messages", "system"),
    "gemini": _Dialect(_gemini, "contents", "systemInstruction"),
    "interactions": _Dialect(_read_interaction, "input", "system_instruction"),
    "converse": _Dialect(_read_converse, "messages", "system"),
    "embeddings": _Dialect(_read_embeddings, "input", "system"),
}


def conversation_in(request: Any) -> Any:
    request = request.get("request", request)  # Code Assist wraps it
    return next((request[d.messages] for d in _DIALECTS.values() if d.messages in request), request)


def read_answer(api: Api, url: str, request: Json, response: bytes) -> Answer:
    in_url = _MODEL_IN_URL.search(unquote(url.partition("?")[0]))
    answer = Answer(str(request.get("model") or (in_url[1] or in_url[2] if in_url else "")))
    for message in messages_in(response):
        with suppress(*MISSHAPEN):
            _DIALECTS[api].read(answer, message)
    return answer


def _arguments(text: str) -> Any:
    try:
        return orjson.loads(text or "{}")
    except orjson.JSONDecodeError:
        return text


def model_call(api: Api, url: str, request: bytes, response: bytes) -> Json:
    asked: Json = next(iter(messages_in(request)), dict[str, Any]())
    answer, dialect = read_answer(api, url, asked, response), _DIALECTS[api]
    if api == "gemini" and isinstance(asked.get("request"), dict):  # Code Assist wraps it
        asked = asked["request"]
    messages = asked.get(dialect.messages, [])
    if api == "embeddings" and type(messages) is not str:
        messages = [{"role": "user", "content": orjson.dumps(messages or asked).decode()}]
    return {
        "api": api,
        "model": answer.model,
        "system": asked.get(dialect.system),
        "messages": [{"role": "user", "content": messages}]
        if isinstance(messages, str)
        else messages,
        "text": "".join(piece for piece in answer.text if type(piece) is str),
        "tool_calls": [
            {"id": call.id, "name": call.name, "arguments": _arguments("".join(call.arguments))}
            for call in answer.calls.values()
        ],
    }
