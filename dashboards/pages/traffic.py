"""A mission's messages as a sequence diagram."""

from typing import Any

import gradio as gr

from ..changes import recent
from ..parts import SKIP, Click, Panel, heading, loading, on, query, update
from ..source import Source
from ..view import View, scene


def build(source: Source) -> None:
    state = gr.State(View())
    with gr.Row(elem_classes="bar"):
        heading("Traffic")
        plain: Any = {"container": False, "scale": 0}
        picker: Any = gr.Dropdown([], allow_custom_value=True, min_width=460, **plain)
        search: Any = gr.Textbox(placeholder="Filter by party or URL", min_width=240, **plain)
    body = Panel()

    async def draw(view: View, words: str) -> str:
        if not view.mission:
            return await source.render("missions", missions=[], total=0)
        view.mission, view.drawn = await source.whole_id(view.mission), ()
        line = await source.timeline(view.mission)
        view.drawn = (len(line.events),)
        return await source.render("traffic", **await scene(source, view, line, words))

    async def opened(view: View, request: gr.Request) -> tuple[str, Any]:
        vars(view).update(vars(View.of(query(request))))
        choices = await recent(source)
        view.mission = view.mission or next((mission for _, mission in choices), "")
        return await draw(view, ""), update(choices=choices, value=view.mission or None)

    async def choose(view: View, mission: str, words: str) -> str:
        view.mission, view.at, view.pick, view.last_arrow = mission, 0, 0, 0
        return await draw(view, words)

    async def clicked(view: View, words: str, click: Click) -> str:
        view.change(click.fields)
        return await draw(view, words)

    async def poll(view: View, words: str) -> Any:
        if view.drawn and view.drawn != (len((await source.timeline(view.mission)).events),):
            return await draw(view, words)
        return SKIP()

    timer: Any = gr.Timer(2)
    on([loading()], opened, [state], [body, picker])
    on([picker.input], choose, [state, picker, search], [body])
    on([search.change], draw, [state, search], [body], trigger_mode="always_last")
    on([body.click], clicked, [state, search], [body], trigger_mode="always_last")
    on([timer.tick], poll, [state, search], [body])
