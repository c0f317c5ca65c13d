"""The agents that exist with no settings."""

import json
from contextlib import suppress
from typing import Any

import httpx

from ..events.errors import CallError
from ..events.model import ActionChosen, ObservationMade
from . import callbacks
from .context import Context
from .narration import tell
from .tools.results import text_of

RELAY = "relay"  # the purpose of the tickets that admit the two relay agents to the gateway


async def _post(ctx: Context, route: str, to: str, body: dict[str, Any]) -> Any:
    work = ctx.work
    ticket = work.ticket(None).signed(work.writer.masker, RELAY)
    response = await ctx.http.post(
        work.settings.site.nearest + route,
        json=body,
        headers={"Authorization": f"Bearer {ticket}"},
        # The gateway's port may differ after a restart, so the journal holds the route alone.
        extensions={"effect": "idempotent", "recorded": {"route": route, "body": body}, "to": to},
    )
    return response.raise_for_status().json() if to == "agent_b" else response.json()


async def agent_a(ctx: Context) -> Any:
    now = int((await ctx.now()).timestamp())
    body = {"prompt": ctx.mission, "from": "agent_a", "timestamp": now}
    return await _post(ctx, "/process", "agent_b", body)


async def agent_b(ctx: Context) -> Any:
    prompt = ctx.mission
    tool, parameters = "echo", {"message": prompt}
    if "file" in prompt.lower():
        tool, parameters = "read_file", {"filename": "hello.txt"}
    try:
        body = {"tool_name": tool, "parameters": parameters}
        result = await _post(ctx, f"/tool/{tool}", "tool_server", body)
    except httpx.TransportError as error:
        result = {"status": "error", "tool_name": tool, "result": {"error": str(error)}}
    return {"status": "success", "prompt": prompt, "selected_tool": tool, "tool_result": result}


async def widgets(ctx: Context) -> str:
    if ctx.chat.history:
        return f"The widget sent: “{ctx.mission}” Choose an agent with a model to answer it."
    arguments: dict[str, Any] = {}
    for name in ("calculator", "chart", "website", "feedback_form"):
        tool = await ctx.kit.find(f"samples.show_{name}")
        about = {"round": 1, "action": name, "tool": tool.full_name}
        tell(ctx.work, ActionChosen, name, **about, arguments=arguments)
        result = await ctx.kit.call(tool, arguments)
        seen = {"text": text_of(result), "views": await ctx.kit.views(tool, arguments, result)}
        tell(ctx.work, ObservationMade, name, **about, **seen, failed=False)
    return "These four widgets come from the tool server `samples`. Try the calculator."


async def recording(ctx: Context) -> Any:
    """The step of `missionlog record`, which reports the program's exit by a callback."""
    return await callbacks.outcome(ctx.work, 1)


async def caller(ctx: Context) -> Any:
    """The step of a tool call that a person or a page makes."""
    asked = json.loads(ctx.mission)
    tool = await ctx.kit.find(asked["tool"])
    if asked.get("from_a_view") and "app" not in tool.visibility:
        raise CallError(f"{tool.full_name} is not for views to call.")
    result = await ctx.kit.call(tool, asked["arguments"])
    return {"result": result, "views": await ctx.kit.views(tool, asked["arguments"], result)}


async def commanded(ctx: Context) -> Any:
    """Has an agent do what another hub commanded, and reports to that hub."""
    command = json.loads(ctx.mission)

    async def report(**fields: Any) -> None:
        if url := command["callbackUrl"]:
            about = {"missionId": command["missionId"], "agent": command["agent"]}
            path = f"/api/mission/{ctx.mission_id}/results"
            body = {**about, "result_path": path, **fields}
            for pause in (1, 5, 30, 120, 0):  # that hub may be restarting
                with suppress(httpx.TransportError):
                    sent = await ctx.http.post(url, json=body, extensions={"effect": "idempotent"})
                    if sent.status_code < 500:
                        return
                await ctx.sleep(pause)

    try:
        given = {"inputs": command["inputs"], "instructions": command["instructions"]}
        output = await ctx.ask(command["agent"], command["mission"], **given)
    except CallError as error:
        await report(status="failed", message=str(error))
        raise
    await report(status="success", message="Completed", content=output)
    return output
