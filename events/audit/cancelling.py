"""Ends the unfinished missions of a log that may lack part of their history."""

from ..final_doubts import build_final_doubts
from ..folds import Mission
from ..log import Log
from ..model import Event, MissionCancelled, StepCancelled
from ..requests import Append
from ..rows import decode, seal


def cancel_unfinished_missions(log: Log) -> list[str]:
    """Returns their ids. Their steps end here too, since cleanup code could repeat a write."""
    log.index()
    query = "SELECT id FROM heads WHERE live OR ended IS NULL ORDER BY first"
    missions: list[str] = [mission for (mission,) in log.store.db.execute(query).fetchall()]
    for mission in missions:
        head, fold = log.head(mission), Mission(map(decode, log.read(mission)))
        events: list[Event] = [] if head.ending else [MissionCancelled()]
        for path in reversed(head.open):  # a child step ends before its parent
            assigned = (step := fold.steps[path]).assigned
            events += build_final_doubts(step)
            events.append(
                StepCancelled(
                    path=path, agent=assigned.agent, ordinal=assigned.ordinal, cause=assigned.seq
                )
            )
        log.stage(Append(mission, list(map(seal, events)), {}, {}, None, True), False)
    log.commit()
    log.finish()
    return missions
