"""The recorder of a real server: real programs, a kill -9 under load, and a user's own mitmdump."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import httpx
import pytest
from missionlog.serve.server import reserved
from project import until
from rig import chain

MITMDUMP = Path(sys.executable).with_name("mitmdump")


def traffic(live, mission):
    return live.client.traffic(mission)["exchanges"]


def latest(live):
    return live.client.missions(limit=1)["missions"][0]["missionId"]


@pytest.mark.ray
def test_nothing_reaches_a_server_unrecorded_when_the_recorder_is_killed(live):
    start = len(live.plain.received)
    missions = [
        live.client.launch(chain("poster", text=live.plain.url))["missionId"] for _ in range(64)
    ]
    until(lambda: len(live.plain.received) > start + 100)
    os.kill(live.client.overview()["actors"]["recorder"], signal.SIGKILL)
    assert len(live.plain.received) < start + 64 * 20
    assert {live.client.results(one, wait=120)["status"] for one in missions} == {"completed"}
    recorded = []
    for mission in missions:
        bodies = [one["request"]["body"] for one in traffic(live, mission)]
        assert set(bodies) == {f"{mission} {number}" for number in range(20)}
        recorded += bodies
    received = [body.decode() for _, body in live.plain.received[start:]]
    assert all(
        recorded.count(body) >= received.count(body) >= 1 for body in set(recorded + received)
    )


def test_http_that_is_not_ctx_http(live):
    mission = live.client.launch(chain("bystander", text=live.secure.url), wait=60)["missionId"]
    [child] = traffic(live, mission)
    assert (child["step"], child["request"]["body"]) == ("bystander", "in a child")
    [own] = traffic(live, latest(live))
    assert (own["from"], own["step"], own["request"]["body"]) == ("bystander", None, "in the agent")


def python(code):
    return [sys.executable, "-c", f"import sys; url = sys.argv[1]; {code}"]


def node(code):
    return ["node", "-e", f"const url = process.argv[1]; {code}"]


PROGRAMS = {
    "curl": ["curl", "-s", "-d", "hello"],
    "a child of a shell": ["sh", "-c", 'curl -s -d hello "$0" | cat'],
    "httpx": python("import httpx; print(httpx.post(url, content='hello').text)"),
    "requests": python("import requests; print(requests.post(url, 'hello').text)"),
    "fetch": node(
        "fetch(url, {method: 'POST', body: 'hello'}).then(r => r.text()).then(console.log)"
    ),
    "node:http2": node(
        "const session = require('http2').connect(url);"
        "session.request({':method': 'POST', ':path': '/echo'}).end('hello')"
        ".on('end', () => session.close()).pipe(process.stdout)"
    ),
    "node:http": node(
        "require(url.split(':')[0]).request(url, {method: 'POST'}, r => r.pipe(process.stdout))"
        ".end('hello')"
    ),
}


CASES = [(name, "secure") for name in PROGRAMS]
CASES += [(name, "plain") for name in PROGRAMS if name != "node:http2"]


@pytest.mark.parametrize(
    ("name", "scheme"),
    [
        pytest.param(*case, marks=() if case == ("httpx", "secure") else pytest.mark.ray)
        for case in CASES
    ],
)
def test_record_a_program(live, name, scheme):
    if not shutil.which(needed := "curl" if "shell" in name else PROGRAMS[name][0]):
        pytest.skip(f"It needs {needed}.")
    url = f"{getattr(live, scheme).url}/echo"
    done = live.command("record", "--", *PROGRAMS[name], url)
    assert (done.returncode, done.stdout.strip()) == (0, "hello"), done.stderr
    [one] = traffic(live, latest(live))
    assert (one["from"], one["url"], one["response"]["body"]) == ("program", url, "hello")


@pytest.mark.ray
def test_record_the_openai_sdk_then_list_and_export_its_traffic(live):
    code = (
        "import openai, os; key = os.environ['OPENAI_API_KEY'];"
        "stream = openai.OpenAI(base_url=url).chat.completions.create(model='gpt-4o',"
        " messages=[{'role': 'user', 'content': os.environ['OTHER_TOKEN']}], stream=True);"
        "print(*(c.choices[0].delta.content for c in stream if c.choices), sep=''); sys.exit(7)"
    )
    secrets = {"OPENAI_API_KEY": "PLANTED-dummy-key", "OTHER_TOKEN": "PLANTED-other"}
    command = [*python(code), f"{live.secure.url}/v1", "-pPLANTED"]
    done = live.command("record", "--", *command, env=live.environment | secrets)
    assert (done.returncode, done.stdout) == (7, "Hello there\n")
    mission = latest(live)
    assert "status 7" in live.client.results(mission)["error"]
    shown = live.command("traffic", mission[:8], env=live.environment | {"COLUMNS": "200"}).stdout
    assert "gpt-4o, 1,000 + 100 tokens, $0.0035" in shown and "\n   Hello there" in shown
    assert live.invoke_json("traffic", mission, "--har", "a.har", "--flows", "a.flows") == {
        "exported": 1
    }
    for name in ("a.har", "a.flows"):
        options = ["-n", "-r", name, "--set", f"confdir={live.folder}/mitm"]
        read = subprocess.check_output([MITMDUMP, *options], cwd=live.folder, text=True)
        assert "POST https://127.0.0.1" in read and "200 OK" in read
        assert b"PLANTED" not in (live.folder / name).read_bytes()
    assert "PLANTED" not in json.dumps(
        [live.invoke_json("traffic", mission), live.client.events(mission)]
    )


@pytest.mark.ray
def test_the_addon_in_a_users_own_mitmdump(live):
    script = files("missionlog.examples") / "mitmproxy_addon.py"

    def listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with reserved("127.0.0.1", 0) as port:
        options = ["--listen-host", "127.0.0.1", "-p", str(port), "--set", "confdir=mitm"]
        with subprocess.Popen([MITMDUMP, "-s", script, *options], cwd=live.folder) as proxy:
            try:
                until(listening)
                answer = httpx.post(live.plain.url, content="own", proxy=f"http://127.0.0.1:{port}")
            finally:
                proxy.terminate()
    [one] = traffic(live, latest(live))
    assert (answer.text, one["from"], one["response"]["body"]) == ("own", "mitmproxy", "own")
