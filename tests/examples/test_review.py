"""The review example finds planted faults, in files as people save them."""

import base64
from importlib.resources import files

import yaml
from missionlog.examples.review import analysers, reviewer
from rig import contents, rig

SOURCES = {
    "한글.py": "\ufeff# 주석\r\nprint(undefined)\r\n".encode(),
    "pkg/latin.py": b"# coding: latin-1\neval(input('\xe9'))\n",
    "tangled.py": ("def _unused(x):\n" + "    if x: x -= 1\n" * 20).encode(),
    "broken.py": b"def (",
    "picture.png": b"\x89PNG\xff",
}


async def test_each_agent_reports_its_fault(tmp_path):
    mission = yaml.safe_load((files("missionlog.examples") / "review/mission.yaml").read_text())
    mission["files"] = [
        {"name": name, "base64": base64.b64encode(data).decode()} for name, data in SOURCES.items()
    ]
    agents = {name: getattr(analysers, name) for name in ("lint", "security", "complexity")}
    mission["steps"] = {"dead-code": {"agent": "dead"}}
    async with rig(tmp_path, **agents, dead=analysers.dead_code, reviewer=reviewer.review) as live:
        report = contents(await live.run(mission))["reviewer"]
    assert "`한글.py:2` Undefined name" in report
    assert "`pkg/latin.py:2` Use of possibly insecure function" in report
    assert "`_unused` has a cyclomatic complexity of 21" in report
    assert "unused function '_unused'" in report
    assert "`broken.py:1`" in report
