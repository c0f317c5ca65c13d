"""Reads a provider's error: whether to try again and when, or whom to tell."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Literal, cast

import orjson
from langchain_core.exceptions import ContextOverflowError

from ...events.errors import CallError, FatalError
from ...events.failures import summarise
from ..web.wire import OverLimit, Passage

_OVERFLOW = re.compile(
    "maximum context length|exceeds the context window|context_length_exceeded|prompt is too long"
    "|request_too_large|input token count.*exceeds|reduce the length of the messages"
    "|exceeds the available context size"
)
_NO_CREDIT = re.compile("insufficient_quota|PerDay|enforced_spend_limit_reached")
_REFUSED = re.compile("invalid_request|authentication|permission|not_found")
# LangChain raises the error of a failed Responses stream as a ValueError that has only text.
_TRANSIENT_CODE = re.compile("rate_limit_exceeded|server_is_overloaded|slow_down|server_error")

type RejectedPart = Literal["route", "max_tokens", "thinking", "tools"]

# No provider has a code for each of these.
_REJECTED_PARTS: dict[RejectedPart, re.Pattern[str]] = {
    "route": re.compile("v1/responses"),
    "max_tokens": re.compile("max_tokens.*max_completion_tokens"),
    "thinking": re.compile(r"(?i)thinking.*(signature|block|prefix)|(signature|prefix).*thinking"),
    "tools": re.compile(
        r"invalid_function_parameters|schema for function|input_schema|function_declarations"
        r"|\btools(\[\d|\.\d)|'tools'.*(too long|maximum)"
    ),
}


class Overflow(CallError, ContextOverflowError):
    """The conversation does not fit the model."""


class MalformedCall(CallError):
    """The provider refused a tool call that its model wrote."""


class RejectedRequestError(FatalError):
    """The provider rejected a `part` of the request that can be sent in another form."""

    part: RejectedPart


class Passing(CallError):
    """Another try may succeed. `wait` is what the provider asked for."""

    wait: float | None = None


def _error_in(body: Any) -> dict[str, Any]:
    if isinstance(body, bytes):
        try:
            body = orjson.loads(body)
        except orjson.JSONDecodeError:
            body = body.decode(errors="replace")
    if isinstance(body, list) and body:  # as Gemini wraps it
        body = cast(Any, body[0])
    if isinstance(body, dict):
        body = cast(Any, body).get("error") or cast(Any, body)
    return cast(dict[str, Any], body) if isinstance(body, dict) else {"message": body}


def _asked_wait(trip: Passage, text: str) -> float | None:
    after = trip.headers.get("retry-after", "")
    with suppress(ValueError):
        return float(trip.headers.get("retry-after-ms", "")) / 1000
    with suppress(ValueError):
        return float(after)
    with suppress(ValueError):
        # Relative to the server's own clock, if it is given, since the local one may be wrong.
        date = trip.headers.get("date")
        response_time = parsedate_to_datetime(date).timestamp() if date else time.time()
        return parsedate_to_datetime(after).timestamp() - response_time
    delay = re.search(r"(?:retryDelay': '|try again in )(\d+\.?\d*)s", text)
    return delay and float(delay[1])


def diagnose(error: Exception, trip: Passage, who: str, keyless: bool) -> CallError:
    if trip.broken:
        kind = FatalError if isinstance(trip.broken, OverLimit) else Passing
        return kind(f"{who} gave no answer: {trip.broken}")
    # An error within a stream comes under status 200, and only the SDK has seen it.
    body = trip.refusal or getattr(error, "body", None) or getattr(error, "details", None)
    if not body and trip.status < 400:
        summary = summarise(error)[:500]
        if _OVERFLOW.search(summary):
            body = {"message": summary, "code": 400}
        elif _TRANSIENT_CODE.search(summary):
            body = {"message": summary, "code": 429 if "rate_limit" in summary else 500}
        else:
            kind = Passing if getattr(error, "is_retryable", False) else FatalError
            return kind(f"{who} failed: {summary}")
    problem = _error_in(body or b"")
    text, code, status = str(problem), problem.get("code"), trip.status
    if status < 400:
        status = code if type(code) is int else 400 if _REFUSED.search(text) else 500
    message = f"{who} answered {status}: {str(problem.get('message') or '')[:500]}".strip()
    if code == "tool_use_failed":
        return MalformedCall(f"{problem.get('message')} {problem.get('failed_generation', '')}")
    if status == 413 or _OVERFLOW.search(text):
        return Overflow(message)
    # OpenRouter's 402 has Retry-After while requests in flight reserve the credit.
    is_transient = status in (408, 409, 429) or (status == 402 and "retry-after" in trip.headers)
    if (is_transient or status >= 500) and not _NO_CREDIT.search(text):
        passing = Passing(message)
        passing.wait = _asked_wait(trip, text)
        return passing
    for part, pattern in _REJECTED_PARTS.items():
        if status in (400, 404, 422) and pattern.search(text):
            rejection = RejectedRequestError(message)
            rejection.part = part
            return rejection
    if status in (401, 403) and keyless:
        message += " No key was sent: set LLM_API_KEY, or the model's api_key_env."
    return FatalError(message)
