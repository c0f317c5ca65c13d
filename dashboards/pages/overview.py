"""The health of agents, tool servers and nodes, and figures over time."""

from typing import Any, cast

import gradio as gr

from ..parts import SLOW, Panel, every, heading, loading, on
from ..source import Source

_RANGES = {"Last hour": (120, 30), "Last day": (3_600, 24), "Last 30 days": (86_400, 30)}


def build(source: Source) -> None:
    client = source.client
    with gr.Row(elem_classes="bar"):
        heading("Overview")
        span: Any = gr.Dropdown(
            list(_RANGES), container=False, scale=0, min_width=170, filterable=False
        )
    plots = Panel()
    with gr.Row(equal_height=False):
        with gr.Column(scale=3):
            agents = Panel()
        with gr.Column(scale=2):
            servers, nodes = Panel(), Panel(value="")

    async def trend(name: str) -> str:
        return await source.render(
            "plots", **await source.lately(name, lambda: client.trend(*_RANGES[name]))
        )

    async def parts() -> tuple[str, str]:
        status = await source.lately("status", client.overview)
        return await source.render("agents", **status), await source.render("nodes", **status)

    async def health() -> str:
        return await source.render("servers", **await source.lately("tools", client.tool_health))

    every(10, trend, [span], [plots])
    every(10, parts, [], [agents, nodes])
    on([span.input], trend, [span], [plots])
    on([loading(), cast(Any, gr.Timer(10)).tick, servers.click], health, [], [servers], **SLOW)
