"""Gives a resumed script its tools' results as they were masked when it first got them.

A later release may mask more. A script that then got a handle in place of a value would make other
calls than it has made, and diverge from its history.
"""

import json

from ...events.masking import inert
from ...events.model import CallCompleted
from ...events.values import Value
from ..context import Context
from ..tools.results import Result, as_result


def find_recorded_result(ctx: Context, key: str) -> Value | None:
    """Return the result that an earlier run recorded for the unclaimed call with this `key`."""
    recorded = ctx.journal.matcher and ctx.journal.matcher.find_by_label(f"={key}")
    outcome = recorded and ctx.work.step.calls[recorded.id].outcome
    return outcome.result if isinstance(outcome, CallCompleted) else None


async def load_earlier_masking(ctx: Context, recorded: Value, result: Result) -> Result | None:
    """Return `result` with the handles that `recorded` has, if the current rules mask more."""
    writer = ctx.work.writer
    if recorded.format != "json" or as_result(*await writer.unpack(recorded)) != result:
        return None
    [stored] = await writer.shown([recorded])
    if json.loads(writer.masker.mask_json(stored.encode())) == json.loads(stored):
        return None
    return as_result(json.loads(inert(stored)))
