"""The examples in the docs work as written."""

import json
import os
import re
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt
from missionlog.actors import parsing, settings
from missionlog.actors.mission import MissionSpec
from missionlog.gateway.outsiders import Callback, Command
from missionlog.serve.cli import app
from project import Project
from rig import contents, rig
from typer.main import get_command

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def fences(page, *languages):
    return [token for token in tokens(page) if token.type == "fence" and token.info in languages]


def block(name, language, word):
    """The first example on a page that holds the word."""
    found = [one.content for one in fences(ROOT / "docs" / name, language) if word in one.content]
    assert found, f"{name} has no {language} block with {word}"
    return found[0]


def every(*languages):
    examples = [
        pytest.param(one.content, id=f"{page.name}:{one.map[0] + 1}")
        for page in PAGES
        for one in fences(page, *languages)
        if (page.name, one.info) != ("launcher.md", "yaml")  # Ray's own: see test_launcher.py
    ]
    return pytest.mark.parametrize("example", examples)


def anchors(page):
    """As GitHub makes them."""
    found = tokens(page)
    titles = (found[at + 1].content for at, one in enumerate(found) if one.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    for link in filter(None, (one.attrGet("href") or one.attrGet("src") for one in inline)):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), link


@every("yaml")
def test_settings_and_missions_are_accepted(example, tmp_path):
    (path := tmp_path / "example.yaml").write_text(example)
    if "workflow" in (given := parsing.read(path)):
        MissionSpec.check(given, "The example")
    elif given.keys() & {"steps", "budget"}:
        MissionSpec.check({"mission": "", "workflow": []} | given, "The example")
    else:
        settings.load(path)


def test_the_example_of_variables(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    (tmp_path / ".env").write_bytes((ROOT / ".env.example").read_bytes())
    assert ([*settings.load().tools], caplog.text) == (["samples"], "")


@every("python")
def test_python_compiles(example):
    compile(example, "example", "exec")


@every("json")
def test_json_parses(example):
    json.loads(example)


def test_the_messages_of_an_outside_agent():
    Command.model_validate_json(block("outside.md", "json", "callbackUrl"))
    Callback.model_validate_json(block("outside.md", "json", "success"))


@every("sh", "console")
def test_the_command_line_accepts_each_command(example):
    lines = example.replace("\\\n", "")
    for typed in re.findall(r"(?:^|^\$ |bootstrap | -- )missionlog (.*)", lines, re.M):
        command, words = get_command(app), shlex.split(typed, comments=True)
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        assert not hasattr(command, "commands"), typed
        command.make_context("missionlog", words)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A server with the settings of several pages, as a reader would gather them."""
    project = Project(folder := tmp_path_factory.mktemp("reader"))
    (folder / "my_agents.py").write_text(block("agents.md", "python", "my_agents.py"))
    own = yaml.safe_load(block("agents.md", "yaml", "cashier"))
    samples = yaml.safe_load(block("tools.md", "yaml", "samples"))["tools"]["samples"]
    (folder / "missionlog.yaml").write_text(yaml.safe_dump(own | {"tools": {"samples": samples}}))
    project.environment["PATH"] = f"{Path(sys.executable).parent}:{project.environment['PATH']}"
    with project.up():
        yield project


def shell(project, script):
    script = script.replace("http://127.0.0.1:8000", project.url)
    options = {"cwd": project.folder, "env": project.environment, "text": True}
    return subprocess.check_output(["sh", "-ec", script], **options)


@pytest.mark.parametrize(("page", "word"), [("agents.md", "cashier"), ("tools.md", "samples.add")])
@pytest.mark.ray
def test_a_console_prints_what_the_page_shows(project, page, word):
    lines = block(page, "console", word).splitlines()
    printed = shell(project, "\n".join(line[2:] for line in lines if line.startswith("$ ")))
    assert lines[-1] in printed.splitlines()


@pytest.mark.ray
def test_the_client(project):
    printed = shell(project, f"python -c {shlex.quote(block('http.md', 'python', 'Client'))}")
    assert printed.endswith("5 MissionCompleted\nHELLO\n")


@pytest.mark.ray
def test_curl_starts_a_mission(project):
    body = json.loads(shell(project, block("http.md", "sh", "/api/missions")))
    assert contents(body) == {"shout": "HELLO"}


@pytest.mark.ray
def test_curl_speaks_a2a(project):
    body = json.loads(shell(project, block("a2a.md", "sh", "SendMessage")))
    assert body["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"


@pytest.mark.ray
def test_the_queries(project):
    shell(project, block("sql.md", "sh", "--out"))
    assert (project.folder / "traffic.parquet").read_bytes().startswith(b"PAR1")


async def test_the_mission_with_a_cycle(tmp_path):
    async with rig(tmp_path, writer=lambda ctx: ctx.visit, critic=lambda ctx: "REVISE") as live:
        body = await live.run(yaml.safe_load(block("missions.md", "yaml", "REVISE")))
    assert (body["status"], contents(body)["draft"]) == ("completed", "3")
