"""Chat sessions, with their agent, cloud connection and MCP servers."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import gradio as gr

from ...events.errors import MissionlogError
from ...gateway import ApiError
from ..parts import QUICK, SKIP, SLOW, Click, Panel, button, go, loading, on, problem, query, update
from ..source import Source
from ..transcript import drawings, render_idle_session

_PRESETS = [
    ("DeepWiki", "https://mcp.deepwiki.com/mcp"),
    ("Semgrep", "https://mcp.semgrep.ai/mcp"),
    ("Cloudflare Docs", "https://docs.mcp.cloudflare.com/sse"),
    ("Time Server", "https://mcp-time-server.ajz.workers.dev/sse"),
]
_GONE = "That chat was deleted, or its address is wrong. Your next message starts a new one."
_SAMPLES = "Show the sample widgets"


def build(source: Source) -> None:
    client, state = source.client, gr.State("")
    with gr.Row(equal_height=False, elem_classes="chat"):
        with gr.Column(scale=0, min_width=230):
            button("New chat", "primary", link="/ui/chat")
            sessions = Panel()
        with gr.Column(scale=1, min_width=420):
            transcript = Panel(elem_id="transcript")
            notice = Panel(value="", elem_classes="notice")
            composer = Panel(elem_id="message")
        with gr.Column(scale=0, min_width=280):
            agent: Any = gr.Dropdown(["chat"], label="Agent", filterable=False)
            connection: Any = gr.Dropdown(
                [""], label="Cloud connection", visible=False, allow_custom_value=True
            )
            servers: Any = gr.Dropdown(
                [],
                multiselect=True,
                allow_custom_value=True,
                label="MCP servers",
                info="Pick one, or type a URL and press Enter. With none, those of the settings.",
            )
            samples = button(_SAMPLES)
            tools = Panel(elem_id="tools")

    async def listed(session: str) -> str:
        return await source.render("sessions", **await client.sessions(50), here=session)

    async def exists(session: str) -> bool:
        try:
            return bool(await client.session(session))
        except ApiError as error:
            if error.status != 404:
                raise
            return False

    async def opened(request: gr.Request) -> tuple[Any, ...]:
        session, status = query(request).get("session", ""), await client.overview()
        who, told, notice = "chat", dict[str, Any](), ""
        if session and not await exists(session):
            session, notice = "", problem(_GONE)
        if session:
            line = await source.timeline(
                (await client.session(session))["messages"][-1]["missionId"]
            )
            workflow = await source.data(line.registered["workflow"])  # by A2A, it may be any
            who = workflow.get("steps", {}).get("answer", {}).get("agent", who)
            told = await source.data(line.registered.get("chat"))
        ready = {one["name"] for one in status["agents"] if not one["problem"]}
        if who == "widgets" and "chat" in ready:  # what a widget sends is for a model to answer
            who = "chat"
        known = [(name, name) for name in dict.fromkeys([*status["tool_servers"], "samples"])]
        chosen = [url or name for name, url in dict(told.get("servers") or {}).items()]
        agents = list(dict.fromkeys([*(one["name"] for one in status["agents"]), who]))
        pickers = update(choices=agents, value=who), update(choices=known + _PRESETS, value=chosen)
        box = await source.render("composer", session=session)
        return notice, session, *pickers, told.get("connection", ""), box

    async def clouds() -> Any:
        found: list[Any] = []
        with suppress(MissionlogError):  # the list of tools tells why
            found = (await client.connections())["connections"]
        choices = [(f"{c['name']} · {c['csp']} {c['region']}", c["name"]) for c in found]
        return update(choices=[("None", ""), *choices], visible=bool(found))

    async def survey(chosen: list[str] | None) -> str:
        return await source.render("tools", **await client.tools(*chosen or ()))

    async def follow(session: str) -> AsyncIterator[tuple[Any, Any]]:
        try:
            yield SKIP() if session else await source.render("welcome"), await listed(session)
            if session:
                async for drawing in drawings(source, session):
                    yield drawing, SKIP()
        except MissionlogError as error:
            yield problem(error), SKIP()

    async def send(
        text: str, key: str | None, session: str, who: str, cloud: str, urls: list[str]
    ) -> tuple[str, str, str]:
        """Return the error notice, which is empty on success, the session and the agent."""
        who = "cloud" if who == "chat" and cloud else who
        more: Any = {"agent": who, "connection": cloud or "", "mcp_urls": urls or []}
        try:
            turn = await client.chat(text, session or None, wait=0, key=key, **more)
        except ApiError as error:
            if error.status == 404 and session and not await exists(session):
                return problem(_GONE), "", who
            return problem(error), session, who
        return "", turn["session_id"], who

    async def submit_message(who: str, cloud: str, urls: list[str], click: Click) -> Any:
        text, key, session = (click.fields[name] for name in ("message", "key", "session"))
        notice, session, who = await send(text, key, session, who, cloud, urls)
        box = await source.render("composer", session=session, key=key, accepted=not notice)
        return notice, session, who, box

    async def widgets() -> str:
        turn = await client.chat(_SAMPLES, wait=0, agent="widgets", mcp_urls=["samples"])
        return go(f"/ui/chat?session={turn['session_id']}")

    async def clicked(session: str, click: Click) -> Any:
        if doomed := click.fields.get("delete"):
            await client.delete_session(doomed)
            return go("/ui/chat") if doomed == session else "", await listed(session), SKIP()
        if mission := click.fields.get("cancel"):
            await client.cancel(mission)
        if "decision" in click.fields and (html := await render_idle_session(source, session)):
            return "", SKIP(), html
        return SKIP()

    async def prompted(session: str, who: str, cloud: str, urls: list[str], click: Click) -> Any:
        """A view speaks for the user, whose own draft stays."""
        return await send(click.fields["prompt"], None, session, who, cloud, urls)

    pickers, chorus = [agent, connection, servers], Panel(value="", elem_id="prompts")
    began = on([loading()], opened, [], [notice, state, agent, servers, connection, composer])
    began.then(survey, servers, tools, **SLOW)
    began.then(clouds, None, connection, **SLOW)
    sent = on(
        [composer.click],
        submit_message,
        pickers,
        [notice, state, agent, composer],
        trigger_mode="multiple",
    )
    heard = on([chorus.click], prompted, [state, *pickers], [notice, state, agent])
    for event in (began, sent, heard):
        event.then(follow, state, [transcript, sessions], **SLOW, trigger_mode="multiple")
    on([servers.change], survey, [servers], [tools], **QUICK | SLOW, trigger_mode="always_last")
    on([samples.click], widgets, [], [notice])
    on(
        [sessions.click, transcript.click],
        clicked,
        [state],
        [notice, sessions, transcript],
        trigger_mode="multiple",
    )
