"""Each feature through each interface, on a small mission and a large one."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import servers
from face import mcp
from missionlog.gateway import Client
from workloads import prose

ROUNDS = 3


def mission(lanes, words):
    """Lanes of three steps side by side, each with a journaled write."""
    names = [[f"lane{lane}-{depth}" for depth in range(3)] for lane in range(lanes)]
    paths = [["start", *lane, "end"] for lane in names]
    edges = [{"from": path[n], "to": path[n + 1]} for path in paths for n in range(4)]
    steps = {name: {"agent": "calls"} for lane in names for name in lane}
    return {"mission": prose(lanes, words), "workflow": edges, "steps": steps}


class Faces:
    def __init__(self, folder, url):
        self._folder, self.client = folder, Client(url, servers.TOKEN)
        self._http = httpx.Client(base_url=url, headers=servers.HEADERS, timeout=600)

    def command(self, *words):
        environment = {**os.environ, "MISSIONLOG_TOKEN": servers.TOKEN}
        options = {"cwd": self._folder, "env": environment, "capture_output": True, "check": False}
        done = subprocess.run([sys.executable, "-m", "missionlog.serve", *words], **options)
        assert done.returncode == (words[0] == "diff"), done.stderr  # the outputs are random

    def rest(self, path, body=None):
        self._http.request("GET" if body is None else "POST", path, json=body).raise_for_status()

    def mcp(self, tool, **arguments):
        path, body, headers = mcp(tool, **arguments)
        assert not self._http.post(path, json=body, headers=headers).json()["result"].get("isError")

    def a2a(self, method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        assert "result" in self._http.post("/a2a", json=body, headers={"A2A-Version": "1.0"}).json()


def features(by, folder, spec):
    """For each feature, the ways to it: command, REST, Python, MCP and A2A."""
    Path(folder, "mission.json").write_text(json.dumps(spec))
    client, text = by.client, spec["mission"]
    one, other = (client.launch(spec, wait=600)["missionId"] for _ in range(2))
    at, query = (
        f"/api/mission/{one}",
        f"SELECT type, count(*) FROM events WHERE mission = '{one}' GROUP BY 1",
    )

    def fresh():
        return f"{folder}/{time.time_ns()}"

    def message():
        return {"messageId": fresh(), "role": "ROLE_USER", "parts": [{"data": spec}]}

    said = {"message": text[:100_000]}
    return {
        "Run": (
            lambda: by.command("run", "mission.json"),
            lambda: by.rest("/api/missions?wait=600", spec),
            lambda: client.launch(spec, wait=600),
            lambda: by.mcp("start_mission", **spec, wait=50),
            lambda: by.a2a("SendMessage", message=message()),
        ),
        "Results": (
            lambda: by.command("show", one),
            lambda: by.rest(f"{at}/results"),
            lambda: client.results(one),
            lambda: by.mcp("get_mission", mission_id=one),
            lambda: by.a2a("GetTask", id=one),
        ),
        "List": (
            lambda: by.command("ls"),
            lambda: by.rest("/api/missions?limit=20"),
            lambda: client.missions(limit=20),
            lambda: by.mcp("list_missions"),
            lambda: by.a2a("ListTasks", pageSize=20),
        ),
        "Call a tool": (
            lambda: by.command("call", "samples.echo", json.dumps(said)),
            lambda: by.rest("/api/tool/call", {"tool": "samples.echo", "arguments": said}),
            lambda: client.call("samples.echo", said),
            lambda: by.mcp("samples__echo", **said),
        ),
        "Report": (
            lambda: by.command("report", one),
            lambda: by.rest(f"{at}/report"),
            lambda: client.report(one),
        ),
        **{
            name: (lambda words=words: by.command(*words()), None, python)
            for name, words, python in [
                ("Replay", lambda: ["replay", one], lambda: client.replay(one)),
                ("Diff", lambda: ["diff", one, other], lambda: client.diff(one, other)),
                ("State", lambda: ["state", one], lambda: client.state(one)),
                ("Export", lambda: ["export", one, fresh()], lambda: client.export(one, fresh())),
                ("Verify", lambda: ["verify", one], lambda: client.verify(one)),
                ("SQL", lambda: ["sql", query], lambda: client.sql(query)),
            ]
        },
    }


def milliseconds(act):
    times = []
    for _ in range(ROUNDS + 1):  # the first warms up
        began = time.perf_counter()
        act()
        times.append(time.perf_counter() - began)
    return f"{statistics.median(times[1:]) * 1000:,.0f}"


def main():
    with tempfile.TemporaryDirectory() as folder, servers.missionlog(folder) as (url, _):
        by, cells = Faces(folder, url), {}
        for spec in (mission(1, 20), mission(300, 30_000)):
            for name, ways in features(by, folder, spec).items():
                cells.setdefault(name, []).append([way and milliseconds(way) for way in ways])
    for name, (small, large) in cells.items():
        pairs = [f"{a}; {b}" if a else "" for a, b in zip(small, large, strict=True)]
        print(f"| {name} | {' | '.join([*pairs, '', '', ''][:5])} |")


if __name__ == "__main__":
    main()
