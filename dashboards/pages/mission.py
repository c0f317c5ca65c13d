"""One mission, live or at any moment of its past."""

from contextlib import suppress
from typing import Any

import gradio as gr

from ...events.errors import InputError, NotFoundError
from .. import changes
from ..parts import SKIP, Click, Panel, button, loading, on, query, update, working
from ..source import Source
from ..view import View, scene

_BEAT = 0.25  # seconds between the frames of a replay
_RESTING = 10  # seconds between looks at a mission that has ended, and may yet be erased
_SPEEDS = [(f"{4 * events} events/s", events) for events in (1, 4, 25, 250)]


def build(source: Source) -> None:
    state = gr.State(View())
    with gr.Row(elem_classes="bar"):
        head = Panel()
        cancel = button("Cancel", "stop", visible=False)
        replay, fork, compare = button("Replay"), button("Fork from here"), button("Compare")
    notice = Panel(value="", elem_classes="notice")
    with gr.Row(elem_classes="bar transport"):
        back, play, forth = button("Back"), button("Play", "primary"), button("Step")
        slider: Any = gr.Slider(
            1, 2, step=1, container=False, label="Event", elem_id="time", buttons=[]
        )
        speed = gr.Dropdown(
            _SPEEDS, value=1, container=False, scale=0, min_width=150, filterable=False
        )
    changes.forking(source, state, fork, notice)
    other = changes.comparing(source, state, compare)
    body = Panel(value="")
    live: Any = gr.Timer(1)
    beat: Any = gr.Timer(_BEAT, active=False)

    async def draw(view: View, sliding: bool = False) -> tuple[Any, ...]:
        if not view.mission:
            raise InputError("Load this page again, or pick a mission from the list.")
        line = await source.timeline(view.mission)
        at, last = view.moment(line), len(line.events)
        view.at, view.drawn = at % last, (at, last)
        view.end = view.end if sliding else last
        values = await scene(source, view, line)
        return (
            await source.render("head", **values),
            await source.render("mission", **values),
            SKIP() if sliding else update(maximum=max(last, 2), value=at),
            update(visible=not line.ending),
            *[update(visible=not line.erased)] * 2,
            update(value=_RESTING if line.over else 1),
        )

    async def opened(view: View, request: gr.Request) -> tuple[Any, ...]:
        vars(view).update(vars(View.of(query(request))))
        view.mission = await source.whole_id(view.mission)
        with suppress(NotFoundError):
            other, view.other = view.other, ""
            view.other = other and await source.whole_id(other)
        return await draw(view)

    async def poll(view: View) -> Any:
        if view.drawn and len((await source.timeline(view.mission)).events) != view.drawn[1]:
            return await draw(view)
        return SKIP()

    async def slide(view: View, at: float | None) -> tuple[Any, ...]:
        view.at = 0 if at == view.end else max(int(at or 1), 1)
        return await draw(view, sliding=bool(view.at))

    async def clicked(view: View, click: Click) -> tuple[Any, ...]:
        view.change(click.fields)
        return await draw(view)

    def stepping(by: int) -> Any:
        async def step(view: View) -> tuple[Any, ...]:
            view.at = max(view.drawn[0] + by, 1) if view.drawn else 0
            return await draw(view)

        return step

    async def toggle(view: View, label: str) -> tuple[Any, ...]:
        if playing := label == "Play":
            view.at = view.at or 1
        return *await draw(view), "Pause" if playing else "Play", update(active=playing)

    async def advance(view: View, events: int) -> tuple[Any, ...]:
        view.at = view.at and view.at + events
        drawn = await draw(view)
        return *drawn, *((SKIP(), SKIP()) if view.at else ("Play", update(active=False)))

    async def beside(view: View, mission: str) -> tuple[Any, ...]:
        view.other, view.tab = await source.whole_id(mission), "compare"
        return "", *await draw(view)

    async def stop(view: View) -> tuple[Any, ...]:
        await source.client.cancel(view.mission)
        return "", *await draw(view)

    async def rerun(view: View) -> str:
        return await source.render("replayed", **await source.client.replay(view.mission))

    shown = [head, body, slider, cancel, replay, fork, live]
    on([loading()], opened, [state], shown)
    on([live.tick], poll, [state], shown)
    on([slider.input], slide, [state, slider], shown, trigger_mode="always_last")
    on([body.click], clicked, [state], shown, trigger_mode="always_last")
    on([back.click], stepping(-1), [state], shown, trigger_mode="multiple")
    on([forth.click], stepping(1), [state], shown, trigger_mode="multiple")
    on([play.click], toggle, [state, play], [*shown, play, beat])
    on([beat.tick], advance, [state, speed], [*shown, play, beat])
    on([other.input], beside, [state, other], [notice, *shown])
    working(cancel, stop, [state], [notice, *shown])
    working(replay, rerun, [state], [notice])
