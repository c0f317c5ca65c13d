"""A chat session as HTML, anew each time that its running turn has moved on."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from ..events import Json
from .source import Source
from .timeline import upto

TURNS = 30
_PAUSE = 0.08  # seconds between two drawings


async def _turn(source: Source, mission: str, draft: str = "") -> str:
    line = await source.timeline(mission)
    at = len(line.events)
    waiting: list[Json] = (
        (await source.client.approvals(mission))["approvals"] if line.waiting(at) else []
    )
    marks, earlier = upto(line.talk, at, 120)
    about = {"marks": marks, "earlier": earlier, "approvals": waiting, "draft": draft}
    return await source.render("turn", line=line, at=at, **about)


async def _list_turns(source: Source, session: str) -> list[str]:
    messages = (await source.client.session(session))["messages"]
    return list(dict.fromkeys(one["missionId"] for one in messages))


async def render_idle_session(source: Source, session: str) -> str | None:
    """Return None while a turn runs, since `drawings` then updates the page."""
    if not (await source.timeline((await _list_turns(source, session))[-1])).over:
        return None
    async with aclosing(drawings(source, session)) as updates:
        return await anext(updates)


async def drawings(source: Source, session: str) -> AsyncGenerator[str]:
    *before, last = missions = await _list_turns(source, session)
    turns = {mission: await _turn(source, mission) for mission in before[-TURNS:]}
    unsettled = [mission for mission, html in turns.items() if "data-approval=" in html]
    head = await source.render("session", session=session, hidden=len(missions) - len(turns) - 1)
    drafts, news = dict[str, str](), asyncio.Event()

    async def listen() -> None:
        async for message in source.client.progress(last):
            reply = message.get("reply", "")
            text = drafts.get(reply, "") + message["text"] if reply else ""
            drafts.clear()
            drafts[reply] = text
            news.set()

    listening = asyncio.create_task(listen())
    listening.add_done_callback(lambda _: news.set())
    try:
        while True:
            news.clear()
            done = listening.done()
            turns |= {mission: await _turn(source, mission) for mission in unsettled}
            yield (
                head + "".join(turns.values()) + await _turn(source, last, "".join(drafts.values()))
            )
            if done:
                await listening
                return
            await asyncio.sleep(_PAUSE)
            await news.wait()
    finally:
        listening.cancel()
