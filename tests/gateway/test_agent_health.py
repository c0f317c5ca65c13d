"""The status names each failing agent, with the reason."""

import json
import sys

from rig import chain, rig
from thinkers import free_port


async def get_failures(live):
    agents = (await live.client.overview())["agents"]
    return {agent["name"]: agent["failure"] for agent in agents if agent["failure"]}


async def test_failing_agents_are_reported_until_they_recover(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    sources = {"bad_syntax": "def (", "bad_import": "import absent_package", "bad_body": "1 / 0"}
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
    agents = {name: {"kind": "python", "entry": f"{name}:run"} for name in (*sources, "absent")}
    url = f"http://127.0.0.1:{free_port()}"
    agents |= {kind: {"kind": kind, "url": url} for kind in ("http", "a2a")}
    (tmp_path / "missionlog.yaml").write_text(json.dumps({"agents": agents}))
    async with rig(tmp_path) as live:
        await live.run(chain("bad_body"))
        failures = await get_failures(live)
        expected = {
            "bad_syntax": "SyntaxError",
            "bad_import": "absent_package",
            "bad_body": "ZeroDivisionError",
            "absent": "No module named 'absent'",
            "http": "cannot be reached",
            "a2a": "cannot be reached",
        }
        assert failures.keys() == expected.keys()
        assert all(reason in failures[name] for name, reason in expected.items()), failures
        (tmp_path / "bad_body.py").write_text("async def run(ctx):\n    return 'repaired'")
        assert (await live.run(chain("bad_body")))["status"] == "completed"
        assert "bad_body" not in await get_failures(live)
