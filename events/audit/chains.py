"""Checks one mission's chain."""

from collections.abc import Callable, Iterable
from hashlib import sha256
from operator import attrgetter
from typing import NamedTuple

from ..errors import LogError
from ..rows import ERASED, Row, link

_envelope = attrgetter("type", "path", "key", "ordinal", "agent", "cause", "digest")


class Flaw(NamedTuple):
    mission: str
    seq: int
    reason: str

    def __str__(self) -> str:
        return f"Event {self.seq} of mission {self.mission}: {self.reason}."


def flaw_in(rows: Iterable[Row], check_content: Callable[[Row], object]) -> Flaw | None:
    """The first. `check_content` raises `LogError` if an event's content is not whole."""
    previous, mission, erased = "", "", 0
    for seq, row in enumerate(rows, 1):
        mission = mission or row.mission
        if row.seq != seq or row.mission != mission:
            return Flaw(mission, min(seq, row.seq), "it is missing, repeated or out of order")
        previous = link(row.format, previous, mission, seq, row.time, _envelope(row))
        if previous != row.hash:
            return Flaw(mission, seq, "its envelope does not fit the chain")
        if not row.salt and row.payload == ERASED:
            erased = erased or seq
            continue
        try:
            if sha256(bytes.fromhex(row.salt) + row.payload.encode()).hexdigest() != row.digest:
                return Flaw(mission, seq, "its payload has been changed")
            if "blob" in row.payload:
                check_content(row)
        except (LogError, ValueError) as error:
            return Flaw(mission, seq, str(error))
        if row.type == "MissionErased":
            erased = 0
    return Flaw(mission, erased, "it was emptied, and no erasure is logged") if erased else None
