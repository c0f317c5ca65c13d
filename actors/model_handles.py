"""Decides where a handle that a model wrote becomes its secret again, and where it is refused.

A model can be steered by what it reads. So a secret is restored only on its way to the user, to
the user's code in another step, to another model, which gets the handle again, or to a write that
a person approves.
"""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import partial
from io import BytesIO, StringIO
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, cast

from pydantic import BaseModel

from ..events.call_hints import Opaque, get_captured_values
from ..events.errors import NotAppliedError
from ..events.masking import find_model_handles, inert, is_handle, map_strings
from ..events.model import MissionRegistered
from ..events.requests import Disclose
from ..events.rows import decode
from ..events.secret_detection import is_weak_value

if TYPE_CHECKING:
    from .work import Work

_ADVICE_FOR_CODE = (
    "Remove it from the model's reply, or take the value from the step's inputs. Or return the"
    " reply and send it from the next step, which gets it with the secret restored."
)


def describe_refusal(handle: str, destination: str, advice: str) -> str:
    return (
        f"{inert(handle)} is a placeholder for a secret, which cannot be sent in {destination}."
        f" Nothing was sent. {advice}"
    )


async def find_real_handles(work: Work, handles: Iterable[str]) -> list[str]:
    """Return those that stand for a secret of any mission. The rest are ordinary text."""
    handles, writer = sorted(handles), work.writer
    secrets = await writer.read_secrets(handles)
    return [one for one in handles if one in secrets or await writer.submit(Disclose(one))]


async def find_user_handles(work: Work, handles: Iterable[str]) -> set[str]:
    """Return those whose secret is in the user's text, instructions, files or chat messages."""
    writer = work.writer
    given = cast(MissionRegistered, decode((await writer.outline()).registered))
    texts = await writer.shown([given.text, given.workflow])
    if given.chat:
        history = json.loads((await writer.shown([given.chat]))[0]).get("history", ())
        texts += [message["content"] for message in history if message["role"] == "user"]
    files: Any = json.loads((await writer.shown([given.files]))[0]) if given.files else []
    stored = [*map(str.encode, texts), *await writer.fetch([file["blob"] for file in files])]

    def is_given(handle: str, secret: bytes) -> bool:
        # A value that was recognized only later is still in plain text there.
        patterns = [handle.encode()] + [secret] * (not is_weak_value(secret))
        return is_handle(secret) or any(one in data for one in patterns for data in stored)

    secrets = await writer.read_secrets(handles)
    return {handle for handle, secret in secrets.items() if is_given(handle, secret)}


async def read_deliverable_secrets(
    work: Work, handles: set[str], inputs: Iterable[bytes]
) -> dict[str, bytes]:
    """Return the secrets that may go into a step's output and files, given its true `inputs`.

    A handle that is literal text in `inputs` stays text. A configured secret must be in `inputs`.
    """
    if not handles:
        return {}
    inputs, masker = list(inputs), work.writer.masker
    literals = {handle for data in inputs for handle in find_model_handles(data)}
    return {
        handle: secret
        for handle, secret in (await work.writer.read_secrets(handles - literals)).items()
        if not masker.has_configured_secret(secret) or any(secret in data for data in inputs)
    }


def restore_value(work: Work, value: Any, secrets: dict[str, bytes]) -> Any:
    """Return a JSON value with the handles that are in `secrets` replaced."""
    masker = work.writer.masker
    return map_strings(value, lambda text, _: masker.unveil(text, secrets)) if secrets else value


async def restore_file(work: Work, data: bytes) -> bytes:
    handles = find_model_handles(data) & work.writer.masker.veiled_handles
    secrets = await read_deliverable_secrets(work, handles, work.iterate_inputs())
    return work.writer.masker.unveil(data, secrets, work.iterate_inputs()) if secrets else data


async def restore_output(work: Work, output: Any) -> Any:
    text = work.writer.dump_value(output)
    handles = find_model_handles(text.encode()) & work.writer.masker.veiled_handles
    secrets = await read_deliverable_secrets(work, handles, work.iterate_inputs())
    return restore_value(work, json.loads(text), secrets) if secrets else output


async def refuse_veiled_handles(work: Work, data: bytes, destination: str) -> None:
    """Raise `NotAppliedError` if `data` holds a handle that this step has shown to a model."""
    if handles := find_model_handles(data) & work.writer.masker.veiled_handles:
        handles -= {one for given in work.iterate_inputs() for one in find_model_handles(given)}
        for handle in sorted(await work.writer.read_secrets(handles)):
            raise NotAppliedError(describe_refusal(handle, destination, _ADVICE_FOR_CODE))


def iterate_texts(values: Iterable[Any]) -> Iterator[bytes]:
    """Yield the strings and bytes in `values`, their containers, records and closures."""
    pending: list[Any] = list(values)
    visited: dict[int, Any] = {}  # holds each value, so that its id is not reused
    while pending:
        value: Any = pending.pop()
        kind: Any = type(value)  # pyright: ignore[reportUnknownVariableType]
        if id(value) in visited or issubclass(kind, Opaque | type | ModuleType):
            continue
        visited[id(value)] = value
        if issubclass(kind, str | PurePath):
            yield str(value).encode(errors="replace")
        elif issubclass(kind, bytes | bytearray | memoryview):
            yield bytes(value)
        elif issubclass(kind, BytesIO | StringIO):
            pending += [] if value.closed else [value.getvalue()]
        elif issubclass(kind, dict):
            pending += [*value, *value.values()]
        elif issubclass(kind, list | tuple | set | frozenset | deque):
            pending += value
        elif issubclass(kind, FunctionType | MethodType | partial):
            pending += get_captured_values(value).values()
        elif is_dataclass(kind):
            pending += [getattr(value, field.name, None) for field in fields(kind)]
        else:
            # Only the direct attributes of a client or an agent: it may keep a conversation.
            attributes: list[Any] = list(getattr(value, "__dict__", {}).values())
            is_record = issubclass(kind, BaseModel)
            pending += [one for one in attributes if is_record or isinstance(one, str | bytes)]
