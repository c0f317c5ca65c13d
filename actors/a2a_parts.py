"""What the parts of A2A messages mean, and how a step's inputs and outputs map to them."""

import json
import mimetypes
from collections.abc import Sequence
from typing import Any

from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import MessageToDict

from ..events.content import dump
from ..events.errors import FatalError
from .context import Context
from .mission import file_name


def is_file(part: a2a.Part) -> bool:
    return part.HasField("raw") or (part.HasField("text") and bool(part.filename))


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) <= 2**53 else number


def data_of(part: a2a.Part) -> Any:
    """Protobuf has no integers here, and its order of keys differs from process to process."""
    return json.loads(json.dumps(MessageToDict(part.data), sort_keys=True), parse_float=_number)


def find_rounding_error(part: a2a.Part) -> str | None:
    """Protobuf parses each number as a double, which keeps 15 digits of an integer over 2**53."""
    literals: list[str] = []
    json.loads(json.dumps(MessageToDict(part.data)), parse_float=literals.append)
    for number in map(float, literals):
        if abs(number) >= 2**53 and float(f"{number:.15g}") != number:
            return f"A data part has a number near {number:.15g}, which A2A rounds. Send a string."
    return None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else dump(value)


def prompt_of(ctx: Context) -> str:
    """One text, because many agents read only a message's first part."""
    inputs = (f"<input name={dump(n)}>\n{_as_text(v)}\n</input>" for n, v in ctx.inputs.items())
    return "\n\n".join(filter(None, [ctx.mission, ctx.instructions, *inputs]))


def attachments_of(ctx: Context) -> list[a2a.Part]:
    parts: list[a2a.Part] = []
    for name, data in ctx.files.items():
        kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
        parts.append(a2a.Part(raw=data, filename=name, media_type=kind))
        ctx.work.writer.masker.keep_encoded(data)
    return parts


def _content(part: a2a.Part) -> Any:
    if not part.HasField("data"):
        return part.text or part.url
    if error := find_rounding_error(part):
        raise FatalError(error)
    return data_of(part)


def text_of(parts: Sequence[a2a.Part]) -> str:
    """Texts are joined as they are, since a streamed answer has a part for every few letters."""
    return "".join(
        part.text if part.HasField("text") else f"\n{_as_text(_content(part))}\n"
        for part in parts
        if not is_file(part)
    )


async def output_of(ctx: Context, artifacts: Sequence[a2a.Artifact]) -> Any:
    """Saves the files. The output is the only data part, or else all that is left, as text."""
    names: set[str] = set()
    for artifact in artifacts:
        files: dict[str, list[bytes]] = {}  # a file that was streamed comes in several parts
        name = artifact.name or artifact.artifact_id
        for part in filter(is_file, artifact.parts):
            name = part.filename or name
            files.setdefault(name, []).append(part.raw or part.text.encode())
        for name, chunks in files.items():
            await ctx.save(_free(name, names), b"".join(chunks))
    rest = [part for artifact in artifacts for part in artifact.parts if not is_file(part)]
    if len(rest) == 1:
        return _content(rest[0])
    return "\n\n".join(filter(None, (text_of(artifact.parts) for artifact in artifacts)))


def _free(wanted: str, taken: set[str]) -> str:
    """A safe name that no other file of the answer has."""
    try:
        name = file_name(wanted[:1_000])
    except ValueError:
        name = f"file-{len(taken) + 1}"
    while name in taken:
        name = f"{len(taken) + 1}-{name}"
    taken.add(name)
    return name
