"""Replay: the agents' real code against the recording."""

import asyncio
import json
import shutil
import subprocess
import sys

import pytest
import yaml
from history import bundle_of, made, past
from rig import attached, chain, edges
from scripted import Reply, call, scripted
from thinkers import HERE, SHOP, eventually, shop_calls, thinking, waiting
from upstream import upstream


async def test_random_timing_never_gives_a_difference(tmp_path):
    steps = {name: {"agent": "racer"} for name in "abcdefgh"}
    workflow = edges(*(f"start>{n}" for n in steps), *(f"{n}>join" for n in steps), "join>end")
    async with past(tmp_path) as live:
        body = await live.run({"mission": "go", "workflow": workflow, "steps": steps})
        reports = await asyncio.gather(*(live.client.replay(body["missionId"]) for _ in range(3)))
    assert len({str(json.loads(body["results"][n]["content"])[0]) for n in steps}) > 1
    assert [(one["difference"], one["steps"], one["not_run"]) for one in reports] == [
        (None, 17, [])
    ] * 3


@pytest.mark.fuzz
async def test_each_kind_of_change_is_found_here_and_from_a_bundle_elsewhere(tmp_path):
    changes = {
        "amount": ("changed call", "pay:1", "+  4201"),
        "body": ("changed call", "http:1", "+Dear sir; [secret]"),
        "tail": ("changed call", "note:1", "[secret], and more"),
        "flag": ("changed call", "note:1", "true"),
        "effect": ("changed call", "note:1", "+effect: write"),
        "unawaited": ("new call", None, ""),
        "extra": ("new call", "extra:1", ""),
        "skip": ("missing call", "pay:1", "-  4200"),
        "output": ("output", None, "+sent with [secret]"),
        "file": ("file", None, "+b [secret]"),
        "host": ("error", None, "A replay contacts no host"),
        "prompt": ("changed call", None, "Be kind!"),
    }
    here, there = tmp_path / "here", tmp_path / "there"
    async with upstream() as server, scripted() as model, past(here, model) as live:
        body = await live.run(chain("clerk", "graph", text=f"{server.url}/?api_key=abc-123-xyz"))
        bundle = await bundle_of(live, mission := body["missionId"])
        assert (await live.client.replay(mission))["difference"] is None
        async with past(there) as other:  # with no model, no secret and another key
            assert (await other.client.replay_bundle(bundle))["difference"] is None
            for name, (kind, label, words) in changes.items():
                for folder in (here, there):
                    (folder / "twist").write_text(name)
                both = live.client.replay(mission), other.client.replay_bundle(bundle)
                for report in await asyncio.gather(*both):
                    found = report["difference"]
                    assert (found["kind"], label or found["call"]) == (kind, found["call"]), found
                    assert words in found["diff"] and "correct-horse" not in found["diff"], found
    assert (body["status"], len(server.received), len(model.requests)) == ("completed", 1, 1)


async def test_failed_cancelled_and_timed_out_missions(tmp_path):
    async with past(tmp_path) as live:
        missions = [await live.begin(chain("waiter"))]
        await eventually(lambda: "waits" in made())
        await asyncio.sleep(0.1)
        await live.client.cancel(missions[0])
        missions.append(await live.begin(chain("waiter", steps={"waiter": {"timeout": 0.3}})))
        missions.append(await live.begin(chain("failer", steps={"failer": {"retries": 1}})))
        missions.append(await live.begin(chain("failer", budget={"calls": 1})))
        for mission in missions:
            await live.events(mission)
            assert (await live.client.replay(mission))["difference"] is None
        (tmp_path / "twist").write_text("waiter")
        assert (await live.client.replay(missions[0]))["difference"]["call"] == "wait:1"


async def test_every_kind_of_agent_with_its_servers_stopped(tmp_path):
    def script(request):
        if request.replies:
            return "Done."
        code = "print(mcp_call('shop', 'buy', {'item': 'pen'}))"
        two = (("shop__buy", {"item": "hat"}), ("shop__buy", {"item": "car", "then": "refuse"}))
        return call("run_python", code=code) if "run_python" in request.tools else Reply(calls=two)

    cli = {"kind": "cli", "command": ["sh", "-c", "echo made > result.md"]}
    helper = {"kind": "react", "tools": ["shop"], "instructions": "Be brief."}
    async with (
        scripted(script) as model,
        past(tmp_path, model, {"shop": SHOP}, cli=cli, helper=helper) as live,
    ):
        mission = await live.begin(chain("helper", "code", "cli", "agent_a", "shout"))
        await live.client.approve((await waiting(live, 2))[0]["id"], "mission")
        assert (await live.rest(mission))["status"] == "completed"
    before = shop_calls(tmp_path)
    async with thinking(tmp_path, None, {"shop": SHOP}, {"helper": helper, "cli": cli}) as live:
        report = await live.client.replay(mission)
    assert (report["difference"], report["steps"], shop_calls(tmp_path)) == (None, 4, before)
    assert [one["agent"] for one in report["not_run"]] == ["cli", "shout"]
    helper["instructions"] = "Be brief!"
    async with thinking(tmp_path, None, {"shop": SHOP}, {"helper": helper}) as live:
        assert "Be brief!" in (await live.client.replay(mission))["difference"]["diff"]


async def test_the_examples_in_python(tmp_path):
    for name in ("review", "graph"):
        shutil.copytree(HERE.parent / "examples" / name, tmp_path, dirs_exist_ok=True)
    files = [HERE.parent / f"examples/{name}/missionlog.yaml" for name in ("review", "graph")]
    agents = {
        n: own for file in files for n, own in yaml.safe_load(file.read_text())["agents"].items()
    }
    review = yaml.safe_load((tmp_path / "mission.yaml").read_text())
    async with (
        scripted([call("samples__add", a=1, b=2), "3"]) as model,
        thinking(tmp_path, model, agents=agents) as live,
    ):
        missions = [
            await live.run(one)
            for one in (
                review | {"files": attached({"a.py": "import os\neval(x)"})},
                chain("assistant"),
            )
        ]
        for body in missions:
            report = await live.client.replay(body["missionId"])
            assert (body["status"], report["difference"], report["not_run"]) == (
                "completed",
                None,
                [],
            )
    assert len(model.requests) == 2


async def test_a_bundle_is_a_regression_test(tmp_path):
    async with upstream() as server, past(tmp_path) as live:
        mission = (await live.run(chain("clerk", text=server.url)))["missionId"]
        await live.client.export(mission, tmp_path / "order.zip")
    shutil.rmtree(tmp_path / ".missionlog")
    test = 'def test_order(missionlog_replay):\n    missionlog_replay("order.zip")\n'
    (tmp_path / "test_order.py").write_text(test)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
    (tmp_path / "twist").write_text("amount")
    assert b"call pay:1" in subprocess.run(command, cwd=tmp_path, capture_output=True).stdout
    assert not (tmp_path / ".missionlog").exists()
