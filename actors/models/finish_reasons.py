"""Classifies why a model stopped. Only a reason known to be normal makes a reply an answer."""

from typing import Any, Literal, cast

from langchain_core.messages import AIMessage

from ...events.errors import IncompleteAnswerError

type FinishStatus = Literal[
    "complete", "truncated", "refused", "malformed", "overflow", "interrupted", "unknown"
]

STATUS_KEY = "finish_status"  # in `response_metadata`. Replies of formats 1 to 3 lack it

# LangChain's normalized reasons, and those of providers that it reports as `other` or `error`
_REASONS: dict[FinishStatus, str] = {
    "complete": "stop tool_call tool_calls function_call tool_use eos eos_token end end_turn"
    " stop_sequence complete completed finished",
    "truncated": "length max_tokens max_output_tokens token_limit",
    "refused": "refusal content_filter content_filtered sensitive safety recitation blocklist"
    " prohibited_content spii guardrail_intervened error_toxic model_armor",
    "malformed": "malformed_function_call malformed_response unexpected_tool_call"
    " too_many_tool_calls malformed_tool_use malformed_model_output",
    "overflow": "context_exceeded model_length model_context_window_exceeded",
    "interrupted": "error abort aborted cancelled timeout network_error"
    " insufficient_system_resource",
}
_STATUSES: dict[str, FinishStatus] = {
    reason: status for status, reasons in _REASONS.items() for reason in reasons.split()
}
_TOOL_CALL_REASONS = ("tool_calls", "tool_use", "function_call")
_ERROR_MESSAGES: dict[FinishStatus, str] = {
    "truncated": "The model reached its output limit before the end of its answer."
    " Raise max_tokens.",
    "refused": "The model refused to answer ({reason}).",
    "malformed": "The model wrote a malformed tool call ({reason}).",
}


def classify_reason(reason: object) -> FinishStatus:
    # Gemini's compatible endpoint sends `function_call_filter: MALFORMED_FUNCTION_CALL`.
    return _STATUSES.get(str(reason).rpartition(":")[2].strip().lower(), "unknown")


def classify_reply(metadata: dict[str, Any], has_tool_calls: bool) -> FinishStatus:
    normalized, reason = metadata.get("normalized_finish_reason"), metadata.get("finish_reason")
    status = classify_reason(reason if normalized in ("other", "error") else normalized)
    if status == "complete" and reason in _TOOL_CALL_REASONS and not has_tool_calls:
        return "malformed"  # the server could not parse the call
    return status


def has_finish_status(reply: AIMessage) -> bool:
    return STATUS_KEY in reply.response_metadata


def get_finish_status(reply: AIMessage) -> FinishStatus:
    metadata = reply.response_metadata
    if has_finish_status(reply):
        return metadata[STATUS_KEY]
    if reply.text.strip() and not reply.tool_calls and not reply.invalid_tool_calls:
        return classify_reply(metadata, has_tool_calls=False)
    # An earlier release went on after any other reason, so a resumed step must do the same.
    status = classify_reason(metadata.get("normalized_finish_reason"))
    return status if status in ("refused", "truncated") else "complete"


def build_answer_error(reply: AIMessage, status: FinishStatus) -> IncompleteAnswerError:
    reason = reply.response_metadata.get("finish_reason") or "blocked prompt"
    unknown = "The model stopped with the finish reason '{reason}', so its answer may be partial."
    message = _ERROR_MESSAGES.get(status, unknown).format(reason=reason)
    blocks = cast(list[Any], reply.content) if isinstance(reply.content, list) else []
    parts = [cast(dict[str, Any], block) for block in blocks if type(block) is dict]
    refusals = [str(part["refusal"]) for part in parts if "refusal" in part]
    text = " ".join([str(reply.text), *refusals]).strip()
    if text:
        message += f" It wrote: {text[:1_000]}" + " [...]" * (len(text) > 1_000)
    error = IncompleteAnswerError(message)
    error.text = text
    return error
