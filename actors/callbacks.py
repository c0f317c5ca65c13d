"""A step's side of a callback: the URL that it hands out, and the wait for the answer."""

from typing import Any

from ..events.errors import CallError
from ..events.folds import Step
from ..events.masking import Masker
from .web.tickets import Ticket
from .work import Work

PURPOSE = "callback"


def present_round(step: Step) -> int:
    """A command is sent anew only by an attempt that follows a reported failure."""
    return 1 + sum(bool(one.failure) and one.seq < step.attempt for one in step.callbacks.values())


def token(masker: Masker, agent: str, mission: str, path: str, round: int) -> str:
    return Ticket(agent, mission, path, round=round).signed(masker, PURPOSE)


def url(work: Work, gateway: str, round: int) -> str:
    writer, agent = work.writer, work.step.assigned.agent
    credential = token(writer.masker, agent, writer.mission, work.path, round)
    return f"{gateway}/api/agent/result?token={credential}"


async def outcome(work: Work, round: int) -> Any:
    await work.until(lambda: round in work.step.callbacks)
    callback = work.step.callbacks[round]
    if callback.output is None:
        raise CallError(callback.failure and callback.failure.message)
    return (await work.writer.unpack(callback.output))[0]
