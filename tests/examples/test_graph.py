"""The example of a user's own graph."""

import importlib

from rig import chain, contents
from scripted import call, scripted
from thinkers import HERE, thinking


async def test_the_graph_answers_with_a_tool(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(HERE.parent / "examples/graph")
    agent = importlib.import_module("assistant").assistant
    script = [call("samples__add", a=42, b=58), "It is 100."]
    async with scripted(script) as model, thinking(tmp_path, model, agent=agent) as live:
        assert contents(await live.run(chain("agent"))) == {"agent": "It is 100."}
    assert model.requests[1].results == ["100"]
