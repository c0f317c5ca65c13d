"""Keeps a conversation within its model's context. The log keeps what is cut here."""

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from ...events.content import dump
from ..models.conversation import Conversation, remove_thinking

LONGEST = 100_000  # characters of one result
_STUB = 300


def cut(text: str, length: int, whole: int = 0) -> str:
    if len(text) <= length + 60:
        return text
    return (
        f"{text[:length]}\n[Cut here, of {max(whole, len(text)):,} characters, to fit the context.]"
    )


def _size(message: BaseMessage) -> int:
    calls = message.tool_calls if isinstance(message, AIMessage) else ()
    return len(dump([message.content, calls]).encode())


class Window:
    def __init__(self, conversation: Conversation, tokens: int, history: int) -> None:
        """`history` counts the messages of earlier turns, which follow the first message."""
        self._messages, self._tokens, self._history = conversation.messages, tokens, history
        self._sizes: list[int] = []
        self._whole: dict[int, int] = {}  # the length that each cut result had at first
        self._density = 3.0  # bytes to a token
        self._stub = _STUB
        self.fixed = 0  # bytes of tool schemas

    @property
    def room(self) -> int:
        """What one result, or all attached files, may take."""
        return min(LONGEST, self._tokens * 3 // 4)

    def _used(self) -> int:
        self._sizes += map(_size, self._messages[len(self._sizes) :])
        return self.fixed + sum(self._sizes)

    def measure(self, reply: AIMessage) -> None:
        """Learn from the provider's count of the conversation as it stands."""
        if counted := reply.usage_metadata and reply.usage_metadata["input_tokens"]:
            self._density = min(max(self._used() / counted, 1.5), 4)

    def fit(self) -> None:
        """It cuts much at a time, since each change to the start spoils the provider's cache."""
        capacity = self._tokens * self._density
        if self._used() > capacity * 0.75:
            self._shrink(capacity * 0.5, capacity * 0.9)

    def squeeze(self) -> bool:
        """After an overflow. False if nothing more can go."""
        used, self._stub = self._used(), 0
        self._tokens = int(min(self._tokens, used / self._density))
        self._shrink(used * 0.3, used * 0.6)
        return self._used() < used

    def _shrink(self, goal: float, most: float) -> None:
        if remove_thinking(self._messages):  # any change would invalidate their signatures
            self._sizes.clear()
        messages, used = self._messages, self._used()
        results = [at for at, message in enumerate(messages) if isinstance(message, ToolMessage)]
        latest = [at for back, at in enumerate(reversed(results), 1) if at == len(messages) - back]
        for at in results[: len(results) - len(latest)]:
            if used > goal:
                used -= self._cut(at, self._stub)
        while self._history and used > goal:  # a question with its answer
            used -= sum(self._sizes[1:3])
            del messages[1:3], self._sizes[1:3]
            self._history -= 2
        latest = range(len(messages) - len(latest), len(messages))
        if latest and used > most:
            share = max(1 - (used - most) / sum(self._sizes[at] for at in latest), 0)
            for at in latest:
                self._cut(at, max(int(len(messages[at].text) * share), _STUB))

    def _cut(self, at: int, length: int) -> int:
        message, before = self._messages[at], self._sizes[at]
        whole = self._whole.get(id(message), len(message.text))
        if (text := cut(message.text, length, whole)) != message.text:
            self._whole[id(message)], message.content = whole, text
            self._sizes[at] = _size(message)
        return before - self._sizes[at]
