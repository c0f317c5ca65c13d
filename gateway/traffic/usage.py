"""Counts the tokens of one model call, and prices them."""
# genai-prices is imported on first use, since it loads its whole price table.

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ...events import Json
from ...events.errors import MISSHAPEN
from ...events.values import Usage
from .kinds import Api
from .models import Answer, read_answer

if TYPE_CHECKING:
    from genai_prices import Usage as TokenCounts

BYTES_PER_TOKEN = 4
_BASE64_RUN = re.compile(rb"[A-Za-z0-9+/]{1000,}")  # media and signatures are not billed as text
# The provider and the API flavor under which genai-prices knows each API's usage object
_EXTRACTORS: dict[Api, tuple[str, str]] = {
    "chat": ("openai", "chat"),
    "responses": ("openai", "responses"),
    "anthropic": ("anthropic", "default"),
    "gemini": ("google", "default"),
    "interactions": ("google", "default"),
    "converse": ("aws", "default"),
    "embeddings": ("openai", "embeddings"),
}


def _select_usage_events(response: bytes) -> bytes:
    """Most events of a stream say nothing of usage, and need not be parsed."""
    if not response.startswith((b"data", b"event")):
        return response
    first, *rest = response.split(b"\n\n")
    selected = [event for event in rest[:-1] if b'_tokens"' in event or b"TokenCount" in event]
    return b"\n\n".join([first, *selected, *rest[-1:]])


def _include_reasoning(usage: Json) -> Json:
    """xAI and Gemini's compatible route leave reasoning out of `completion_tokens`."""
    with suppress(*MISSHAPEN):
        details: Json = usage.get("completion_tokens_details") or {}
        completion, reasoning = usage["completion_tokens"], details.get("reasoning_tokens") or 0
        by_total = usage.get("total_tokens", 0) - usage["prompt_tokens"]
        separate = completion + reasoning if reasoning > completion else completion
        return usage | {"completion_tokens": max(by_total, separate)}
    return usage


def _extract_counts(api: Api, answer: Answer) -> TokenCounts | None:
    from genai_prices import data_snapshot

    provider_id, flavor = _EXTRACTORS[api]
    usage = _include_reasoning(answer.usage) if api == "chat" else answer.usage
    body = {"model": "", "modelVersion": "", "usage": usage, "usageMetadata": usage}
    with suppress(*MISSHAPEN):
        provider = data_snapshot.get_snapshot().find_provider(None, provider_id, None)
        counts = provider.extract_usage(body, api_flavor=flavor)[1]
        if counts.input_tokens or counts.output_tokens:
            return counts
    return None


def _estimate_counts(reported: TokenCounts | None, request: bytes, answer: Answer) -> TokenCounts:
    """Complete the `reported` counts from the size of the request and of the output so far."""
    from genai_prices import Usage as TokenCounts

    output_tokens = math.ceil(answer.count_output_bytes() / BYTES_PER_TOKEN)
    if reported and reported.input_tokens:
        missing = max(output_tokens - (reported.output_tokens or 0), 0)
        return reported + TokenCounts(output_tokens=missing)
    input_tokens = math.ceil(len(_BASE64_RUN.sub(b"", request)) / BYTES_PER_TOKEN)
    return TokenCounts(input_tokens=input_tokens, output_tokens=output_tokens)


def _get_reported_cost(url: str, usage: Json) -> float | None:
    """OpenRouter reports its charge. With the user's own provider key, that is only its fee."""
    if not re.match(r"https://([\w-]+\.)?openrouter\.ai[:/]", url) and "is_byok" not in usage:
        return None  # another server's `cost` may be in any unit
    with suppress(*MISSHAPEN):
        upstream = usage["cost_details"]["upstream_inference_cost"] if usage.get("is_byok") else 0
        if 0 <= (cost := float(usage["cost"] + upstream)) < math.inf:
            return cost
    return None


def _look_up_cost(api: Api, url: str, models: Sequence[str], counts: TokenCounts) -> float | None:
    """At an unknown address, such as a company's gateway, the model's list price applies."""
    from genai_prices import calc_price, data_snapshot

    provider_ids: list[str | None] = [_EXTRACTORS[api][0], None]
    if re.search(r"/model/.+/(invoke|converse)", url):
        provider_ids.insert(0, "aws")
    with suppress(LookupError):
        seller = data_snapshot.get_snapshot().find_provider(None, None, url.partition("?")[0])
        provider_ids = [seller.id]
    for provider_id in provider_ids:
        for model in models:
            with suppress(*MISSHAPEN):
                return float(calc_price(counts, model, provider_id=provider_id).total_price)
    return None


def compute_usage(
    api: Api,
    url: str,
    model: str,
    request: bytes,
    response: bytes,
    price: Sequence[float] | None = None,
) -> Usage:
    """`model` is the requested one. `price` is USD per million input and output tokens."""
    requested: dict[str, Any] = {"model": model}
    answer = read_answer(api, url, requested, _select_usage_events(response))
    counts = _extract_counts(api, answer)
    is_estimated = counts is None or answer.is_usage_partial
    if counts is None or is_estimated:
        answer = read_answer(api, url, requested, response)
        counts = _estimate_counts(counts, request, answer)
    input_tokens, output_tokens = int(counts.input_tokens or 0), int(counts.output_tokens or 0)
    name = str(answer.model)[:200]
    if price:
        usd = (input_tokens * price[0] + output_tokens * price[1]) / 1e6
    elif (usd := _get_reported_cost(url, answer.usage)) is None:
        # Bedrock prices the ID in its URL, which differs from the name in the response.
        in_url = [read_answer(api, url, {}, b"").model] if "/model/" in url else []
        usd = _look_up_cost(api, url, [*in_url, name], counts)
    return Usage(
        model=name,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        usd=usd,
        estimated=is_estimated or None,
    )
