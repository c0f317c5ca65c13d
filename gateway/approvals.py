"""What waits for a person: calls that need approval, writes in doubt and divergences."""

import asyncio
import json
from contextlib import suppress
from typing import cast

from ..actors.approvals import ASKS_FOR
from ..events import Json
from ..events.divergence_holds import END_OF_STEP
from ..events.errors import ConflictError, InputError, NotFoundError
from ..events.folds import Call, Mission
from ..events.model import (
    ApprovalDecided,
    ApprovalRequested,
    CallDoubted,
    CallSettled,
    CallStarted,
    Decision,
    Event,
    step_of,
)
from ..events.requests import Find, Read
from ..events.rows import Row, decode, same_try
from ..events.values import Body, Value
from ..events.writer import Writer
from .bodies import Approval, RecordedCall, Verdict
from .operations import Operations


def get_reason(doubt: CallDoubted) -> str:
    return "in-doubt" if doubt.diff is None else "diverged"


def _get_reusable_result(call: Call) -> Value | None:
    """An approval holds only for the arguments that the person saw."""
    return None if call.first.name.startswith(ASKS_FOR) else getattr(call.outcome, "result", None)


class Approvals:
    def __init__(self, operations: Operations, reveal: bool = False) -> None:
        """With `reveal`, requests have the values that will be sent, as results do."""
        self._operations, self._reveal = operations, reveal

    async def waiting(self, mission: str = "") -> list[Approval]:
        """Of one mission, or of all."""
        missions = [mission]
        if not mission:
            _, found = await self._operations.find(Find(needs_a_person=True, limit=100_000))
            missions = [one.id for one, _ in reversed(found)]
        folds = await asyncio.gather(*map(self._operations.fold, missions))
        return [one for fold in folds for one in await self.of(fold)]

    async def of(self, mission: Mission) -> list[Approval]:
        found = [await self.shown(asked) for asked in mission.approvals]
        for call, doubt in mission.doubts:
            about = call.name, call.request, call.body, doubt.reason
            found.append(entry := await self._shown(doubt, get_reason(doubt), *about))
            if call.diverged:
                entry |= {"diff": doubt.diff, "recorded": await self._show_recorded(mission, call)}
        return found

    async def _show_recorded(self, mission: Mission, held: CallStarted) -> RecordedCall:
        call = mission.steps[held.path].calls[str(held.replaces)]
        [request] = await self._operations.writer(mission.id).shown([call.first.request])
        return {
            "call": call.first.name,
            "label": call.first.label,
            "request": json.loads(request),
            "has_result": _get_reusable_result(call) is not None,
        }

    async def _read_recorded_result(self, doubt: CallDoubted) -> Value:
        calls = (await self._operations.fold(doubt.mission)).steps[doubt.path].calls
        held = calls[doubt.key].first
        if not held.diverged:
            raise InputError(
                "That write has no recorded result: settle it with retry, result or fail."
            )
        if held.name == END_OF_STEP:
            return Value(format="json", inline="null")
        if (result := _get_reusable_result(recorded := calls[str(held.replaces)])) is None:
            raise InputError(
                f"The recorded call {recorded.first.label} has no result that can be reused:"
                " settle with retry, result or fail."
            )
        return result

    async def shown(self, asked: ApprovalRequested) -> Approval:
        body, detail = None, f"its effect is {asked.effect}"
        if asked.repeats:  # it may be HTTP, whose arguments hold only a digest of the body
            [row] = await self._operations.submit(Read(asked.mission, asked.cause - 1, 1))
            body, detail = cast(CallStarted, decode(row)).body, "the fork's parent made this write"
        return await self._shown(asked, "approval", asked.tool, asked.arguments, body, detail)

    async def _shown(
        self, event: Event, reason: str, call: str, request: Value, body: Body | None, detail: str
    ) -> Approval:
        writer = self._operations.writer(event.mission)
        [text] = await (writer.read_for_caller if self._reveal else writer.shown)([request])
        return {
            "id": f"{event.mission}-{event.seq}",
            "missionId": event.mission,
            "reason": reason,
            "step": step_of(event.path),
            "agent": event.agent,
            "call": call,
            "request": json.loads(text),
            "body": body and body.model_dump(exclude_none=True),
            "detail": detail,
            "diff": None,
            "recorded": None,
            "since": event.time,
        }

    async def decide(self, approval: str, verdict: Verdict) -> Json:
        mission, _, seq = approval.partition("-")
        rows: list[Row] = []
        if seq.isdecimal() and 0 < int(seq[:12]) < 2**31:
            with suppress(NotFoundError):
                rows = await self._operations.submit(Read(mission, int(seq) - 1, 1))
        writer = self._operations.writer(mission)
        match decode(rows[0]) if rows else None, verdict.decision:
            case ApprovalRequested() as asked, "approve" | "deny":
                await self._answer(asked, verdict)
            case CallDoubted() as doubt, ("retry" | "result" | "fail") as decision:
                value = writer.pack(verdict.result) if decision == "result" else None
                await self._settle(doubt, decision, value, verdict, writer)
            case CallDoubted() as doubt, "recorded":
                await self._settle(
                    doubt, "result", await self._read_recorded_result(doubt), verdict, writer
                )
            case ApprovalRequested(), _:
                raise InputError("That call has not been made: approve or deny it.")
            case CallDoubted(), _:
                raise InputError("That call is held: settle it with retry, result or fail.")
            case _:
                raise NotFoundError("Approval not found")
        return {"id": approval, "missionId": mission, "decision": verdict.decision}

    @staticmethod
    async def _settle(
        doubt: CallDoubted,
        decision: Decision,
        result: Value | None,
        verdict: Verdict,
        writer: Writer,
    ) -> None:
        envelope: Json = same_try(doubt) | {"cause": doubt.seq}
        await writer.append(
            CallSettled(**envelope, decision=decision, result=result, by=verdict.by)
        )

    async def _answer(self, asked: ApprovalRequested, verdict: Verdict) -> None:
        writer = self._operations.writer(asked.mission)
        others: list[ApprovalRequested] = []
        if verdict.scope != "call":
            mission = await self._operations.fold(asked.mission)
            if verdict.scope == "session" and not mission.registered.session:
                raise InputError("This mission is not part of a chat. Allow it for the mission.")
            others = [
                one
                for one in mission.approvals
                if one.tool == asked.tool and one != asked and not one.restores_secrets
            ]
        for one in (asked, *others):
            event = ApprovalDecided(
                **same_try(one),
                cause=one.seq,
                tool=one.tool,
                decision="approve" if verdict.decision == "approve" else "deny",
                scope=verdict.scope,
                by=verdict.by,
                reason=writer.masker.mask_text(verdict.reason),
            )
            try:
                await writer.append(event)
            except ConflictError:  # it was answered meanwhile
                if one is asked:
                    raise
