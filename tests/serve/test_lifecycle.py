"""Starting, stopping and killing whole servers, and the commands with no server."""

import asyncio
import json
import re
import shutil
import signal

import httpx
import psutil
import pytest
from missionlog.gateway.guard import is_loopback
from project import Project, until
from rig import chain, contents
from scripted import Reply, call
from thinkers import SAMPLES, SHOP, shop_calls


@pytest.fixture
def project(tmp_path):
    yield (project := Project(tmp_path))
    assert project.processes() == []


@pytest.mark.ray
def test_missions_outlast_a_kill_of_everything_and_a_stop(project):
    with project.up():
        shop, wire = (project.client.launch(chain(name))["missionId"] for name in ("shop", "wire"))
        until(lambda: "look" in project.acts(shop) and project.acts(wire))
        server = psutil.Process(project.server.pid)
        for process in [server, *server.children(recursive=True)]:
            process.kill()
    assert project.invoke_json("ls", "--status", "running")["total"] == 2
    project.release(shop)
    with project.up("--no-auth"):
        assert contents(project.client.results(shop, wait=60)) == {"shop": "paylook"}
        assert project.client.results(wire, wait=60)["status"] == "waiting"
        assert httpx.get(f"{project.url}/api/stats", trust_env=False).is_success
        # A stop waits for a write that is under way, so it leaves no doubt.
        late = project.client.launch(chain("wire"))["missionId"]
        until(lambda: project.acts(late))
        project.server.send_signal(signal.SIGINT)
        until(lambda: not (project.folder / ".missionlog/url").exists())
        project.release(late)
        assert project.server.wait() == 0
    assert project.processes() == []
    [approval] = project.invoke_json("approvals")["approvals"]
    project.invoke_json("settle", approval["id"], "--result", "7")
    assert contents(project.invoke_json("show", wire)) == {"wire": "7"}
    assert project.invoke_json("show", late)["status"] in ("running", "completed")
    assert (project.acts(shop).count("pay"), project.acts(wire)) == (1, ["wire"])


@pytest.mark.ray
def test_a_server_takes_over_from_one_whose_main_process_was_killed(project):
    with project.up():
        mission = project.client.launch(chain("shop"))["missionId"]
        until(lambda: "look" in project.acts(mission))
        project.server.kill()
    with project.up("--port", str(httpx.URL(project.url).port)):
        project.release(mission)
        assert project.client.results(mission, wait=60)["status"] == "completed"
    assert project.acts(mission).count("pay") == 1


@pytest.mark.ray
def test_killing_the_server_in_ten_rounds_repeats_no_finished_call(project, model):
    def script(request):
        number = request.replies + 1
        if number == 6 and len(model.requests) == 6:
            return Reply("This reply never ends.", pause=asyncio.Event())
        return call("shop__buy", item=str(number)) if number < 10 else "Done."

    model.script, model.requests = script, []
    tools = {"shop": SHOP | {"approve": "never"}, "samples": SAMPLES}
    settings = {"models": {"default": model.settings()}, "tools": tools}
    (project.folder / "missionlog.yaml").write_text(json.dumps(settings))
    with project.up():
        mission = project.client.chat("Go", wait=0)["missionId"]
        until(lambda: len(model.requests) == 6)
        for process in project.processes():
            process.kill()
    with project.up():
        assert project.client.results(mission, 60)["results"]["answer"]["content"] == "Done."
    assert [request.replies for request in model.requests] == [*range(6), *range(5, 10)]
    assert shop_calls(project.folder) == [f"buy {number}" for number in range(1, 10)]


@pytest.mark.skipif(not shutil.which("strace"), reason="It needs strace.")
@pytest.mark.ray
def test_the_demo_reviews_real_code_and_contacts_only_loopback(project):
    trace = project.folder / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "connect,bind,sendto,sendmmsg", "-o", trace]
    done = project.command("demo", "--exit", before=strace)
    assert done.returncode == 0, done.stderr
    assert re.search(r"## complexity: [1-9].*\n\n- `_\w+\.py:\d+` .* complexity of", done.stdout)
    assert "4. agent_b -> agent_a  [response] 200" in done.stdout
    pattern = r'inet_addr\("(.+?)"\)|AF_INET6, "(?:::ffff:)?(.+?)"'
    hosts = {"".join(found) for found in re.findall(pattern, trace.read_text())}
    assert hosts and [host for host in hosts if not is_loopback(host)] == []


@pytest.mark.parametrize("word", ["--help", "ls"])
def test_looking_never_imports_ray(project, word):
    done = project.command(word, env={**project.environment, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert done.returncode == 0 and "typer" in imported and "ray" not in imported


@pytest.mark.parametrize(
    ("files", "words", "message"),
    [
        ({"m.yaml": "mission: [x"}, "run m.yaml", "m.yaml is not valid YAML"),
        ({"m.json": "{"}, "run m.json", "m.json is not valid JSON"),
        ({"m.yaml": "mission: 한글".encode("cp949")}, "run m.yaml", "Save it as UTF-8"),
        ({}, "run none.yaml", "Cannot read none.yaml"),
        ({}, "run --agent shuot hi", "Did you mean 'shout'?"),
        ({}, "run --agent shout hi --file none", "Cannot read none"),
        ({"missionlog.yaml": "agent: {}"}, "ls", "missionlog.yaml: unknown key 'agent'. Did you"),
        ({}, "show abc", "No mission's id starts with 'abc'"),
        ({}, "record -- no-such-thing", "no such program"),
        ({"missionlog.yaml": "agents: {a: {kind: http, url: nowhere}}"}, "ls", "write a URL"),
        ({}, "settle abc", "exactly one of"),
        ({}, "up --address somewhere", "--address takes auto, or the HOST:PORT"),
        ({}, "up --address 127.0.0.1:1", "No Ray answers at 127.0.0.1:1"),
        ({"missionlog.yaml": "agents: {a: {kind: react, resources: {gpu: 1}}}"}, "ls", "write GPU"),
        ({}, "up --no-auth --host 0.0.0.0", "loopback address only"),
    ],
)
def test_bad_input_gets_one_line(project, files, words, message):
    for name, text in files.items():
        (project.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    # `up` reconfigures logging, so it needs a process of its own.
    done = (project.command if words.startswith("up") else project.invoke)(*words.split())
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and message in line
