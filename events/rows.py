"""Events as they are stored: JSON payloads, salted digests and the hash chain."""

import os
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any, get_args

import orjson
from msgspec import Struct
from msgspec.structs import astuple
from pydantic import TypeAdapter

from .model import EPOCH, Event
from .values import Value

FORMAT = 4
ERASED = "{}"  # the payload of an erased event, whose salt is empty

_validate = TypeAdapter[Event](Event).validator.validate_python
SLOTS: dict[str, str] = {
    kind.__name__: kind.slot or kind.__name__ for kind in get_args(get_args(Event.__value__)[0])
}


class Draft(Struct, frozen=True, gc=False):
    """An event as its sender seals it. The salt makes the digest unique to this draft."""

    type: str
    path: str
    key: str
    ordinal: int
    agent: str
    cause: int
    digest: str
    salt: str
    payload: str


class Row(Struct, frozen=True, gc=False, array_like=True):
    """A committed event: the columns of the log, in order."""

    position: int
    mission: str
    seq: int
    time: int  # microseconds since 1970, UTC
    format: int
    hash: str  # in hex, as are the digest and the salt
    type: str
    path: str
    key: str
    ordinal: int
    agent: str
    cause: int
    digest: str
    salt: str
    payload: str


def seal(event: Event) -> Draft:
    payload = event.__pydantic_serializer__.to_json(event, exclude_none=True)
    salt = os.urandom(16)
    return Draft(
        event.type,
        event.path,
        event.key,
        event.ordinal,
        event.agent,
        event.cause,
        sha256(salt + payload).hexdigest(),
        salt.hex(),
        payload.decode(),
    )


def link(
    format: int, previous: str, mission: str, seq: int, time: int, envelope: tuple[Any, ...]
) -> str:
    """An event's hash. Position, salt and payload stay out, so they can be moved or erased."""
    return sha256(orjson.dumps((format, previous, mission, seq, time, *envelope))).hexdigest()


def chain(previous: str, mission: str, seq: int, time: int, draft: Draft) -> str:
    return link(FORMAT, previous, mission, seq, time, astuple(draft)[:7])


def moment(microseconds: int) -> datetime:
    return EPOCH + timedelta(0, 0, microseconds)


def _placeholders(kind: str) -> dict[str, Any]:
    """What an erased event reads as."""
    word = "[erased]"
    values = ("text", "output", "settings", "request", "arguments", "result")
    return {
        **dict.fromkeys(values, Value(format="json", inline=f'"{word}"')),
        **dict.fromkeys(("title", "name", "label", "reason", "tool", "action", "signer"), word),
        **dict.fromkeys(("sender", "receiver", "method", "url", "version", "headers"), word),
        **dict.fromkeys(("timeout", "retries", "delay", "round", "crashed", "failed"), 0),
        "workflow": Value(format="json", inline='{"workflow": []}'),
        "changes": Value(format="json", inline="{}"),
        "failure": {"kind": "error", "message": word},
        "file": {"name": word, "blob": "", "size": 0},
        "body": {"size": 0},
        "effect": "read",
        "decision": "fail" if kind == "CallSettled" else "withdrawn",
        **({"files": (), "removed": ()} if kind == "WorkspaceSaved" else {}),
        **({"usage": {"model": word}} if kind == "UsageReported" else {}),
        **({"kind": "other", "form": "text", "from_client": 0} if "Exchange" in kind else {}),
    }


def decode(row: Row) -> Event:
    fields = orjson.loads(row.payload) if row.salt else _placeholders(row.type)
    fields.update(
        type=row.type,
        mission=row.mission,
        seq=row.seq,
        time=moment(row.time),
        path=row.path,
        key=row.key,
        ordinal=row.ordinal,
        agent=row.agent,
        cause=row.cause,
    )
    return _validate(fields)


def same_try(event: Event | Row) -> dict[str, Any]:
    """The envelope of another event about the same try of a call."""
    return {"path": event.path, "agent": event.agent, "key": event.key, "ordinal": event.ordinal}


def output_of(completed: Row) -> Value:
    """The output of a `StepCompleted`, without decoding its envelope."""
    return Value(**orjson.loads(completed.payload)["output"])
