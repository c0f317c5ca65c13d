"""Starts a mission from a form, an example or a file."""

import base64
import json
import re
import secrets
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import gradio as gr
import yaml

from ...actors import parsing
from ...actors.mission import MissionSpec
from ...actors.plan import plan_of
from ...events.errors import InputError, TooLargeError
from .. import graph
from ..parts import Panel, button, go, heading, loading, on, update, working
from ..source import Source

_RELAY = "The relay, which needs no key"
_MOST = 47 << 20  # of attachments, which base64 takes to the limit of a request
_YAML_ID = "mission-yaml"


def _written(text: str, agents: list[str]) -> str:
    workflow = [{"from": a, "to": b} for a, b in pairwise(["start", *agents, "end"])]
    mission = {"mission": text, "workflow": workflow}
    return yaml.safe_dump(mission, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _examples() -> dict[str, str]:
    folder = Path(str(files("missionlog.examples")))
    found = (path for path in sorted(folder.glob("*/*.yaml")) if path.stem != "missionlog")
    named = {f"{path.parent.name}/{path.name}": path.read_text("utf-8") for path in found}
    return {_RELAY: _written("Please read the file", ["agent_a"])} | named


def _parsed(text: str) -> Any:
    return parsing.parse(text.encode(), "The mission", not re.match(r'\s*\{\s*"', text))


def _check_workflow(mission: Any) -> str:
    """Return the workflow as JSON. One without steps would complete having done nothing."""
    workflow = MissionSpec.check(mission, "The mission").workflow_json()
    if not plan_of(workflow).steps:
        raise InputError("The workflow has no step. Pick at least one agent.")
    return workflow


def _attached(paths: list[str]) -> list[dict[str, str]]:
    if sum(Path(path).stat().st_size for path in paths) > _MOST:
        raise TooLargeError("The attachments are over the limit of 47 MiB.")
    return [
        {"name": path.name, "base64": base64.b64encode(path.read_bytes()).decode()}
        for path in map(Path, paths)
    ]


def build(source: Source) -> None:
    examples, key = _examples(), gr.State("")
    form_hashes = gr.State(set[int]())  # of each YAML text that the form has generated
    with gr.Row(elem_classes="bar"):
        heading("New mission")
        launch = button("Start mission", "primary")
    outcome = Panel(value="", elem_classes="notice")
    with gr.Row(equal_height=False):
        with gr.Column(scale=2), gr.Tabs():
            with gr.Tab("Form"):
                text: Any = gr.Textbox(label="What is to be done?", lines=5)
                team: Any = gr.Dropdown(
                    [], multiselect=True, label="Agents, in the order of their turns"
                )
            with gr.Tab("Example"):
                example: Any = gr.Radio(list(examples), show_label=False, elem_classes="choices")
            with gr.Tab("File"):
                file: Any = gr.File(label="A mission in YAML or JSON", height=190)
            with gr.Tab("Attachments"):
                attachments = gr.File(
                    file_count="multiple", label="Files for the agents", height=190
                )
        with gr.Column(scale=3):
            offer = Panel(value="", elem_classes="notice")
            written: Any = gr.Textbox(
                label="The mission, as it will be sent",
                placeholder="Fill in the form, pick an example, or write YAML here.",
                lines=12,
                max_lines=12,
                autoscroll=False,
                elem_classes="mono",
                elem_id=_YAML_ID,
            )
    preview = Panel(value="")

    async def opened() -> tuple[str, Any, str]:
        agents = [agent["name"] for agent in (await source.client.overview())["agents"]]
        return "", update(choices=agents), secrets.token_hex(12)

    async def from_form(task: str, agents: list[str], hashes: set[int]) -> str:
        hashes.add(hash(mission := _written(task, agents)))
        return await source.offer_replacement(_YAML_ID, mission, "the form")

    async def from_example(name: str) -> str:
        return await source.offer_replacement(_YAML_ID, examples[name], "the example")

    async def from_file(path: str) -> str:
        data = Path(path).read_bytes()
        try:
            mission = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError:
            raise InputError(f"{Path(path).name} is not UTF-8 text. Save it as UTF-8.") from None
        return await source.offer_replacement(_YAML_ID, mission, "the file")

    async def draw(mission: str) -> str:
        if not mission.strip():
            return ""
        workflow = _check_workflow(_parsed(mission))
        return await source.render("preview", graph=graph.laid_out(workflow))

    async def start(
        mission: str, paths: list[str] | None, once: str, hashes: set[int], *form: Any
    ) -> str:
        if hash(mission) in hashes:  # the YAML may lag behind the last keystrokes in the form
            mission = _written(*form)
        if not isinstance(given := _parsed(mission), dict):
            raise InputError("Fill in the form, or pick an example or a file.")
        body = cast(dict[str, Any], given)
        _check_workflow(body)
        body["files"] = [*(body.get("files") or ()), *_attached(paths or [])]
        began = await source.client.launch(body, key=once or None)
        return go(f"/ui/mission?id={began['missionId']}")

    on([loading()], opened, [], [outcome, team, key])
    on(
        [text.change, team.change],
        from_form,
        [text, team, form_hashes],
        [offer],
        trigger_mode="always_last",
    )
    on([example.input], from_example, [example], [offer])
    on([file.upload], from_file, [file], [offer])
    on([written.change], draw, [written], [preview], trigger_mode="always_last")
    working(launch, start, [written, attachments, key, form_hashes, text, team], [outcome])
