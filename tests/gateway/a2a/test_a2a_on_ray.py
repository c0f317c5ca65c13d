"""Both sides of A2A in the real server, which here is its own peer."""

import json

import pytest
from project import Project
from rig import TOKEN, chain, contents
from thinkers import free_port

pytestmark = pytest.mark.ray


def test_a_mission_calls_another_through_a2a(tmp_path):
    project, port = Project(tmp_path), free_port()
    own = {"url": f"http://127.0.0.1:{port}", "token_env": "PEER_PASS", "remote_agent": "agent_b"}
    settings = {"agents": {"peer": {"kind": "a2a", **own}}}
    (tmp_path / "missionlog.yaml").write_text(json.dumps(settings))
    project.environment["PEER_PASS"] = TOKEN
    (tmp_path / ".missionlog").mkdir(0o700)
    (tmp_path / ".missionlog/token").write_text(TOKEN)
    with project.up("--port", str(port)):
        body = project.client.launch(chain("peer", text="hello"), wait=60)
        assert json.loads(contents(body)["peer"])["selected_tool"] == "echo"
        assert project.client.missions()["total"] == 2
        report = project.client.replay(body["missionId"])
    assert (report["identical"], report["not_run"]) == (True, [])
