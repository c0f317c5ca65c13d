"""Turns a failed MCP request into an error that carries the evidence about its effect."""

import httpx2
from mcp import MCPError
from mcp.types import (
    CONNECTION_CLOSED,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    REQUEST_TIMEOUT,
)
from pydantic import ValidationError

from ...events.errors import CallError, ToolError, UnansweredError
from ...events.failures import summarise
from ..documents import explain
from ..web.delivery import attach_evidence
from ..web.wire import Passage

_NO_RESPONSE_CODES = (CONNECTION_CLOSED, PARSE_ERROR, REQUEST_TIMEOUT)  # a proxy may send these too
# INVALID_REQUEST is absent: the SDK reports it for a 202, and for an unknown content type.
_NOT_DISPATCHED_CODES = (METHOD_NOT_FOUND, INVALID_PARAMS)


class ToolServerError(ToolError):
    """A server or a proxy failed after it received the call, so the tool's outcome is unknown."""


def classify_failure(server_name: str, error: Exception, passage: Passage) -> CallError:
    """`error` is what the SDK raised, and `passage` describes the HTTP requests of the call."""
    subject, status = f"Tool server '{server_name}'", passage.status
    has_own_text = status < 400 or b'"jsonrpc"' in passage.refusal
    message = f"{subject} answered: {error}" if has_own_text else f"{subject} answered {status}."
    if passage.is_undelivered and isinstance(passage.broken, httpx2.ConnectError):
        message = f"{subject} cannot be reached: {passage.broken}"
        return attach_evidence(ToolError(message), "not_applied")
    if passage.is_undelivered and status:
        return attach_evidence(ToolError(message), "not_applied")
    if status >= 500:
        return attach_evidence(ToolServerError(message), "unknown")
    if status < 300 and isinstance(error, MCPError) and error.code not in _NO_RESPONSE_CODES:
        # With a second POST the call has had an earlier round, in which the tool ran.
        if error.code in _NOT_DISPATCHED_CODES and passage.delivered_post_count <= 1:
            return attach_evidence(ToolError(message), "not_applied")
        return attach_evidence(ToolServerError(message), "unknown")
    if isinstance(error, ValidationError):
        message = f"{subject} sent what is not MCP: {explain(error.errors()[0])}"
    else:
        message = f"{subject} gave no answer: {passage.broken or summarise(error)[:500]}"
    return attach_evidence(UnansweredError(message), "unanswered")
