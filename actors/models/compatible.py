"""Chat Completions, for OpenAI and the servers that speak almost the same protocol.

LangChain writes the request and reads the answer. The stream between them is joined here: through
OpenAI's SDK, each few letters would cost more than their recording does.
"""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from functools import cached_property
from typing import Any, cast

import httpx2
import orjson
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.utils._merge import merge_lists
from langchain_openai import ChatOpenAI

from ...events import Json
from ..web.wire import LIMIT, Wire
from .conversation import ECHO
from .finish_reasons import classify_reason
from .responses_stream import read_responses_stream

_END_OF_STREAM = object()


class Refusal(Exception):
    def __init__(self, body: object) -> None:
        self.body = body


def _iterate_texts(field: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield a field's name and text for each part of `value`: a string, or typed parts."""
    if type(value) is str:
        yield field, value
    elif type(value) is list:
        for part in cast(list[Any], value):
            yield from _iterate_texts(field, part)
    elif type(value) is dict:
        part = cast(Json, value)
        if part.get("type") == "refusal":
            yield from _iterate_texts("refusal", part.get("refusal"))
        elif part.get("type") not in ("thinking", "reasoning", "reasoning_text"):
            yield from _iterate_texts(field, part.get("text") or part.get("value"))
    elif type(value) in (int, float):  # Cloudflare sends a numeric token as a number
        yield field, str(value)


class _Answer:
    """The deltas of a stream, as one."""

    def __init__(self) -> None:
        self._whole: Json = {}
        self.finish_reason: str | None = None
        self.is_terminated = False  # by `[DONE]`, or by a last event that has only the usage
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._details: list[Any] = []
        self._calls: list[Json] = []

    def add(self, event: Any) -> str:
        """Returns the text that is new."""
        if type(event) is list or event.get("error"):
            raise Refusal(cast(object, event))
        usage = event.get("usage") or cast(Json, event.get("x_groq") or {}).get("usage")
        self._whole = event | {"usage": usage or self._whole.get("usage")}
        choices: list[Json] = event.get("choices") or []
        choice: Json = next((one for one in choices if not one.get("index")), dict[str, Any]())
        if choice.get("error"):
            raise Refusal(choice)
        self.is_terminated = bool(usage and not choices and (self._texts or self._calls))
        self._add_finish_reason(choice)
        delta: Json = choice.get("delta") or {}
        if not delta and not (any(self._texts.get("content", ())) or self._calls):
            delta = choice.get("message") or {"content": choice.get("text")}
        new_text = ""
        # Groq, which refuses reasoning in a request, sends it under none of these names.
        for name in ("content", "refusal", "reasoning_content"):
            for field, text in _iterate_texts(name, delta[name]) if name in delta else ():
                self._texts[field].append(text)
                new_text += text if field == "content" else ""
        if details := delta.get("reasoning_details"):
            self._details = merge_lists(self._details, details) or []
        for part in delta.get("tool_calls") or ():
            self._add_call(part)
        if not delta.get("tool_calls") and (function := delta.get("function_call")):
            self._add_call({"index": 0, "function": function})
        return new_text

    def _add_finish_reason(self, choice: Json) -> None:
        """An abnormal reason overrides a normal one, whichever comes first."""
        reason, native_reason = choice.get("finish_reason"), choice.get("native_finish_reason")
        if not reason or reason == "null":
            return
        if classify_reason(native_reason) not in ("complete", "unknown"):  # of OpenRouter
            reason = native_reason
        if not self.finish_reason or classify_reason(self.finish_reason) == "complete":
            self.finish_reason = reason

    def infer_finish_reason(self, max_tokens: int | None) -> None:
        """Some servers end a whole answer with no `finish_reason`."""
        if self.is_terminated and not self.finish_reason:
            usage: Json = self._whole.get("usage") or {}
            is_truncated = max_tokens and (usage.get("completion_tokens") or 0) >= max_tokens
            self.finish_reason = "length" if is_truncated else "stop"

    def _add_call(self, part: Json) -> None:
        """Gemini gives neither index nor id, and Ollama has given every call the same index."""
        function: Json = part.get("function") or {}
        index, name, given = part.get("index"), function.get("name"), part.get("id")
        call = next((one for one in reversed(self._calls) if index in (one["index"], None)), None)
        if not call or (name and (index is None or (given and given != call["id"]))):
            call = dict[str, Any](index=index, id=given, name=name, arguments=[])
            self._calls.append(call)
        call["name"] = call["name"] or name
        if (text := function.get("arguments")) is not None:
            call["arguments"].append(text if type(text) is str else orjson.dumps(text).decode())
        if extra := part.get("extra_content"):
            call["extra"] = extra

    def joined(self) -> tuple[Json, Json]:
        """One chunk that holds it all, and what to send back with it."""
        texts = {name: "".join(parts) for name, parts in self._texts.items()}
        calls = [
            {
                "index": index,
                "id": call["id"],
                "function": {"name": call["name"], "arguments": "".join(call["arguments"])},
            }
            for index, call in enumerate(self._calls)
        ]
        echo: Json = {
            "reasoning_content": texts.get("reasoning_content"),
            "reasoning_details": self._details,
            "calls": {str(n): c["extra"] for n, c in enumerate(self._calls) if "extra" in c},
        }
        refusal = texts.get("refusal", "")
        content = "\n".join(filter(None, [texts.get("content"), refusal]))
        delta = {"role": "assistant", "content": content, "tool_calls": calls}
        reason = "refusal" if refusal.strip() else self.finish_reason
        chunk = self._whole | {"choices": [{"delta": delta, "finish_reason": reason}]}
        return chunk, {name: value for name, value in echo.items() if value}


async def _events(response: httpx2.Response) -> AsyncIterator[Any]:
    form = response.headers.get("content-type", "")
    if response.is_error:
        raise Refusal(response.content)
    if "event-stream" in form:
        async for event in httpx2.EventSource(response, max_event_size=LIMIT):
            if data := event.data.strip():
                yield _END_OF_STREAM if data == "[DONE]" else orjson.loads(data)
    elif "json" in form:  # a server may answer a request for a stream with one object
        yield orjson.loads(await response.aread())
        yield _END_OF_STREAM


class Compatible(ChatOpenAI):
    wire: Wire
    rejects_max_tokens: bool = False  # learned from a 400, since an alias hides the model

    @cached_property
    def _target(self) -> tuple[httpx2.URL, dict[str, str]]:
        client = self.root_async_client
        headers = {k: v for k, v in client.default_headers.items() if isinstance(v, str)}
        sent = {k: v for k, v in headers.items() if not k.lower().startswith("x-stainless")}
        sent |= {"Authorization": f"Bearer {client.api_key}", "Accept": "text/event-stream"}
        return httpx2.URL(f"{self.openai_api_base}/chat/completions"), sent

    def _use_responses_api(self, payload: Json) -> bool:
        if self.use_responses_api is not None:
            return self.use_responses_api
        # These take tools on the older route only with reasoning off, the default up to 5.5.
        effort = payload.get("reasoning_effort") or self.reasoning_effort
        pattern = r"gpt-5\.[6-9]" if effort in (None, "none") else r"gpt-5\.[4-9]"
        needs = bool(re.match(pattern, self.model_name) and payload.get("tools"))
        return needs or cast(Any, super())._use_responses_api(payload)

    def _request(self, messages: list[BaseMessage], options: Json) -> httpx2.Request:
        payload: Json = cast(Any, self)._get_request_payload(messages, **options)
        payload |= {"stream": True, "stream_options": {"include_usage": True}}
        payload |= payload.pop("extra_body", None) or {}
        # Ollama reads only the older name, and OpenAI's reasoning models only the newer.
        takes_newer_name = self.rejects_max_tokens or re.match(r"gpt-[5-9]|o\d", self.model_name)
        if "max_completion_tokens" in payload and not takes_newer_name:
            payload["max_tokens"] = payload.pop("max_completion_tokens")
        for message, sent in zip(messages, payload["messages"], strict=True):
            if isinstance(message, AIMessage) and (echo := message.additional_kwargs.get(ECHO)):
                sent |= {name: value for name, value in echo.items() if name != "calls"}
                for index, call in enumerate(sent.get("tool_calls", ())):
                    if extra := echo.get("calls", {}).get(str(index)):
                        call["extra_content"] = extra
        url, headers = self._target
        return httpx2.Request("POST", url, headers=headers, json=payload)

    async def complete(
        self, messages: list[BaseMessage], options: Json, hear: Callable[[str], None]
    ) -> list[ChatGenerationChunk]:
        if self._use_responses_api(options):
            return await read_responses_stream(self, messages, options, hear)
        request, answer, events = self._request(messages, options), _Answer(), 0
        try:
            async with aclosing(await self.wire.handle_async_request(request)) as response:
                response.request = request
                async for event in _events(response):
                    if event is _END_OF_STREAM:
                        answer.is_terminated = True
                    else:
                        hear(answer.add(event))
                        events += 1
        except httpx2.TransportError, orjson.JSONDecodeError:
            if not (answer.finish_reason or answer.is_terminated):  # otherwise the answer is whole
                raise
        limit = options.get("max_completion_tokens") or options.get("max_tokens")
        answer.infer_finish_reason(limit or self.max_tokens)
        whole, echo = answer.joined()
        chunk = cast(Any, self)._convert_chunk_to_generation_chunk(whole, AIMessageChunk, {})
        chunk.message.additional_kwargs = {ECHO: echo} if echo else {}
        return [chunk] if events else []
