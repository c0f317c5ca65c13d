"""Reads a client's message as a turn of a chat."""

import re
from typing import Any, NamedTuple, cast

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf.json_format import MessageToDict

from ...actors.a2a_parts import data_of, find_rounding_error, is_file
from ...actors.settings import Settings
from ...events import Json
from ...events.content import dump
from ..chat import Turn

_MENTION = re.compile(r"@(\S+)\s+(?=\S)")
_CONTEXT = re.compile(r"\w[\w.:-]{0,99}")  # it names a session, and so stands in URLs


class Order(NamedTuple):
    turn: Turn
    fields: Json  # of the mission, beyond those that a turn has


def default_agent(settings: Settings) -> str:
    return "default" if "default" in settings.agents else "chat"


def _contents(message: a2a.Message) -> tuple[str, list[Json], Json]:
    """Its text, its files, and the whole mission if it holds one."""
    texts, files, missions = list[str](), list[Json](), list[Json]()
    for number, part in enumerate(message.parts, 1):
        if is_file(part):
            data = part.raw or part.text.encode()
            files.append({"name": part.filename or f"part-{number}", "base64": data})
        elif part.HasField("text"):
            texts.append(part.text)
        elif part.HasField("data"):
            if error := find_rounding_error(part):
                raise InvalidParamsError(error)
            if isinstance(value := data_of(part), dict) and "workflow" in value:
                missions.append(cast(Json, value))
            else:
                texts.append(dump(cast(Any, value)))
        elif part.HasField("url"):
            raise ContentTypeNotSupportedError("A url part is not fetched. Send the file as raw.")
        else:
            raise InvalidParamsError(f"Part {number} has no text, raw or data.")
    if len(missions) > 1:
        raise InvalidParamsError("A message holds one mission at most.")
    return "\n\n".join(texts), files, missions[0] if missions else {}


def order_of(request: a2a.SendMessageRequest, settings: Settings) -> Order:
    message = request.message
    if message.role != a2a.ROLE_USER:
        raise InvalidParamsError("The message's role must be ROLE_USER.")
    if message.context_id and not _CONTEXT.fullmatch(message.context_id):
        raise InvalidParamsError("A contextId has up to 100 letters, digits, '_', '.', ':' or '-'.")
    text, files, whole = _contents(message)
    agent = (MessageToDict(request.metadata) | MessageToDict(message.metadata)).get("agent")
    if whole:
        if agent or (text and "mission" in whole) or (files and "files" in whole):
            raise InvalidParamsError(
                "A whole mission names its own agents, and takes its text and its files either"
                " from its own fields or from other parts."
            )
        text = whole.pop("mission", text)
        whole.setdefault("steps", {})
    elif not agent and (named := _MENTION.match(text)) and named[1] in settings.agents:
        agent, text = named[1], text[named.end() :]
    turn = {
        "message": text or ("See the attached files." if files else ""),
        "session_id": message.context_id or None,
        "agent": agent,
    }
    return Order(Turn.check(turn, "The request"), {"files": files} | whole)
