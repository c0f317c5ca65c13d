"""Keeps the secrets that a CLI reads in its workspace from the model that it calls."""

from typing import Any, cast

from ...actors import callbacks
from ...actors.web.tickets import Ticket
from ...events.masking import Masker, inert

# Where the APIs put what is read to a model. What the model wrote may be signed, so it stays.
_FREE_FORM = {"result", "json"}  # a tool's own object, in which every string is text
_TEXTS = {
    *("text", "content", "output", "error", "input", "system", "instructions"),
    *("system_instruction", "prompt", "texts", "inputText", *_FREE_FORM),
}
_UNTOUCHED = {"tools", "functionCall", "tool_calls", "toolUse"}


def veiled(request: Any, masker: Masker, ticket: Ticket) -> Any:
    # The model is asked to call this URL, which is good for its own step alone.
    token = callbacks.token(masker, ticket.agent, ticket.mission, ticket.path, ticket.round)
    handle = inert(masker.handle(token.encode()).decode())

    def walk(value: Any, name: str) -> Any:
        if isinstance(value, str):
            return masker.veil(value).replace(handle, token) if name in _TEXTS else value
        if isinstance(value, list):
            return [walk(item, name) for item in cast(list[Any], value)]
        if not isinstance(value, dict) or name in _UNTOUCHED:
            return cast(Any, value)
        fields = cast(dict[str, Any], value)
        if fields.get("type") == "tool_use":
            return fields
        return {
            key: walk(item, name if name in _FREE_FORM else key) for key, item in fields.items()
        }

    learned, once = masker.learned, walk(request, "")
    # A later message may have named a secret that an earlier one holds in plain.
    return once if masker.learned == learned else walk(once, "")
