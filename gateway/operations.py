"""What users can do with missions. Every face of the gateway calls these."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from ..actors.link import Link
from ..actors.mission import MissionSpec
from ..actors.plan import checked_plan
from ..actors.resources import Resources
from ..actors.settings import Settings
from ..events import Json
from ..events.content import dump
from ..events.errors import (
    ConflictError,
    ForbiddenError,
    InputError,
    LogError,
    MissionlogError,
    NotFoundError,
)
from ..events.folds import Mission
from ..events.model import (
    Event,
    MissionCancelled,
    MissionRegistered,
    MissionStarted,
    StepCompleted,
    step_of,
)
from ..events.requests import (
    Disclose,
    Find,
    Look,
    Outline,
    Read,
    Reveal,
    Summary,
)
from ..events.rows import Row, decode
from ..events.values import Limits
from ..events.writer import Writer
from . import bodies
from .bodies import Listing, Receipt, Result, Results, Standing
from .report import report
from .traffic import listing

_MISSION_SEPARATOR = "-"


def build_content_id(blob: str, mission: str) -> str:
    """Return the id under which `Operations.content` restores the mission's secrets."""
    return f"{blob}{_MISSION_SEPARATOR}{mission}"


class Extras(NamedTuple):
    """What a mission of a chat or a tool call has beyond those that users write."""

    chat: Json | None = None
    session: str | None = None
    allowed: Sequence[str] = ()


class Operations:
    def __init__(
        self, settings: Settings, link: Link, nodes: Callable[[], list[Json]] = list
    ) -> None:
        self.settings, self._link, self.nodes = settings, link, nodes
        self.masker = settings.masker()
        self.submit, self.check_health = link.attempt, link.check_health
        self.resources = Resources(settings, self.masker, "the toolbox")

    def writer(self, mission: str) -> Writer:
        return Writer(mission, self.submit, self.masker)

    @property
    def trouble(self) -> MissionlogError | None:
        """Why missions cannot run now, if they cannot."""
        return self._link.trouble

    def mission_id(self, key: str, purpose: str = "") -> str:
        """The same for the same key. A header cannot hold the line break, so none has a purpose."""
        return self.masker.digest(f"{purpose}\n{key}".encode() if purpose else key.encode(), 12)

    @property
    def ledger(self) -> str:
        """The mission that holds the user's preferences."""
        return self.mission_id("preferences", "missionlog")

    def new_writer(self, key: str | None) -> Writer:
        return self.writer(self.mission_id(key) if key else secrets.token_hex(12))

    @staticmethod
    def title(writer: Writer, text: str) -> str:
        return writer.masker.mask_text(text[:20_000])[:100]

    async def inherit_secrets(
        self, writer: Writer, mission: str, handles: Sequence[str] = ()
    ) -> None:
        """A mission can expand only handles whose secrets are stored with it."""
        known: dict[str, bytes] = await self.submit(Reveal(mission, list(handles)))
        writer.masker.learn_detected(known.values())
        writer.masker.found |= known

    def from_outside(self, mission: Json) -> MissionSpec:
        """Another system's mission, which may not use the agents that serve the gateway itself."""
        spec = MissionSpec.check(mission, "The mission")
        plan = checked_plan(spec.workflow_json(), self.settings)
        for agent in {plan.agent_of(step) for step in plan.steps} - self.settings.agents.keys():
            raise InputError(f"Unknown agent '{agent}'.")
        return spec

    def prepare(
        self,
        spec: MissionSpec,
        key: str | None = None,
        known: Iterable[bytes] = (),
        extras: Extras = Extras(),  # noqa: B008
    ) -> tuple[Writer, MissionRegistered]:
        """Check and pack a mission. It needs no event loop, so a large one can have a thread."""
        workflow = spec.workflow_json()
        checked_plan(workflow, self.settings)
        writer = self.new_writer(key)
        writer.masker.keep(known)
        files = [writer.pack_file(file.name, file.data).model_dump() for file in spec.files]
        packed: Json = {
            "text": writer.pack(spec.text),
            "workflow": writer.pack_json(workflow, escape=True),
            "files": writer.pack_masked_json(dump(files)) if files else None,
        }
        if spec.budget:
            packed["budget"] = Limits(**spec.budget.model_dump())
        if extras.session:
            packed["session"] = extras.session
        return writer, MissionRegistered(
            # The history is stored text, whose handles stand for inherited secrets.
            chat=None if extras.chat is None else writer.pack_json(dump(extras.chat)),
            allowed=tuple(extras.allowed) or None,
            title=self.title(writer, spec.text),
            key="idempotent" if key else "",
            fingerprint=sha256(dump(packed).encode()).hexdigest() if key else None,
            **packed,
        )

    async def register(self, writer: Writer, registered: MissionRegistered) -> Receipt:
        await writer.append(registered)
        return {"missionId": writer.mission, "status": "registered"}

    async def launch(
        self,
        writer: Writer,
        registered: MissionRegistered,
        wait: float,
        *done: Event,
        reveal: bool = False,
    ) -> Results:
        """Register and run. A repeat under the same idempotency key joins the first."""
        # The read rides in the same batch, and its answer brings the receipt along.
        receipt = writer.append(registered, *done, MissionStarted(cause=1), urgent=False)
        try:
            outline = await self.outline(writer.mission, wait)
        except NotFoundError, LogError:
            await receipt
            raise
        try:
            await receipt
        except ConflictError:
            if getattr(decode(outline.registered), "fingerprint", None) != registered.fingerprint:
                raise ConflictError("This Idempotency-Key was used with another body.") from None
        return await self.results_of(outline, reveal=reveal)

    async def run(self, mission: str) -> Receipt:
        await self.writer(mission).append(MissionStarted(cause=1))
        return {"missionId": mission, "status": "running"}

    async def start(self, mission: str) -> None:
        """Run a registered mission, unless it has been run."""
        with suppress(ConflictError):
            await self.run(mission)

    async def cancel(self, mission: str) -> Receipt:
        try:
            await self.writer(mission).append(MissionCancelled())
        except ConflictError:
            if (await self.outline(mission)).status != "cancelled":
                raise
        return {"missionId": mission, "status": "cancelled"}

    async def outline(self, mission: str, wait: float = 0) -> Outline:
        if wait:
            with suppress(TimeoutError):
                return await asyncio.wait_for(self.submit(Look(mission, wait=True)), wait)
        return await self.submit(Look(mission))

    async def history_of(self, mission: str) -> list[Event]:
        return list(map(decode, await self.writer(mission).rows()))

    async def fold(self, mission: str) -> Mission:
        return Mission(await self.history_of(mission))

    async def standing(self, mission: str) -> Standing:
        return bodies.standing(await self.outline(mission))

    async def results(self, mission: str, wait: float = 0, reveal: bool = False) -> Results:
        return await self.results_of(await self.outline(mission, wait), reveal=reveal)

    async def results_of(
        self, outline: Outline, only: str | None = None, reveal: bool = False
    ) -> Results:
        """With `reveal`, only configured secrets and known credential formats stay masked."""
        mission = outline.registered.mission
        outcomes = {s: event for s, event in bodies.outcomes(outline).items() if only in (None, s)}
        outputs = {s: e.output for s, e in outcomes.items() if isinstance(e, StepCompleted)}
        writer = self.writer(mission)
        shown = await (writer.read_for_caller if reveal else writer.shown)(list(outputs.values()))
        contents = dict(zip(outputs, shown, strict=True))
        return {
            "missionId": mission,
            "status": outline.status,
            "error": bodies.error(outline),
            "in_doubt": outline.doubts,
            "spent": outline.spent._asdict(),
            "results": {
                step: {
                    **bodies.outcome(event),
                    "content": contents.get(step, "No content available"),
                }
                for step, event in outcomes.items()
            },
        }

    async def result(self, mission: str, step: str, reveal: bool = False) -> Result:
        results = (await self.results_of(await self.outline(mission), step, reveal))["results"]
        if step not in results:
            raise NotFoundError(f"No results from agent {step}")
        return results[step]

    async def _brief(self, mission: Mission) -> tuple[str, list[Json]]:
        """The mission's text and its workflow's edges."""
        given = mission.registered
        text, workflow = await self.writer(mission.id).shown([given.text, given.workflow])
        return text, json.loads(workflow)["workflow"]

    async def history(self, mission: str) -> Json:
        events = await self.history_of(mission)
        state = Mission(events)
        return bodies.history(state, events, *await self._brief(state))

    async def graph(self, mission: str) -> str:
        _, edges = await self._brief(await self.fold(mission))
        return "\n".join(["graph TD", *(f"    {edge['from']} --> {edge['to']}" for edge in edges)])

    async def report(self, mission: str) -> str:
        state = await self.fold(mission)
        return report(state, *await self._brief(state), await self.results(mission))

    async def events(self, mission: str, after: int, limit: int) -> list[Json]:
        return list(map(bodies.event, await self.submit(Read(mission, after, limit))))

    async def watch(self, mission: str, after: int, idle: float) -> AsyncIterator[list[Row]]:
        """Pages of events until the mission is over, and an empty page after `idle` seconds."""
        while True:
            try:
                request = Read(mission, after, 1_000, wait=True)
                rows: list[Row] = await asyncio.wait_for(self.submit(request), idle)
            except TimeoutError:
                yield []
                continue
            if not rows:
                return
            after = rows[-1].seq
            yield rows

    async def traffic(self, mission: str, after: int, limit: int, with_bodies: bool) -> Json:
        return await listing.page(self.writer(mission), self.submit, after, limit, with_bodies)

    async def files(self, mission: str, reveal: bool = False) -> Json:
        """Each file's `blob` is the id under which `content` returns its true bytes."""
        fold, writer = await self.fold(mission), self.writer(mission)
        has_secrets = bool(fold.files and await self.submit(Reveal(mission, [])))
        files = [{"step": step, **file.model_dump()} for (step, _), file in fold.files.items()]
        for file in files if has_secrets else ():
            file["blob"] = build_content_id(file["blob"], mission)
            if reveal:
                file["name"] = await writer.reveal_for_caller(file["name"])
        saved = ((path, step.workspace) for path, step in fold.steps.items() if step.workspace)
        return {
            "files": files,
            "removed": [
                {"step": step_of(p), "name": name} for p, one in saved for name in one.removed
            ],
        }

    async def content(self, content_id: str, may_read_secrets: bool = False) -> bytes:
        """A bare hash gives the stored bytes. One from `build_content_id` gives the true bytes."""
        blob, _, mission = content_id.partition(_MISSION_SEPARATOR)
        writer = self.writer(mission)
        try:
            [stored] = await writer.fetch([blob])
        except LogError:
            if self.trouble:
                raise
            raise NotFoundError("Content not found") from None
        data = await writer.reveal(stored) if mission else stored
        if data != stored and not may_read_secrets:
            raise ForbiddenError("This file holds a secret, and the caller may not read secrets.")
        return data

    async def secret(self, handle: str) -> bytes:
        digits = handle.strip("[] ").removeprefix("secret").lstrip(":-").partition("]")[0]
        if (secret := await self.submit(Disclose(f"[secret:{digits}]"))) is None:
            raise NotFoundError("No secret has this handle. Erasing a mission erases its secrets.")
        return secret

    async def find(self, query: Find) -> tuple[int, list[tuple[Summary, Row]]]:
        return await self.submit(query)

    async def missions(self, query: Find) -> Listing:
        total, found = await self.find(query)
        return {"total": total, "missions": [bodies.listed(*pair) for pair in found]}
