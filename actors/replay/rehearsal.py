"""Runs each step of a recording again, and finds the first that does not do as it did."""

import asyncio
import re
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Any, cast

from ...events import failures
from ...events.folds import Mission, Step
from ...events.likeness import alike, difference, laid_out
from ...events.model import (
    EVIDENCE,
    Event,
    StepCompleted,
    StepFailed,
    StepResumed,
    step_of,
    visit_of,
)
from ...events.recording import Recording
from ...events.rows import Row, decode
from ...events.values import Value
from ..agent import Agent
from ..protocol import Delivery
from ..settings import Settings
from ..work import Work
from .journal import STALL_SECONDS, Departure, Reader, Replaying, has_local_keys

_ADDRESS = re.compile("0x[0-9a-f]{6,}")
_RUN = ("python", "react", "code", "a2a")


class _Rehearsal(Work):
    saved: dict[str, bytes]

    def record(self, event: Event) -> asyncio.Future[None]:
        return cast(Any, self.writer.append(event))

    async def save(self, name: str, data: bytes) -> None:
        file = self.writer.pack_file(name, data)
        [self.saved[str(PurePosixPath(file.name))]] = await self.writer.fetch([file.blob])

    async def rehearse(self, has_secrets: bool) -> Departure | None:
        step, self.saved = self.step, {}
        ended = step.outcome
        failure = ended.failure if isinstance(ended, StepFailed) else None
        whole = isinstance(ended, StepCompleted) or (failure and failure.kind in ("error", "fatal"))
        took = ((ended or step.assigned).time - step.assigned.time).total_seconds()
        patience = min(1 + (max(took, step.assigned.timeout) if whole else took), 86_400)
        resumable = not ended and has_secrets and has_local_keys(step, self.writer)
        if not ended:  # as a restart would
            latest = step.resumed or step.assigned
            step.resumed = StepResumed(seq=2**31, time=latest.time, crashed=False)
            patience += step.assigned.timeout
        calls = Replaying(step, self.writer, resumable)
        code = asyncio.create_task(self.execute(calls))
        racers: list[asyncio.Future[Any]] = [code, calls.changed, calls.reached_end]
        limit = (patience + 10 * STALL_SECONDS) * (3 if whole else 1)
        await asyncio.wait(racers, timeout=limit, return_when=asyncio.FIRST_COMPLETED)
        if (
            (stalled := code.cancel()) and ended and not whole
        ):  # as it was then, so that it cleans up
            await asyncio.wait(racers, timeout=limit, return_when=asyncio.FIRST_COMPLETED)
        unawaited = calls.writing[:1]
        await calls.close(1)
        if self.clock:
            self.clock.run(False)
        if calls.changed.done():
            return calls.changed.result()
        if stalled and not ended and calls.strays and calls.missed():
            message = "A restart would make this read. The recorded calls after it are not checked."
            return calls.strays[0]._replace(message=message)
        if not ended or (stalled and not whole):
            return None
        departure = None
        if whole and not stalled:
            departure = (
                await self._other_end(code)
                or await self._other_files()
                or next(iter(unawaited), None)
            )
        if calls.strays and (stalled or departure):
            return calls.strays[0]
        for call in calls.missed()[:1]:
            if not departure or departure.kind != "error":
                [asked] = await self.writer.shown([call.started.request])
                about = call.started.label, "The code no longer makes it.", difference(asked, "")
                return Departure("missing call", *about, call.started.seq)
        if stalled:
            return Departure("hang", None, "The code waits for what never comes.")
        return departure

    async def _other_end(self, code: asyncio.Task[Value]) -> Departure | None:
        ended, writer = cast(StepCompleted | StepFailed, self.step.outcome), self.writer
        error = asyncio.CancelledError() if code.cancelled() else code.exception()
        if isinstance(ended, StepCompleted):
            [old] = await writer.shown([ended.output])
        else:
            old = f"It fails: {_ADDRESS.sub('0x', ended.failure.message)}"
        if error:
            message = failures.record(error, writer).message
            if code.cancelled():
                message = "The code raised CancelledError."
            new = f"It fails: {_ADDRESS.sub('0x', message)}"
        else:
            [new] = await writer.shown([code.result()])
        as_json = isinstance(ended, StepCompleted) and ended.output.format == "json"
        if alike(laid_out(old), laid_out(new)) if as_json else alike(old, new):
            return None
        kind = "error" if error else "output"
        return Departure(
            kind, None, "The step ends in another way.", difference(old, new), ended.seq
        )

    async def _other_files(self) -> Departure | None:
        step, saved = self.step, self.saved
        expected = {name for name, one in step.files.items() if one.seq > step.attempt}
        for name in sorted(expected | saved.keys()):
            if name not in saved or name not in step.files:
                verb = "now" if name in saved else "no longer"
                return Departure("file", None, f"The step {verb} saves {name}.")
            both = *await self.writer.fetch([step.files[name].file.blob]), saved[name]
            old, new = (data.decode(errors="backslashreplace") for data in both)
            if not alike(old, new):
                about = f"It saves other content as {name}.", difference(old, new)
                return Departure("file", None, *about, step.files[name].seq)
        return None


def _excuse(step: Step, settings: Settings) -> str | None:
    """Why a step is taken as it was recorded."""
    own, ended = settings.agents.get(step.assigned.agent), step.outcome
    if isinstance(ended, StepCompleted) and ended.reused:
        return "it was reused from the fork's parent"
    if isinstance(ended, StepFailed) and ended.failure.kind == "crashed":
        return "it kept killing its process"
    if own is None:
        return "the settings have no such agent"
    return None if own.kind in _RUN else f"its kind is {own.kind}"


async def replay(recording: Recording, settings: Settings) -> dict[str, Any]:
    kept = [row for row in recording.rows if row.type not in EVIDENCE]
    mission, rows = Mission(map(decode, kept)), defaultdict[str, list[Row]](list)
    for row in kept:
        rows[row.path].append(row)
    ending = [row for row in rows[""] if row.seq == getattr(mission.ending, "seq", 0)]
    agents, masker = dict[str, Agent](), settings.masker()
    report: dict[str, Any] = {"missionId": mission.id, "identical": True, "difference": None}
    report |= {"steps": 0, "calls": 0, "not_run": []}
    has_secrets = bool(recording.secrets) or not any("[secret:" in row.payload for row in kept)
    for path, step in mission.steps.items():
        name = step.assigned.agent
        about = {"step": step_of(path), "visit": visit_of(path), "path": path, "agent": name}
        if excuse := _excuse(step, settings):
            report["not_run"].append(about | {"reason": excuse})
            continue
        if name not in agents:
            agents[name] = Agent(settings, f"agent/{name}/0", cast(Any, None), settings.masker())
            agents[name].resources.replaying = True
        inputs = tuple(
            next(r for r in rows[one] if r.type == "StepCompleted") for one in step.assigned.inputs
        )
        history = sorted([*rows[path], *ending], key=lambda row: row.seq)
        delivery = Delivery(mission.id, path, history, "resumed", inputs)
        rehearsal = _Rehearsal(agents[name], Reader(recording, masker), delivery)
        departure = await rehearsal.rehearse(has_secrets)
        report["steps"], report["calls"] = report["steps"] + 1, report["calls"] + len(step.calls)
        if departure:
            return report | {"identical": False, "difference": about | departure._asdict()}
    return report
