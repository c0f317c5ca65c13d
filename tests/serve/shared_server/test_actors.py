"""The commands against a real server, and kill -9 of each of its actors."""

import os
import signal
from contextlib import suppress

import httpx
import pytest
from missionlog.gateway import ApiError
from missionlog.gateway.guard import is_loopback
from project import Project, until
from rig import chain, contents


def rest(live, mission):
    def ask():
        with suppress(ApiError):  # the gateway may be restarting
            return live.client.results(mission, wait=150)

    return until(ask)


def begin(live, act, *steps, **more):
    mission = live.client.launch(chain(*steps, **more))["missionId"]
    until(lambda: act in live.acts(mission))
    return mission


def test_the_commands(live):
    done = live.command("run", "--agent", "shout", "héllo \x1b[2J")
    assert done.returncode == 0 and "HÉLLO \\x1b[2J" in done.stdout and "completed" in done.stderr
    [listed] = live.invoke_json("ls", "--limit", "1")["missions"]
    prefix = listed["missionId"][:8]
    assert prefix in live.invoke("ls").stdout
    assert live.invoke_json("show", prefix)["status"] == "completed"
    ascii_only = live.environment | {"PYTHONIOENCODING": "ascii"}
    assert "HÉLLO" in live.command("show", prefix, env=ascii_only).stdout
    assert "## Timings" in live.invoke("report", prefix).stdout
    assert live.invoke("files", prefix, "--out", "out").returncode == 0
    assert (live.folder / "out/shout/loud.txt").read_text() == "HÉLLO \x1b[2J"
    assert live.url in live.invoke("status").stdout
    assert (
        "Cannot load crew:nothing" in live.json("run", "--agent", "missing", "", status=1)["error"]
    )
    assert "Unknown agent" in live.json("run", "--agent", "nobody", "", status=2)["error"]
    mission = begin(live, "look", "shop")
    assert live.invoke_json("cancel", mission[:8])["status"] == "cancelled"
    assert [event["type"] for event in live.client.follow(mission)][-1] == "StepCancelled"
    live.release(mission)


def test_the_token_is_needed_and_the_state_is_private(live):
    assert httpx.get(f"{live.url}/api/missions", trust_env=False).status_code == 401
    assert (live.folder / ".missionlog").stat().st_mode & 0o077 == 0


def test_a_second_server_and_a_port_in_use(live, tmp_path):
    assert "already runs" in live.json("up", "--port", "0", status=2)["error"]
    port = str(httpx.URL(live.url).port)
    assert "in use" in Project(tmp_path).json("up", "--port", port, status=2)["error"]
    assert live.client.health() == {"status": "healthy"}


@pytest.mark.parametrize(
    "actor",
    [
        "agent/shop/0",
        *(pytest.param(name, marks=pytest.mark.ray) for name in ("conductor", "scribe", "gateway")),
    ],
)
def test_kill_an_actor(live, actor):
    mission = begin(live, "look", "shop", "shout")
    os.kill(live.client.overview()["actors"][actor], signal.SIGKILL)
    live.release(mission)
    assert contents(rest(live, mission)) == {"shop": "paylook", "shout": "GO"}
    assert live.acts(mission).count("pay") == 1
    assert contents(live.client.launch(chain("shout"), wait=60)) == {"shout": "GO"}


def test_settle_takes_many_ids_or_a_mission(live):
    missions = [live.client.launch(chain("unanswered"), wait=60)["missionId"] for _ in range(2)]
    entries = live.client.approvals(missions[0])["approvals"]
    ids = [entry["id"] for entry in entries]
    settled = live.invoke_json("settle", *ids, missions[1][:12], "--fail")["settled"]
    assert [entry["missionId"] for entry in settled] == [missions[0]] * 3 + [missions[1]] * 3
    assert live.client.approvals()["approvals"] == []


@pytest.mark.ray
def test_a_write_in_doubt_waits_for_settle(live):
    mission = begin(live, "wire", "wire")
    os.kill(live.client.overview()["actors"]["agent/wire/0"], signal.SIGKILL)
    assert rest(live, mission)["status"] == "waiting"
    [approval] = live.invoke_json("approvals")["approvals"]
    live.invoke_json("settle", approval["id"], "--result", '"sent"')
    assert (contents(rest(live, mission)), live.acts(mission)) == ({"wire": "sent"}, ["wire"])


@pytest.mark.ray
def test_a_blocked_agent_stalls_no_other_and_times_out(live):
    mission = begin(live, "hog", "hog", steps={"hog": {"timeout": 2}})
    assert live.client.launch(chain("shout"), wait=60)["status"] == "completed"
    assert rest(live, mission)["results"]["hog"]["status"] == "timeout"


@pytest.mark.ray
def test_a_step_that_keeps_killing_its_actor_fails_alone(live):
    bystander = begin(live, "look", "fatal")
    assert "died 8 times" in live.client.launch(chain("fatal", text="die"), wait=150)["error"]
    live.release(bystander)
    assert live.client.results(bystander, wait=60)["status"] == "completed"


@pytest.mark.ray
def test_what_native_code_prints_before_a_crash_reaches_the_log(live):
    assert live.client.launch(chain("native"), wait=60)["status"] == "completed"
    log = live.folder / ".missionlog/logs/agent-native-0.log"
    until(lambda: log.exists() and "its last words" in log.read_text())


def test_every_listener_is_on_loopback(live):
    sockets = (one for process in live.processes() for one in process.net_connections())
    hosts = {one.laddr.ip.removeprefix("::ffff:") for one in sockets if not one.raddr}
    assert hosts and all(map(is_loopback, hosts))
