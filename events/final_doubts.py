"""The writes of unknown outcome that a step lists when it ends."""

from .call_sender import build_doubt
from .folds import Step
from .model import CallFailed, Event


def build_final_doubts(step: Step) -> list[Event]:
    """Return the doubts for writes in flight, and for caught errors of writes with no response."""
    replaced = {call.first.replaces for call in step.calls.values()}
    events: list[Event] = []
    for key, call in step.calls.items():
        started, outcome = call.started, call.outcome
        if started.effect != "write" or started.diverged:
            continue
        if outcome is None:
            events.append(build_doubt(started, "its step ended before the answer came"))
        elif (
            isinstance(outcome, CallFailed)
            and outcome.evidence == "unanswered"
            and key not in replaced
        ):
            held = started.model_copy(update={"ordinal": started.ordinal + 1, "held": True})
            events += held, build_doubt(held, outcome.failure.message)
    return events
