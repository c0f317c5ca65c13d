"""Assembles the pages."""

from typing import Any, cast

import gradio as gr
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from ..events.errors import MissionlogError
from ..gateway import AsyncClient
from . import downloads, frames
from .door import static
from .pages import approvals, audit, chat, mission, missions, overview, start, traffic
from .parts import Panel, every
from .source import Source

_PAGES: dict[str, Any] = {
    "": missions,
    "start": start,
    "mission": mission,
    "traffic": traffic,
    "chat": chat,
    "approvals": approvals,
    "audit": audit,
    "overview": overview,
}
_SCRIPTS = ("connection.js", "drafts.js", "decisions.js", "composer.js", "panel.js", "frames.js")
_FONTS: Any = ["Inter", "ui-sans-serif", "system-ui", "sans-serif"]
_MONO: Any = ["ui-monospace", "Menlo", "Consolas", "DejaVu Sans Mono", "monospace"]


def _theme() -> Any:
    theme = cast(Any, gr).themes.Base(
        primary_hue="indigo",
        secondary_hue="indigo",
        neutral_hue="slate",
        font=_FONTS,
        font_mono=_MONO,
    )
    return theme.set(
        body_background_fill="*neutral_50",
        block_label_text_weight="500",
        input_background_fill="*background_fill_primary",
        input_background_fill_dark="*neutral_950",
        input_border_width="1px",
        button_border_width="1px",
        button_primary_background_fill="*primary_600",
        button_secondary_background_fill="white",
        button_secondary_background_fill_dark="*neutral_800",
        button_secondary_background_fill_hover="*neutral_100",
        button_large_text_size="*text_md",
        button_large_text_weight="500",
        button_medium_text_weight="500",
        button_small_text_weight="500",
    )


def _navigation(source: Source, here: str) -> None:
    async def show() -> str:
        found = await source.lately("waiting", lambda: source.client.missions("waiting", 0))
        return await source.render("navigation", here=here, waiting=found["total"])

    every(10, show, [], [Panel(elem_id="navigation")])


async def _refuse(request: Request, error: Exception) -> JSONResponse:
    """To a script, a refusal is an answer. A download must not be taken for the file."""
    return JSONResponse({"error": str(error)}, 200 if "/act/" in request.url.path else 404)


def build(client: AsyncClient) -> FastAPI:
    source = Source(client)
    blocks = gr.Blocks(
        title="Missionlog", analytics_enabled=False, fill_width=True, delete_cache=(600, 3_600)
    )
    for path, page in _PAGES.items():
        with blocks.route(path.title(), path) if path else blocks:
            _navigation(source, path)
            with gr.Column(elem_classes="page"):
                page.build(source)
    blocks.queue(default_concurrency_limit=None)
    app = FastAPI(openapi_url=None, exception_handlers={MissionlogError: _refuse})
    app.include_router(downloads.routes(client), prefix="/ui/download")
    app.include_router(frames.routes(source), prefix="/ui/act")
    scripts = "".join(f"<script>{static(name)}</script>" for name in _SCRIPTS)
    cast(Any, gr).mount_gradio_app(
        app,
        blocks,
        "/ui",
        theme=_theme(),
        css="".join(map(static, ("base.css", "mission.css", "talk.css"))),
        head=f'<link rel="icon" href="/favicon.ico">{scripts}',
        footer_links=[],
        run_history=False,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
        show_error=False,
        max_file_size="1gb",
    )
    # It would hold a connection for each tab, and a browser has only six for a host.
    cast(Any, blocks).config["connect_heartbeat"] = False
    return app
