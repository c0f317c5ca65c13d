"""Reads a Responses stream. LangChain's reader keeps only the output that came as deltas."""

from collections.abc import Callable
from typing import Any, cast

from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_openai.chat_models import base

from ...events import Json

_FINAL_EVENTS = ("response.completed", "response.incomplete")


def _has_unstreamed_output(response: Any, chunks: list[ChatGenerationChunk]) -> bool:
    parts = [part for one in chunks for part in cast(AIMessageChunk, one.message).tool_call_chunks]
    call_count = sum(item.type == "function_call" for item in response.output)
    if call_count > len({part["index"] for part in parts}):
        return True
    return len(response.output_text) > sum(len(chunk.text) for chunk in chunks)


def _convert_response(response: Any) -> ChatGenerationChunk:
    message = (
        cast(Any, base)._construct_lc_result_from_responses_api(response).generations[0].message
    )
    calls = [item for item in response.output if item.type == "function_call"]
    parts: list[Any] = [
        {"index": index, "id": call.call_id, "name": call.name, "args": call.arguments}
        for index, call in enumerate(calls)
    ]
    fields = message.model_dump(include={"content", "id", "usage_metadata", "response_metadata"})
    return ChatGenerationChunk(message=AIMessageChunk(**fields, tool_call_chunks=parts))


async def read_responses_stream(
    chat: Any, messages: list[BaseMessage], options: Json, on_text: Callable[[str], None]
) -> list[ChatGenerationChunk]:
    """Return the chunks of one reply. Some servers send its output only in the final event."""
    library, chunks, indexes = cast(Any, base), list[ChatGenerationChunk](), [-1, -1, -1]
    state: dict[str, Json] = {
        "item_output_indices": {},
        "function_call_arguments": {},
        "function_call_indices": {},
        "custom_tool_calls": {},
    }
    payload = chat._get_request_payload(messages, **options | {"stream": True})
    is_finished = False
    try:
        async with await chat.root_async_client.responses.create(**payload) as events:
            async for event in events:
                *indexes, chunk = library._convert_responses_chunk_to_generation_chunk(
                    event, *indexes, **state
                )
                if event.type in _FINAL_EVENTS:
                    response = library._coerce_chunk_response(event.response)
                    if _has_unstreamed_output(response, [*chunks, chunk]):
                        on_text(response.output_text.removeprefix("".join(c.text for c in chunks)))
                        chunks, chunk = [_convert_response(response)], None
                    is_finished = True
                if chunk:
                    chunks.append(chunk)
                    on_text(chunk.text)
    except Exception:
        if not is_finished:  # otherwise the answer is whole
            raise
    return chunks
