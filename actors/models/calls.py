"""One journaled call to a model: streamed, tried again as its provider asks, and read strictly."""

import asyncio
import json
import random
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, cast

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from ...events import Json
from ...events.content import describe
from ...events.errors import CallError, FatalError
from ...events.folds import Call
from ...events.values import Body
from ..web.wire import Passage
from .conversation import Conversation, remove_thinking
from .finish_reasons import STATUS_KEY, classify_reply
from .providers import Provider, has_finish_reason
from .tool_declarations import ToolDeclarations
from .troubles import Overflow, Passing, RejectedPart, RejectedRequestError, diagnose

if TYPE_CHECKING:
    from ..context import Context

TRIES = 5
LONGEST_WAIT = 120  # seconds


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _parse_arguments(arguments: Any) -> Json:
    if isinstance(arguments, str):
        arguments = json.loads(arguments, parse_constant=_no_constant)
    if not isinstance(arguments, dict):
        raise ValueError("they must be an object")
    describe(cast(Json, arguments)).encode()  # half of a surrogate pair is no text
    return cast(Json, arguments)


def _read(whole: AIMessageChunk, tag: str, declarations: ToolDeclarations) -> dict[str, Any]:
    """LangChain would complete arguments that broke off, and the tool would run on half of them."""
    calls: list[Any] = []
    invalid: list[Any] = []
    order: list[str] = []
    for number, part in enumerate(whole.tool_call_chunks):
        given, text = part["id"], part["args"] or "{}"
        order.append(given if given and given not in order else f"call_{tag}_{number}")
        call = {"id": order[-1], "name": part["name"] or "unnamed"}
        try:
            if not part["args"] and whole.response_metadata[STATUS_KEY] != "complete":
                raise ValueError("the reply ended before them")
            name, arguments = declarations.unwrap_call(call["name"], _parse_arguments(text))
            calls.append(call | {"name": name, "args": _parse_arguments(arguments)})
        except (ValueError, RecursionError) as error:
            invalid.append(call | {"args": text, "error": str(error)})
    return {
        "content": whole.model_dump(include={"content"})["content"],
        "id": whole.id or f"reply_{tag}",
        "tool_calls": calls,
        "invalid_tool_calls": invalid,
        "usage_metadata": whole.usage_metadata,
        "additional_kwargs": whole.additional_kwargs,
        "response_metadata": whole.response_metadata | ({"call_order": order} if invalid else {}),
    }


def _joined(chunks: list[ChatGenerationChunk]) -> AIMessageChunk:
    first, *rest = (cast(AIMessageChunk, chunk.message) for chunk in chunks)
    whole = first + rest if rest else first
    for chunk in chunks:
        whole.response_metadata = (chunk.generation_info or {}) | whole.response_metadata
    status = classify_reply(whole.response_metadata, bool(whole.tool_call_chunks))
    whole.response_metadata[STATUS_KEY] = status
    return whole


class Model:
    """A model with its tools and options, as one step uses it."""

    def __init__(
        self, ctx: Context, name: str, provider: Provider, tools: Sequence[Any], **options: Any
    ) -> None:
        self._ctx, self._name, self.provider = ctx, name, provider
        self._tools, self._given = tools, options
        self._who = f"Model '{provider.settings.model}' at {provider.settings.url}"
        self._dispatch_all = False

    @cached_property
    def _request_options(self) -> tuple[ToolDeclarations, Json]:
        declarations = ToolDeclarations(self.provider, self._tools, self._dispatch_all)
        # OpenAI's `bind_tools` would make every tool strict if it saw the response format.
        options = dict(self._given)
        unbound = {key: options.pop(key) for key in options.keys() & {"response_format"}}
        return declarations, declarations.build_options(options) | unbound

    def _adapt_request(self, part: RejectedPart, conversation: Conversation) -> bool:
        """Change the form of `part`. Return False if it has no other form."""
        chat = cast(Any, self.provider.chat)
        if part == "thinking":
            return remove_thinking(conversation.messages)
        if part == "tools" and self._tools and not self._dispatch_all:
            self._dispatch_all = True
            vars(self).pop("_request_options", None)
        elif (
            part == "route"
            and hasattr(chat, "use_responses_api")
            and not self.provider.settings.api
        ):
            chat.use_responses_api = True
        elif part == "max_tokens" and hasattr(chat, "rejects_max_tokens"):
            chat.rejects_max_tokens = True
        else:
            return False
        return True

    async def reply(
        self,
        conversation: Conversation,
        key: str | None = None,
        body: Callable[[], Body | None] = lambda: None,
        **terms: str,
    ) -> AIMessage:
        """`terms` is what else must be the same on a resume. The exchange has the whole request."""
        request = {"model": self._name, **terms, "conversation": conversation.digest}

        async def perform(call: Call | None) -> Any:
            return await self._persist(conversation, call)

        said = await self._ctx.journal.call("model", request, "read", perform, key, body, "model")
        return AIMessage(**said)

    async def _persist(self, conversation: Conversation, call: Call | None) -> Any:
        own, work = self.provider.settings, self._ctx.work
        tag = (
            f"{call.started.key}_{call.started.ordinal}" if call else f"{random.getrandbits(64):x}"
        )
        adapted_parts = set[RejectedPart]()
        for tried in count(1):
            price = own.price and (own.price.input, own.price.output)
            trip = Passage(work.ticket(call)._replace(price=price), own.timeout)
            try:
                with trip.taken():
                    whole = await self._stream(conversation, f"{tag}_{tried}", trip)
                reply = _read(whole, tag, self._request_options[0])
                text = describe(reply).encode(errors="replace").decode()
                return json.loads(text)
            except CallError as error:
                trouble = error
            except Exception as error:
                trouble = diagnose(error, trip, self._who, keyless=not own.key())
            if isinstance(trouble, RejectedRequestError) and trouble.part not in adapted_parts:
                adapted_parts.add(trouble.part)
                if self._adapt_request(trouble.part, conversation):
                    continue
            if not isinstance(trouble, Passing):
                raise trouble
            wait = trouble.wait
            if wait is not None and not wait <= LONGEST_WAIT:
                raise CallError(f"{trouble} It asks for a wait of {wait:,.0f} s.")
            if tried >= TRIES:
                raise CallError(f"{trouble} It was tried {tried} times.")
            await asyncio.sleep(0.25 * 2**tried * random.uniform(0.75, 1) if wait is None else wait)

    async def _stream(self, conversation: Conversation, tag: str, trip: Passage) -> AIMessageChunk:
        work, unsaid = self._ctx.work, list[str]()

        def say() -> None:  # once for all that arrived together
            if unsaid:
                work.writer.say(work.path, tag, "".join(unsaid))
                unsaid.clear()

        def hear(text: str) -> None:
            if text:
                if not unsaid:
                    work.loop.call_soon(say)
                unsaid.append(text)

        declarations, options = self._request_options
        messages = declarations.wrap_calls(conversation.messages)
        chunks = await self.provider.stream(messages, options, hear)
        say()
        form = trip.headers.get("content-type", "nothing")
        if not chunks and not ("event-stream" in form or "json" in form):
            raise FatalError(f"{self._who} answered {trip.status} with {form}. Check its base_url.")
        if not any(map(has_finish_reason, chunks)):
            raise Passing(f"{self._who} broke off before the end of its answer.")
        metadata = (whole := _joined(chunks)).response_metadata
        if metadata[STATUS_KEY] == "interrupted":
            raise Passing(f"{self._who} ended its answer with '{metadata['finish_reason']}'.")
        if metadata[STATUS_KEY] == "overflow":
            raise Overflow(f"{self._who} ran out of context in the middle of its answer.")
        return whole
