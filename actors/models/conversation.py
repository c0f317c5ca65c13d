"""Messages on their way to a model: masked, and known to the journal by a running digest."""

from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage

from ...events.content import describe
from ...events.masking import Masker

ECHO = "echo"  # in a message's additional_kwargs: the fields that its server wants back


def _veiled(content: Any, masker: Masker) -> Any:
    if isinstance(content, str):
        return masker.veil(content)
    if isinstance(content, list):  # Anthropic rejects the empty text that its stream starts with
        return [_veiled(block, masker) for block in cast(list[Any], content) if block != ""]
    block = cast(dict[str, Any], content)
    return block | {"text": masker.veil(block["text"])} if "text" in block else block


def _is_signed_by_claude(block: Any) -> bool:
    if not isinstance(block, dict):
        return False
    block = cast(dict[str, Any], block)
    is_thinking = block.get("type") in ("thinking", "redacted_thinking")
    return is_thinking or str(block.get("format")).startswith("anthropic")


def remove_thinking(messages: list[BaseMessage]) -> bool:
    """Remove Claude's thinking blocks, whose signatures cover all that precedes them.

    Return whether there were any. Gemini's signatures stay: it requires them, on any prefix.
    """
    has_changed = False
    for message in messages:
        if message.response_metadata.get("model_provider") == "google_genai":
            continue
        if isinstance(content := message.content, list) and any(map(_is_signed_by_claude, content)):
            message.content = [block for block in content if not _is_signed_by_claude(block)]
            has_changed = True
        echo = message.additional_kwargs.get(ECHO, {})
        if any(map(_is_signed_by_claude, echo.get("reasoning_details", ()))):  # by OpenRouter
            echo = {name: value for name, value in echo.items() if name == "calls"}
            message.additional_kwargs = message.additional_kwargs | {ECHO: echo}
            has_changed = True
    return has_changed


def calls_in(reply: AIMessage) -> list[Any]:
    """Both the valid and the invalid, in the order in which the model wrote them."""
    order: list[str] = reply.response_metadata.get("call_order", [])
    calls: list[Any] = [*reply.tool_calls, *reply.invalid_tool_calls]
    return sorted(calls, key=lambda call: order.index(call["id"]) if call["id"] in order else 0)


class Conversation:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self.messages: list[BaseMessage] = []
        self.digest = ""
        """Of the messages as they were added, so neither masking nor compaction changes it."""

    def add(self, message: BaseMessage, identity: object = None) -> None:
        """`identity` stands for a message whose wording may change between releases."""
        calls = message.tool_calls if isinstance(message, AIMessage) else ()
        said = [message.content, [(call["name"], call["args"]) for call in calls]]
        text = describe([self.digest, message.type, said if identity is None else identity])
        self.digest = self._masker.digest(text.encode(errors="backslashreplace"))
        change: dict[str, Any] = {"content": _veiled(message.content, self._masker)}
        if isinstance(message, AIMessage) and message.invalid_tool_calls:
            # Servers refuse a history whose arguments are not JSON.
            mended: list[Any] = [
                {"type": "tool_call", "id": call["id"], "name": call["name"], "args": {}}
                if "error" in call
                else call
                for call in calls_in(message)
            ]
            change |= {"tool_calls": mended, "invalid_tool_calls": []}
        self.messages.append(message.model_copy(update=change))
