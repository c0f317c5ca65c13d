"""Builds LangChain's class for each model, with the recorder as its only way out."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk

from ...events.errors import FatalError, InputError
from ..web.wire import Wire, client
from .settings import ModelSettings

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    from ..resources import Resources
    from ..web.pool import Pool


def has_finish_reason(chunk: ChatGenerationChunk) -> bool:
    metadata = (chunk.generation_info or {}) | chunk.message.response_metadata
    return bool(metadata.get("normalized_finish_reason"))


class Provider(NamedTuple):
    settings: ModelSettings
    chat: BaseChatModel

    async def stream(
        self, messages: list[BaseMessage], options: dict[str, Any], hear: Callable[[str], None]
    ) -> list[ChatGenerationChunk]:
        chat, chunks = cast(Any, self.chat), list[ChatGenerationChunk]()
        if self.settings.provider not in ("anthropic", "gemini"):
            return await chat.complete(messages, options, hear)
        # The hook beneath `astream`, which would report the call to a user's callbacks again.
        try:
            async for chunk in chat._astream(messages, **options):
                chunks.append(chunk)
                hear(chunk.text)
        except Exception:
            if not any(map(has_finish_reason, chunks)):  # otherwise the answer is whole
                raise
        return chunks

    @property
    def context(self) -> int:
        """In tokens. Ollama drops what is past its small default without a word."""
        if self.settings.context:
            return self.settings.context
        if self.settings.provider == "ollama" or ":11434/" in self.settings.url:
            return 4_096
        return (self.chat.profile or {}).get("max_input_tokens") or 128_000


def _build(own: ModelSettings, pool: Pool) -> Provider:
    tuning = {"max_tokens", "temperature", "reasoning_effort"}
    options: dict[str, Any] = own.model_dump(include=tuning, exclude_none=True)
    # The SDKs insist on a key. Their own retries would ignore half of what providers ask for.
    options |= {"model": own.model, "base_url": own.url, "api_key": own.key() or "none"}
    options |= {"max_retries": 0}
    if own.provider == "gemini":
        from langchain_google_genai import ChatGoogleGenerativeAI

        way = {"transport": Wire(pool), "trust_env": False}
        options |= {"client_args": way, "vertexai": False, "use_interactions_api": False}
        return Provider(own, ChatGoogleGenerativeAI(**options))
    options |= {"stream_chunk_timeout": None}
    if own.provider == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return Provider(own, ChatAnthropic(**options, http_async_client=client(Wire(pool))))
    from .compatible import Compatible

    wire = Wire(pool)
    options |= {"use_responses_api": own.api and own.api == "responses"}
    return Provider(own, Compatible(**options, wire=wire, http_async_client=client(wire)))


class Providers:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._built: dict[str, asyncio.Task[Provider]] = {}

    async def get(self, name: str) -> Provider:
        if self._resources.replaying:  # no model is called, so none need be set
            return Provider(ModelSettings(model=name, context=128_000), cast(Any, None))
        try:
            if name not in self._built:  # in a thread, since an SDK takes seconds to import
                own, pool = self._resources.settings.model(name), self._resources.pool
                building = asyncio.to_thread(_build, own, pool)
                self._built[name] = asyncio.Task(building, context=Context())
            return await asyncio.shield(self._built[name])
        except InputError as error:
            raise FatalError(str(error)) from None
