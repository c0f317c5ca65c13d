"""Events that tell what a model thinks and does. Nothing depends on them, so nothing waits."""

import asyncio
from typing import TYPE_CHECKING, Any

from ..events.content import dump

if TYPE_CHECKING:
    from .work import Work


def tell(work: Work, kind: Any, which: object, **fields: Any) -> None:
    """`which` is the same if a resumed step comes here again, and then nothing is told twice."""
    name = dump([kind.__name__, which]).encode(errors="replace")
    if (key := work.writer.masker.digest(name)) not in work.step.told:
        work.step.told.add(key)
        for field in fields.keys() & {"text", "arguments", "views"}:
            fields[field] = None if fields[field] is None else work.writer.pack(fields[field])
        told = work.record(kind(**work.about(key=key), **fields))
        told.add_done_callback(asyncio.Future[None].exception)
