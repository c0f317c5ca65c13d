"""What a model is told before its first round."""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from ...events.content import dump
from ...events.errors import ToolError
from ...events.masking import inert
from ..context import Context
from ..models.conversation import Conversation
from .actions import Action, Observation


def prompt(name: str) -> str:
    return files(__package__).joinpath("prompts", f"{name}.md").read_text("utf-8").strip()


_BASE = prompt("base")
_PAGE = 20_000  # characters


def _text(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return f"[{len(data):,} bytes that are not UTF-8 text]"


async def _read_masked_text(ctx: Context, name: str) -> str:
    """The stored text is the same on every resume, whatever has been detected since."""
    writer, manifest = ctx.work.writer, ctx.work.step.assigned.files
    assert manifest
    try:
        ctx.files[name].decode()
    except UnicodeDecodeError:
        return _text(ctx.files[name])
    blobs = {file["name"]: file["blob"] for file in json.loads(*await writer.texts([manifest]))}
    return inert(_text(*await writer.fetch([blobs[name]])))


def _reader(ctx: Context, page: int) -> Action:
    async def read(arguments: dict[str, Any], key: str | None) -> Observation:
        name, start = str(arguments.get("name")), arguments.get("start") or 0
        if name not in ctx.files or type(start) is not int or start < 0:
            raise ToolError("Give the name of an attached file, and a start of 0 or more.")
        text = await _read_masked_text(ctx, name)
        more = f"\n[It goes on at start={start + page}.]" if len(text) > start + page else ""
        return Observation(text[start : start + page] + more)

    fields = {"name": {"type": "string"}, "start": {"type": "integer"}}
    schema = {"type": "object", "properties": fields, "required": ["name"]}
    return Action("read_file", "Read an attached file, from a character on.", schema, read)


def _tagged(tag: str, contents: Mapping[str, Any]) -> list[str]:
    return [
        f"<{tag} name={dump(name)}>\n{text if isinstance(text, str) else dump(text)}\n</{tag}>"
        for name, text in contents.items()
    ]


def brief(
    ctx: Context, conversation: Conversation, instructions: str, notes: list[str], room: int
) -> list[Action]:
    """Files over `room` bytes in all are not shown, and an action that reads them is returned."""
    chat, given = ctx.chat, [instructions]
    if chat.preferences:
        given.append(f"The user's preferences: {dump(chat.preferences)}")
    if chat.connection:
        given.append(f"The user has chosen the cloud connection {dump(chat.connection)}.")
    if chat.place:
        given.append(f"Its provider and region are {dump(chat.place)}.")
    system = "\n\n".join(filter(None, [_BASE, *notes, *given]))
    conversation.add(SystemMessage(system), given)
    for message in chat.history:
        kind = HumanMessage if message["role"] == "user" else AIMessage
        conversation.add(kind(message["content"]))
    parts = [ctx.mission, ctx.instructions, *_tagged("input", ctx.inputs)]
    identity = [*parts, ctx.files]
    shown = sum(map(len, ctx.files.values())) <= room
    if shown:
        parts += _tagged("file", {name: _text(data) for name, data in ctx.files.items()})
    else:
        sizes = (f"{name} ({len(data):,} bytes)" for name, data in ctx.files.items())
        parts.append("\n".join(["Attached files, for read_file:", *sizes]))
    # A short secret that is a whole input is recognized only by itself.
    veil = ctx.work.writer.masker.veil
    inputs = {name: veil(one) if isinstance(one, str) else one for name, one in ctx.inputs.items()}
    parts[: 2 + len(inputs)] = [veil(ctx.mission), ctx.instructions, *_tagged("input", inputs)]
    conversation.add(HumanMessage("\n\n".join(filter(None, parts)) or "Begin."), identity)
    return [] if shown else [_reader(ctx, min(_PAGE, room // 2))]
