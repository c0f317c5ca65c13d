"""The live list of missions."""

from typing import Any, get_args

import gradio as gr

from ...events.model import Status
from ..parts import Click, Panel, button, every, heading, on
from ..source import Source

PAGE = 20


def build(source: Source) -> None:
    offset = gr.State(0)
    with gr.Row(elem_classes="bar"):
        heading("Missions")
        search: Any = gr.Textbox(
            placeholder="Search titles and ids",
            container=False,
            max_length=200,
            min_width=280,
            scale=0,
        )
        statuses = [("Any status", ""), *((s.title(), s) for s in get_args(Status.__value__))]
        status: Any = gr.Dropdown(
            statuses, value="", container=False, min_width=160, scale=0, filterable=False
        )
        button("New mission", "primary", link="/ui/start")
    table = Panel()

    async def draw(words: str, wanted: str, start: int, polling: bool = False) -> str:
        def ask() -> Any:
            return source.client.missions(wanted or None, PAGE, start, search=words or None)

        found = await (source.lately((words, wanted, start), ask) if polling else ask())
        filtered = bool(words or wanted)
        return await source.render("missions", **found, offset=start, size=PAGE, filtered=filtered)

    async def poll(words: str, wanted: str, start: int) -> str:
        return await draw(words, wanted, start, polling=True)

    async def narrow(words: str, wanted: str) -> tuple[str, int]:
        return await draw(words, wanted, 0), 0

    async def turn(words: str, wanted: str, click: Click) -> tuple[str, int]:
        start = max(int(click.fields.get("offset", 0)), 0)
        return await draw(words, wanted, start), start

    every(3, poll, [search, status, offset], [table])
    changes = [search.change, status.input]
    on(changes, narrow, [search, status], [table, offset], trigger_mode="always_last")
    on([table.click], turn, [search, status], [table, offset])
