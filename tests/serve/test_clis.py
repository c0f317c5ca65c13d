"""A coding CLI on real Ray, whose agent or whole server is killed in mid-job."""

import asyncio
import json
import os
import signal

import pytest
from clis import TOOLS, agent, job, leftovers, read, shell, working_in, write
from missionlog.actors.mission import for_one
from project import Project, until
from scripted import Reply

pytestmark = [pytest.mark.ray, pytest.mark.vendor_cli]


def test_after_kill_9_no_orphan_is_left_and_no_finished_model_call_is_paid_twice(tmp_path, model):
    held = set()

    def script(request):
        cli = "claude" if request.api == "messages" else "gemini"
        if TOOLS[cli]["shell"] in request.tools:
            return shell(cli, "echo half > half.txt; sleep 600")
        if request.replies == 3 and cli not in held:
            held.add(cli)
            return Reply("This reply never ends.", pause=asyncio.Event())
        return [write(cli, "notes.md", "메모"), read(cli, "agentInfo.md"), *job(cli)][
            request.replies
        ]

    model.script, project = script, Project(tmp_path)
    agents = {cli: agent(cli, model, sandbox=cli == "gemini" and None) for cli in TOOLS}
    agents["risky"] = agent("claude", model, shell=True, sandbox=False)
    (tmp_path / "missionlog.yaml").write_text(json.dumps({"agents": agents}))
    with project.up():
        missions = {
            name: project.client.launch(for_one(name, "Go"))["missionId"] for name in agents
        }
        until(
            lambda: len(held) == 2 and list(tmp_path.glob(".missionlog/workspaces/*/work/half.txt"))
        )
        before, actors = working_in(tmp_path), project.client.overview()["actors"]
        os.kill(project.server.pid, signal.SIGKILL)
        for name in agents:
            os.kill(actors[f"agent/{name}/0"], signal.SIGKILL)
        until(lambda: not any(one.is_running() and one.status() != "zombie" for one in before), 10)
    with project.up():
        ended = {name: project.client.results(one, 90) for name, one in missions.items()}
        assert [one["status"] for one in ended.values()] == ["completed", "completed", "waiting"]
        project.invoke_json("files", missions["risky"], "--out", "out")
        assert "in bubblewrap" in project.invoke("status").stdout
        assert leftovers(tmp_path) == []
        events = {cli: list(project.client.follow(missions[cli])) for cli in TOOLS}
    assert (tmp_path / "out/risky/half.txt").read_text() == "half\n"
    for cli, api in (("claude", "messages"), ("gemini", "gemini")):
        asked = [r.replies for r in model.requests if r.api == api and "Bash" not in r.tools]
        usages = [
            event["usage"]
            for event in events[cli]
            if event["type"] == "ExchangeEnded" and event.get("usage")
        ]
        # The interrupted reply has no usage, so it is counted by estimate.
        token_count = sum(
            one["input_tokens"] + one["output_tokens"] for one in usages if not one.get("estimated")
        )
        assert (asked, 0 < token_count < 7_000) == ([0, 1, 2, 3, 3, 4], True)
        assert ended[cli]["spent"]["estimated_calls"] <= 1


def test_a_crash_of_the_recorder_uses_up_no_retry(tmp_path, model):
    def script(request):
        stuck = Reply("This reply never ends.", pause=asyncio.Event())
        return stuck if len(model.requests) == 2 else job("gemini")[request.replies]

    model.script, model.requests, project = script, [], Project(tmp_path)
    (tmp_path / "missionlog.yaml").write_text(json.dumps({"agents": {"a": agent("gemini", model)}}))
    with project.up():
        mission = project.client.launch(for_one("a", "Go"))["missionId"]
        until(lambda: len(model.requests) == 2)
        os.kill(project.client.overview()["actors"]["recorder"], signal.SIGKILL)
        assert project.client.results(mission, 90)["error"] is None
    assert [request.replies for request in model.requests] == [0, 1, 1, 2]
