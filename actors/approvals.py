"""A step's side of an approval: it asks through the log, and waits there for the decision."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..events.call_terms import PackBody
from ..events.errors import ConflictError, DeniedError, ToolError
from ..events.folds import Approval, Call
from ..events.journal import Journal
from ..events.model import ApprovalDecided, ApprovalRequested, Effect
from ..events.rows import same_try

if TYPE_CHECKING:
    from .work import Work

ASKS_FOR = "approval of "  # how the name of an approval's own call starts


async def obtain(
    work: Work,
    journal: Journal,
    tool: str,
    effect: Effect,
    arguments: Any,
    key: str | None,
    repeats: bool = False,
    body: PackBody = lambda: None,
    always_ask: bool = False,
) -> None:
    """Raises `DeniedError`. It is a call, so on a resume the arguments must be those approved.

    With `always_ask`, a person decides even if the tool is allowed for the mission or the chat.
    """

    async def ask(call: Call | None) -> dict[str, str]:
        if call is None:
            raise ToolError(f"{tool} needs approval, so it cannot be used inside ctx.call.")
        approval = work.step.approvals.get(call.started.key)
        try:
            if not approval or (approval.decided and approval.decided.decision == "withdrawn"):
                if not always_ask and tool in (await work.writer.outline()).allowed:
                    return {"decision": "allowed"}
                asked = ApprovalRequested(
                    **same_try(call.started),
                    cause=call.started.seq,
                    tool=tool,
                    effect=effect,
                    arguments=call.started.request,
                    repeats=repeats or None,
                    restores_secrets=always_ask or None,
                )
                await work.record(asked)
            waiting = work.step.approvals[call.started.key]
            await work.until(lambda: waiting.decided is not None)
        except asyncio.CancelledError:
            if latest := work.writer.latest:  # the request may be on its way
                await asyncio.wait([latest])
            if approval := work.step.approvals.get(call.started.key):
                await withdraw(work, approval)
            raise
        assert waiting.decided
        return {"decision": waiting.decided.decision, "reason": waiting.decided.reason}

    key = key and f"{key} approval"
    verdict = await journal.call(
        ASKS_FOR + tool, arguments, "read", ask, key, body, "own", screened=not repeats
    )
    if verdict["decision"] == "deny":
        message = f"A person denied this call to {tool}, so it did not run. {verdict['reason']}"
        raise DeniedError(message.strip())


async def withdraw(work: Work, approval: Approval) -> None:
    if not approval.decided:
        asked = approval.requested
        event = ApprovalDecided(
            **same_try(asked), cause=asked.seq, tool=asked.tool, decision="withdrawn"
        )
        with suppress(ConflictError):  # a person was quicker, or the mission has ended
            await work.record(event)
