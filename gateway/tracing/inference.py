"""The GenAI attributes of one request to a model."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from ...events import Json
from ...events.errors import MISSHAPEN
from ..traffic.kinds import Api, api_of, messages_in
from ..traffic.models import model_call
from . import messages

# What a client or a server sends need not have the shape that its route promises.
_BY_HOST = {
    "openai.azure.com": "azure.ai.openai",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.perplexity.ai": "perplexity",
    "api.x.ai": "x_ai",
}
_BY_API: dict[Api, str] = {
    "anthropic": "anthropic",
    "gemini": "gcp.gemini",
    "interactions": "gcp.gemini",
    "converse": "aws.bedrock",
}
_OPERATIONS: dict[Api, str] = {"gemini": "generate_content", "embeddings": "embeddings"}
_OPTIONS: dict[str, tuple[type, tuple[str, ...]]] = {
    "temperature": (float, ("temperature",)),
    "top_p": (float, ("top_p", "topP")),
    "max_tokens": (
        int,
        ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"),
    ),
}


def _reasons(api: Api, event: Any) -> list[Any]:
    whole = event.get("response", event)
    if api == "anthropic":
        return [event.get("delta", event)["stop_reason"]]
    if api == "responses":
        cut_short = whole.get("incomplete_details")
        return [cut_short["reason"] if cut_short else whole["status"]]
    if api == "gemini":
        return [candidate.get("finishReason") for candidate in whole["candidates"]]
    return [choice.get("finish_reason") for choice in event["choices"]]


def _finish_reasons(api: Api, response: bytes) -> list[str]:
    for event in reversed(messages_in(response)):
        with suppress(*MISSHAPEN):
            if found := [one[:100] for one in _reasons(api, event) if one and type(one) is str]:
                return found
    return []


def _asked(url: str, request: bytes) -> Json:
    found: Json = {}
    with suppress(*MISSHAPEN):
        body = messages_in(request)[0]
        in_url = re.search(r"/models/([^/:%?]+)", url)
        if model := body.get("model") or (in_url and in_url[1]):
            found["gen_ai.request.model"] = str(model)[:200]
        options = body.get("request", body).get("generationConfig", body)
        for name, (kind, spellings) in _OPTIONS.items():
            for value in map(options.get, spellings):
                if type(value) in (int, float):
                    found[f"gen_ai.request.{name}"] = kind(value)
    return found


def attributes(url: str, usage: Json, request: bytes, response: bytes, content: bool) -> Json:
    api = api_of(url) or "chat"
    host = ""
    with suppress(ValueError):
        host = urlsplit(url).hostname or ""
    by_host = (name for ending, name in _BY_HOST.items() if host.endswith(ending))
    reasons = _finish_reasons(api, response)
    found = _asked(url, request) | {
        "gen_ai.operation.name": _OPERATIONS.get(api, "chat"),
        "gen_ai.provider.name": next(by_host, _BY_API.get(api, "openai")),
        "gen_ai.response.model": usage.get("model") or None,
        "gen_ai.response.finish_reasons": reasons or None,
        "gen_ai.usage.input_tokens": usage.get("input_tokens"),
        "gen_ai.usage.output_tokens": usage.get("output_tokens"),
        "missionlog.usage.usd": usage.get("usd"),
    }
    if content:
        with suppress(*MISSHAPEN):
            call = model_call(api, url, request, response)
            if said := [*filter(None, [call["text"]]), *call["tool_calls"]]:
                found["gen_ai.output.messages"] = messages.output(
                    said, next(iter(reasons), "error")
                )
            found["gen_ai.system_instructions"] = messages.instructions(call["system"])
            found["gen_ai.input.messages"] = messages.inputs(call["messages"])
    return found
