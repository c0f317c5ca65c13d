"""Real MCP hosts against a real server: the Inspector, the conformance kit and Claude Code."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from clis import KEY
from mcp import Client, MCPError, StdioServerParameters
from project import COMMAND, Project
from scripted import call
from thinkers import node_program

GENERIC = ("server-initialize", "ping", "tools-list", "server-sse-multiple-streams")


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("hosts")).up("--no-auth") as project:
        yield project


def node(live, program, *words, **variables):
    path = node_program(program)
    (home := live.folder / program).mkdir(exist_ok=True)
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), **variables}
    options = {"cwd": home, "env": environment, "stdin": subprocess.DEVNULL, "text": True}
    done = subprocess.run([path, *words], capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


# Before the tests that use `live`, so that this file runs one Ray server at a time.
@pytest.mark.ray
async def test_over_stdio_it_starts_a_server_if_none_runs(tmp_path):
    project = Project(tmp_path)
    words = {"command": COMMAND[0], "args": [*COMMAND[1:], "mcp"], "cwd": tmp_path}
    async with Client(StdioServerParameters(**words, env=project.environment)) as client:
        done = await client.call_tool("start_mission", {"mission": "hi", "agent": "shout"})
        assert done.structured_content["status"] == "completed"
        with pytest.raises(MCPError, match="There is no tool"):
            await client.call_tool("approve", {})
    assert project.json("ls")["total"] == 1


@pytest.mark.parametrize("scenario", [*GENERIC, "dns-rebinding-protection"])
@pytest.mark.vendor_cli
@pytest.mark.ray
def test_the_conformance_kit(live, scenario):
    printed = node(
        live, "conformance", "server", "--url", f"{live.url}/mcp", "--scenario", scenario
    )
    assert ", 0 failed" in printed


@pytest.mark.parametrize("stdio", [False, True])
@pytest.mark.vendor_cli
@pytest.mark.ray
def test_the_inspector(live, stdio):
    program = str(Path(sys.executable).with_name("missionlog"))
    target = [program, "mcp", "--cwd", str(live.folder)] if stdio else [f"{live.url}/mcp"]

    def inspect(*words):
        return json.loads(node(live, "mcp-inspector", "--cli", *target, "--method", *words))

    names = {tool["name"] for tool in inspect("tools/list", "--strict")["tools"]}
    assert {"start_mission", "samples__add"} <= names
    start = ["--tool-name", "start_mission", "--tool-arg", "agent=shout", "mission=hi"]
    assert inspect("tools/call", *start)["structuredContent"]["results"]["shout"]["content"] == "HI"


@pytest.mark.parametrize("stdio", [False, True])
@pytest.mark.vendor_cli
@pytest.mark.ray
def test_claude_code_drives_it(live, model, stdio):
    config = str(live.folder / "missionlog.yaml")
    server = {"type": "http", "url": f"{live.url}/mcp"}
    if stdio:
        server = {"command": COMMAND[0], "args": [*COMMAND[1:], "mcp", "--config", config]}
    model.script = [
        call("mcp__log__start_mission", mission="from claude", agent="shout"),
        call("mcp__log__samples__add", a=42, b=58),
        "Done.",
    ]
    words = ["-p", "Go", "--mcp-config", json.dumps({"mcpServers": {"log": server}})]
    variables = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
    variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    assert "Done." in node(live, "claude", *words, "--allowedTools", "mcp__log", **variables)
    started, added = map(str, model.requests[-1].results)
    assert "FROM CLAUDE" in started and "100" in added


async def test_over_stdio_a_server_that_is_away_is_named(tmp_path):
    words = {"command": COMMAND[0], "args": [*COMMAND[1:], "mcp"], "cwd": tmp_path}
    variables = {"MISSIONLOG_URL": "http://127.0.0.1:1"}
    async with Client(StdioServerParameters(**words, env=variables)) as client:
        with pytest.raises(MCPError, match=r"No answer from http://127\.0\.0\.1:1"):
            await client.list_tools()
