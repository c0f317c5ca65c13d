"""The commands for the past, on real Ray and with no server."""

import json
import sys

import pytest
from project import Project

pytestmark = pytest.mark.ray

PROGRAM = """
import json, sys, urllib.request as http
for text in sys.argv[2:]:
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    print(text, http.urlopen(sys.argv[1] + "/chat/completions", body).read().count(b"Reply 1"))
"""


def test_the_commands(tmp_path, model):
    model.script, project = lambda _: f"Reply {len(model.requests)}", Project(tmp_path)
    program = [sys.executable, "-c", PROGRAM, model.url]
    with project.up():
        first = project.json("run", "--agent", "shout", "hello")["missionId"][:8]
        fork = project.json("fork", first, "--at", "shout", "--mission", "bye")["missionId"]
        assert "+BYE" in project.invoke("diff", first, fork).stdout
        assert project.invoke_json("state", first, "--at", "3")["status"] == "running"
        assert "Identical" in project.command("replay", first).stdout
        recorded = json.loads(project.command("record", "--json", "--", *program, "a", "b").stdout)[
            "missionId"
        ]
        again = ["record", "--replay", recorded, "--", *program]
        assert project.command(*again, "b", "a").stdout == "b 0\na 1\n"
        changed = project.command(*again, "x", "y")
        assert (changed.stdout, "differs in: body" in changed.stderr) == ("", True)
        missed = project.command(*again, "a", "b", "c")
        assert (missed.returncode, "Not in the recording: POST" in missed.stderr) == (1, True)
        assert len(model.requests) == 2
        project.invoke_json("export", first, "first.zip")
        project.invoke_json("backup", "backup.tar.gz")
        assert project.invoke_json("erase", first)["shared_with"] == [fork]
        assert project.json("run", "--agent", "shout", "still")["status"] == "completed"
    key = project.invoke_json("seal", "seal.jsonl")["key"]
    assert project.invoke_json("verify", "--seal", "seal.jsonl", "--key", key)["intact"]
    assert project.invoke_json("verify", "first.zip", "--key", "0" * 64, status=1)["flaw"]
    assert project.invoke("export", fork, "first.zip").returncode == 2
    query = "SELECT count(*) AS n FROM missions WHERE erased"
    assert project.invoke("sql", query, "--csv").stdout.split() == ["n", "1"]
    project.environment["MISSIONLOG_HOME"] = str(tmp_path / "restored")
    project.invoke_json("restore", "backup.tar.gz")
    assert "HELLO" in project.invoke("show", first).stdout
    project.environment["MISSIONLOG_HOME"] = str(tmp_path / "elsewhere")
    assert project.invoke_json("import", "first.zip")["imported"]
    crew = tmp_path / "crew.py"
    crew.write_text(crew.read_text().replace("return ctx.mission.upper()", "return 'other'"))
    assert json.dumps(project.json("replay", "first.zip", status=1)).count("+other") == 1
