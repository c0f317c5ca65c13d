"""A real server with the pages, and real Chromium."""

import json
import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright
from project import Project
from rig import edges
from scripted import Reply, call
from thinkers import SAMPLES, SHOP

AGENTS = ("researcher", "writer", "critic", "gate", "parrot", "grump", "payer", "drifter", "reader")
NEWSLETTER = {
    "mission": "Write this week's release notes",
    "workflow": edges(
        *("start>researcher", "start>analyst", "researcher>writer", "analyst>writer"),
        "writer>critic",
        ("critic>writer", {"when": {"contains": "REVISE"}, "max_visits": 3}),
        ("critic>end", {"when": "otherwise"}),
    ),
    "steps": {"analyst": {"agent": "chat"}},
}


def script(request):
    """`call TOOL JSON` calls that tool, and anything else calls `add`."""
    last = request.body["messages"][-1]
    if last["role"] == "tool":
        return Reply(f"The tool answered **{last['content'][:300]}**.")
    if last["content"].startswith("call "):
        _, tool, arguments = last["content"].split(" ", 2)
        return call(tool, "I will use a tool for that.", **json.loads(arguments))
    return call("samples__add", "I will add up the two counts.", a=42, b=58)


@contextmanager
def staged(folder, model, **tools):
    model.script = script
    agents = {name: {"kind": "python", "entry": f"stage:{name}"} for name in AGENTS}
    priced = model.settings() | {"price": {"input": 3, "output": 15}}
    servers = {"samples": SAMPLES, "shop": SHOP, **tools}
    project = Project(folder)
    file = {"models": {"default": priced}, "tools": servers, "agents": agents}
    (folder / "missionlog.yaml").write_text(json.dumps(file))
    with project.up():
        project.token = (folder / ".missionlog/token").read_text().strip()
        yield project


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("It needs Chromium on the PATH.")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        environment = {name: os.environ[name] for name in ("PATH", "HOME")}
        yield playwright.chromium.launch(executable_path=program, env=environment)


@contextmanager
def signed_in(browser, url, token, **options):
    """A page, with all that its console called an error and every URL that it asked for."""
    context = browser.new_context(base_url=url, viewport={"width": 1366, "height": 768}, **options)
    page = context.new_page()
    page.errors, page.asked = [], []
    page.on("console", lambda said: said.type == "error" and page.errors.append(said.text))
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    context.on("request", lambda request: page.asked.append(request.url))
    page.goto("/")
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("heading", name="Missions")).to_be_visible(timeout=90_000)
    yield page
    context.close()
