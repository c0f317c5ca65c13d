"""A replay of a mission in flight reports what a restart would meet."""

import sys

import pytest
from missionlog.actors.kinds import PythonSettings
from rig import chain, rig

SOURCE = """
import asyncio

async def agent(ctx):
    {}
    await ctx.call("wait", raise_timeout)

def raise_timeout():
    raise TimeoutError
"""
ORIGINAL = 'await ctx.call("charge", str, 4200)'


def deploy_agent(live, directory, statement):
    (directory / "deployed.py").write_text(SOURCE.format(statement))
    sys.modules.pop("deployed", None)
    live.settings.agents["agent"] = PythonSettings(kind="python", entry="deployed:agent")


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ('await asyncio.gather(ctx.call("charge", str, 4200))', None),
        ('await ctx.call("pay", str, 4200)', "changed call"),
        ('await ctx.call("fee", str, 1)', "new call"),
        ('return "done"', "missing call"),
    ],
)
async def test_a_replay_predicts_the_restart(tmp_path, monkeypatch, statement, kind):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    async with rig(tmp_path) as live:
        deploy_agent(live, tmp_path, ORIGINAL)
        mission = (await live.run(chain("agent")))["missionId"]
        assert (await live.client.replay(mission))["identical"]
        deploy_agent(live, tmp_path, statement)
        difference = (await live.client.replay(mission))["difference"]
    assert (difference and difference["kind"]) == kind
    async with rig(tmp_path) as live:
        deploy_agent(live, tmp_path, statement)
        [doubt] = [one for one in (await live.client.approvals())["approvals"] if not one["diff"]]
        await live.client.settle(doubt["id"], "result", None)
        status = (await live.rest(mission))["status"]
        diffs = [entry["diff"] for entry in (await live.client.approvals())["approvals"]]
    assert (status, diffs) == (("waiting", [difference["diff"]]) if kind else ("completed", []))
