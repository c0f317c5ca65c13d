"""`kind: http`: an outside agent that takes a command and later reports by a callback."""

import asyncio
import base64
import os
from contextlib import suppress
from typing import Any, cast

import httpx

from ..events.errors import CallError, ConflictError, FatalError
from ..events.folds import Call
from ..events.model import CallDoubted, CallSettled
from ..events.rows import same_try
from . import callbacks
from .context import Context
from .kinds import HttpSettings
from .web.delivery import RETRYABLE_REJECTIONS
from .work import Work


async def _command(ctx: Context, round: int) -> None:
    work, name = ctx.work, ctx.work.step.assigned.agent
    own = cast(HttpSettings, work.settings.agent(name))
    if own.token_env and not os.environ.get(own.token_env):
        raise FatalError(f"Agent '{name}' needs a token in {own.token_env}, which is not set.")
    for data in ctx.files.values():
        work.writer.masker.keep_encoded(data)
    files = (
        {"name": n, "base64": base64.b64encode(data).decode()} for n, data in ctx.files.items()
    )
    response = await ctx.http.post(
        f"{own.url}/api/agent/command",
        json={
            "missionId": ctx.mission_id,
            "agent": own.remote_agent or name,
            "mission": ctx.mission,
            "instructions": ctx.instructions,
            "inputs": ctx.inputs,
            "files": list(files),
            "callbackUrl": callbacks.url(
                work, own.gateway_url or work.settings.site.gateway, round
            ),
        },
        headers={"Authorization": f"Bearer {os.environ[own.token_env]}"} if own.token_env else {},
        extensions={
            "key": f"command {round}",
            "recorded": {"command": own.url},
            "to": name,
            "wait_for_settlement": True,
        },
    )
    body: Any = None
    with suppress(ValueError):
        body = response.json()
    refused = isinstance(body, dict) and cast(Any, body).get("status") == "error"
    if refused or not response.is_success:
        # A retry sends the command after a 408 or 429, and holds it in doubt after a 5xx.
        status = response.status_code
        kind = CallError if status in RETRYABLE_REJECTIONS or status >= 500 else FatalError
        raise kind(f"{own.url} answered {response.status_code}: {response.text[:500]}")


async def _vouch(work: Work, round: int) -> None:
    """A callback proves that the command arrived, so no person need settle it."""

    def doubted() -> list[Call]:
        return [c for c in work.step.calls.values() if isinstance(c.outcome, CallDoubted)]

    await work.until(lambda: round in work.step.callbacks and bool(doubted()))
    about = same_try(doubted()[0].started)
    proof = work.step.callbacks[round].seq
    with suppress(ConflictError):  # a person was quicker
        await work.record(
            CallSettled(**about, cause=proof, decision="result", result=work.writer.pack({}))
        )


async def run(ctx: Context) -> Any:
    work = ctx.work
    round = callbacks.present_round(work.step)
    vouching = asyncio.create_task(_vouch(work, round))
    try:
        # Even after a callback: an agent may report twice, and the second is not the next visit's.
        await _command(ctx, round)
    except CallError, httpx.TransportError:
        if round not in work.step.callbacks:
            raise
    finally:
        vouching.cancel()
    return await callbacks.outcome(work, round)
