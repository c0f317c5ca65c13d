"""The sample tools over HTTP, called by their URL from a model's code."""

import sys

import pytest
from scripted import call, scripted
from thinkers import free_port, listening, thinking


@pytest.mark.parametrize(("route", "options"), [("mcp", ()), ("sse", ("--sse",))])
async def test_code_calls_a_sample_tool_by_its_url(tmp_path, route, options):
    port = free_port()
    command = sys.executable, "-m", "missionlog.examples.mcp_server", str(port), *options
    url = f"http://localhost:{port}/{route}"
    code = f'result = mcp_call("{url}", "add", {{"a": 42, "b": 58}})\nprint(result)'
    async with (
        listening(tmp_path, port, *command),
        scripted([call("run_python", code=code), "Done."]) as model,
        thinking(tmp_path, model) as live,
    ):
        await live.http.post("/api/react/stream", json={"message": "Add", "mcp_urls": [url]})
    assert model.requests[-1].results == ["100\n"]
