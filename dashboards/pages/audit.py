"""Verifying the log, querying it, and moving missions in and out."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import gradio as gr

from ...events.errors import InputError
from ..changes import recent
from ..parts import Panel, button, go, heading, loading, on, update, working
from ..source import Source

ROWS = 200


def build(source: Source) -> None:
    client, text = source.client, files("missionlog.dashboards").joinpath("sql", "questions.sql")
    questions = dict(re.findall(r"^-- ([^\n]*)\n(.*?;)", text.read_text("utf-8"), re.S | re.M))
    heading("Audit")
    with gr.Row(equal_height=True):
        with gr.Column(elem_classes="sheet"):
            heading("Verify", "Checks every hash chain, signature and stored value.")
            verify, verdict = button("Verify the log", "primary"), Panel(value="")
        with gr.Column(elem_classes="sheet"):
            heading("Export", "One mission as a signed bundle, without its secrets.")
            picker: Any = gr.Dropdown(
                [], container=False, allow_custom_value=True, elem_id="export"
            )
            export = button("Download the bundle", link="#", interactive=False)
        with gr.Column(elem_classes="sheet"):
            heading("Import", "A bundle is checked, and then opens like any mission.")
            upload: Any = gr.UploadButton("Choose a bundle", size="md", scale=0)
            arrival = Panel(value="")
    with gr.Column(elem_classes="sheet"):
        with gr.Row(elem_classes="bar"):
            heading(
                "SQL",
                "One SELECT on events, missions, steps, calls, changes, exchanges or approvals.",
            )
            question: Any = gr.Dropdown(
                list(questions), container=False, scale=0, min_width=340, filterable=False
            )
            run = button("Run", "primary")
        first = next(iter(questions.values()))
        offer = Panel(value="", elem_classes="notice")
        box = gr.Textbox(first, container=False, lines=3, elem_classes="mono", elem_id="sql")
        answer = Panel(value="")

    async def opened() -> Any:
        return update(choices=await recent(source), value=None)

    async def chosen(mission: str) -> Any:
        return update(link=f"/ui/download/bundle/{mission}", interactive=bool(mission))

    async def check() -> str:
        return await source.render("verified", **await client.verify())

    async def adopt(path: str) -> str:
        added = await client.import_bundle(Path(path).read_bytes())
        return go(f"/ui/mission?id={added['missionId']}")

    async def ask(name: str) -> str:
        return await source.offer_replacement("sql", questions[name], "the question")

    async def query(sql: str) -> str:
        if not sql.strip():
            raise InputError("Write a query, or pick a question.")
        return await source.render("rows", **await client.sql(sql, limit=ROWS + 1), most=ROWS)

    on([loading()], opened, [], [picker])
    on([picker.input], chosen, [picker], [export])
    on([upload.upload], adopt, [upload], [arrival])
    on([question.input], ask, [question], [offer])
    working(verify, check, [], [verdict])
    working(run, query, [box], [answer])
