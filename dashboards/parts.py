"""What pages are made of, beside Gradio's own components."""

import html
import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import wraps
from typing import Any, cast

import gradio as gr

from ..events.errors import MissionlogError

SKIP: Any = cast(Any, gr).skip
# An answer that must be quick takes one request, and not a turn in the queue.
QUICK: Any = {"queue": False, "show_progress": "hidden", "api_visibility": "private"}
SLOW: Any = {"show_progress": "hidden", "api_visibility": "private"}


def Panel(**options: Any) -> Any:
    """HTML that is patched in place, so that frames, scrolling and typing outlast an update."""
    return gr.HTML(
        options.pop("value", '<p class="loading">Loading…</p>'),
        html_template="<i></i>",
        js_on_load="mountPanel(element, props, watch, (fields) => trigger('click', fields))",
        apply_default_css=False,
        **options,
    )


def heading(title: str, text: str = "") -> None:
    """Of a page, or with a text, of a part of one."""
    markup = f"<h2>{title}</h2><p class='quiet'>{text}</p>" if text else f"<h1>{title}</h1>"
    gr.HTML(markup, apply_default_css=False, elem_classes="ml")


class Click(gr.EventData):
    """The `data-` attributes of what was clicked in a panel."""

    def __init__(self, target: Any, data: dict[str, str] | None) -> None:
        self.fields = data or {}


def update(**changes: Any) -> Any:
    return cast(Any, gr).update(**changes)


def go(url: str) -> str:
    """What makes a panel lead the browser elsewhere."""
    return f'<a data-go href="{html.escape(url)}"></a>'


def problem(error: object) -> str:
    return f'<p class="problem" role="alert">{html.escape(str(error))}</p>'


def shown(outputs: int, act: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """An error takes the place of the first output, which is a panel."""

    @wraps(act)
    async def safely(*given: Any) -> Any:
        try:
            return await act(*given)
        except MissionlogError as error:
            return (problem(error), *[SKIP()] * (outputs - 1)) if outputs > 1 else problem(error)

    return safely


def on(
    triggers: Sequence[Any],
    act: Callable[..., Any],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    **options: Any,
) -> Any:
    safely = act if inspect.isasyncgenfunction(act) else shown(len(outputs), act)
    return cast(Any, gr).on(triggers, safely, list(inputs), list(outputs), **QUICK | options)


def loading() -> Any:
    return cast(Any, gr).context.Context.root_block.load


def every(
    seconds: float, act: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any]
) -> None:
    on([loading(), cast(Any, gr.Timer(seconds)).tick], act, inputs, outputs)


def button(label: str, variant: Any = "secondary", **options: Any) -> Any:
    return gr.Button(label, variant=variant, size="md", scale=0, min_width=0, **options)


def working(pressed: Any, act: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any]):
    """For what takes a while: the button is out of use until it is done."""
    label = pressed.value

    async def busy() -> Any:
        return update(value=f"{label}…", interactive=False)

    async def free() -> Any:
        return update(value=label, interactive=True)

    began = pressed.click(busy, None, pressed, **QUICK)
    done = began.then(shown(len(outputs), act), list(inputs), list(outputs), **SLOW)
    done.then(free, None, pressed, **QUICK)


def query(request: gr.Request) -> dict[str, str]:
    return dict(cast(Any, request).query_params)
