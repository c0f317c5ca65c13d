"""The forms of a mission's page: fork it with an edit, or put another run beside it."""

import os
import secrets
from typing import Any

import gradio as gr

from ..actors import parsing
from ..events.errors import InputError
from .parts import SKIP, Panel, button, go, on, update, working
from .source import Source
from .timeline import Span, Timeline, upto
from .view import View


def _here(view: View, line: Timeline) -> tuple[Span, Span | None]:
    """The step that is picked or else failed or was begun last, and its picked call."""
    at = view.moment(line)
    last, _ = upto(line.work, at, 1)
    if line.status(at) in ("failed", "cancelled"):
        last = line.list_unfinished_steps() or last
    step = picked = line.spans.get(view.pick) or next(iter(last), None)
    if not step or not picked:
        raise InputError("No step has begun at this moment. Move the slider on.")
    while step.parent:
        step = step.parent
    own = view.pick and picked.kind == "call" and picked.parent is step
    return step, picked if own else None


def forking(source: Source, state: Any, opener: Any, notice: Any) -> None:
    before = gr.State(dict[str, Any]())
    with gr.Column(visible=False, elem_classes="sheet") as form:
        with gr.Row():
            step = gr.Dropdown([], label="Begin again at the step", filterable=False)
            agent = gr.Dropdown([], label="Give it to")
            model = gr.Dropdown([], label="With the model", allow_custom_value=True)
        with gr.Row():
            text = gr.Textbox(label="The mission's text", lines=3, max_lines=6)
            instructions = gr.Textbox(label="New instructions for the step", lines=3, max_lines=6)
            result = gr.Textbox(lines=3, max_lines=6, visible=False, elem_classes="mono")
        reread = gr.Checkbox(
            label="Repeat the reads and model calls of a step that failed", container=False
        )
        with gr.Row(elem_classes="bar"):
            outcome = Panel(value="")
            close, confirm = button("Close"), button("Start the fork", "primary")

    async def open_form(view: View, old: Any) -> tuple[Any, ...]:
        line, status = await source.timeline(view.mission), await source.client.overview()
        if not line.ending:
            raise InputError("A mission can be forked once it has ended. Wait, or cancel it.")
        here, call = _here(view, line)
        visits = sorted((s for spans in line.visits.values() for s in spans), key=lambda s: s.seq)
        told = {
            "text": await source.text(line.registered.get("text")),
            "call": call and call.start.get("label"),
        }
        same = [("As before", "")]
        return (
            "",
            told | {"key": secrets.token_hex(12)},
            update(visible=True),
            update(choices=[(s.name, s.start["path"]) for s in visits], value=here.start["path"]),
            update(choices=same + [(a["name"], a["name"]) for a in status["agents"]], value=""),
            update(choices=same + [(name, name) for name in status["models"]], value=""),
            SKIP() if old else told["text"],  # opening the form again keeps what was typed
            update(visible=bool(call), label=f"Another result for {told['call']}, as JSON"),
        )

    async def start(
        view: View, old: Any, at: str, new: str, answer: str, afresh: bool, *more: str
    ) -> str:
        changed: Any = dict(zip(("agent", "model", "instructions"), more, strict=True))
        changed = {name: value for name, value in changed.items() if value}
        if new.splitlines() != old["text"].splitlines():
            changed["mission"] = new
        if old["call"] and answer and answer.strip():
            changed["call"] = old["call"]
            changed["result"] = parsing.parse(os.fsencode(answer), "The result", False)
        unfinished = (await source.timeline(view.mission)).list_unfinished_steps()
        # Only a fork without `at` reuses every answer that a failed step had received.
        if changed or afresh or all(span.start["path"] != at for span in unfinished):
            changed["at"] = at
        forked = await source.client.fork(view.mission, key=old["key"], **changed)
        return go(f"/ui/mission?id={forked['missionId']}&with={view.mission}&tab=compare")

    async def shut() -> Any:
        return update(visible=False)

    on(
        [opener.click],
        open_form,
        [state, before],
        [notice, before, form, step, agent, model, text, result],
    )
    on([close.click], shut, [], [form])
    fields = [step, text, result, reread, agent, model, instructions]
    working(confirm, start, [state, before, *fields], [outcome])


def comparing(source: Source, state: Any, opener: Any) -> Any:
    """Gives the picker of the other mission."""
    other = gr.Dropdown(
        [], label="Compare with a run, or paste its id", visible=False, allow_custom_value=True
    )

    async def offer(view: View) -> Any:
        found = [one for one in await recent(source) if one[1] != view.mission]
        return update(visible=True, choices=found, value=None)

    on([opener.click], offer, [state], [other])
    return other


async def recent(source: Source) -> list[tuple[str, str]]:
    """The choices of a picker of missions."""
    return [
        (f"{one['missionId'][:8]} · {one['mission'][:-3][:70]} · {one['status']}", one["missionId"])
        for one in (await source.client.missions(limit=100))["missions"]
    ]
