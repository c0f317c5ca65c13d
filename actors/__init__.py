"""Doing things: settings, the scribe, the conductor and the agents."""

from ..events.call_sender import get_idempotency_key
from ..events.errors import (
    CallError,
    DeniedError,
    IncompleteAnswerError,
    NotAppliedError,
    ToolError,
)
from .context import Context

__all__ = [
    "CallError",
    "Context",
    "DeniedError",
    "IncompleteAnswerError",
    "NotAppliedError",
    "ToolError",
    "get_idempotency_key",
]
