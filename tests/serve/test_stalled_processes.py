"""Blocked, stopped and forked processes of one real server."""

import json
import os
import shutil
import signal
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import psutil
import pytest
from project import Project
from project import until as wait_until
from rig import chain

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("stalling"))
    shutil.copytree(Path(__file__).parents[1] / "stalling", project.folder, dirs_exist_ok=True)
    with project.up():
        # Its timeout is 120 s, which passes while the other tests run.
        project.import_mission = launch_step(project, "", "sleeping_importer")
        yield project


def launch_step(server, text, agent="blocker", **step_settings):
    mission = chain(agent, text=text, steps={agent: step_settings})
    return server.client.launch(mission)["missionId"]


def start_step(server, text, agent="blocker", **step_settings):
    mission = launch_step(server, text, agent, **step_settings)
    wait_until(lambda: server.acts(mission))
    return mission


def wait_for_result(server, mission):
    [result] = server.client.results(mission, wait=120)["results"].values()
    return result


def list_events(server, mission, event_type):
    return [event for event in server.client.follow(mission) if event["type"] == event_type]


def get_pid(server, address="agent/blocker/0"):
    return server.client.overview()["actors"].get(address)


def get_worker_pid(server):
    return int(wait_for_result(server, launch_step(server, "return"))["content"])


def assert_resumes_without_penalty(server, mission):
    server.release(mission)
    assert wait_for_result(server, mission)["status"] == "success"
    assert {event["crashed"] for event in list_events(server, mission, "StepResumed")} == {False}
    assert list_events(server, mission, "StepRetried") == []


@contextmanager
def stop_process(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("text", ["regex", "regex in task", "regex in write", "stop"])
def test_the_blocking_step_times_out_and_an_earlier_deadline_does_not(server, text):
    pid = get_worker_pid(server)
    bystander = start_step(server, "wait in thread", timeout=8, retries=1)
    mission = start_step(server, text, timeout=9)
    wait_until(lambda: not psutil.pid_exists(pid))
    assert_resumes_without_penalty(server, bystander)
    assert wait_for_result(server, mission)["status"] == "timeout"
    assert len(server.acts(mission)) == 1
    assert len(list_events(server, mission, "CallDoubted")) == (text == "regex in write")


def test_a_plain_function_that_holds_the_gil_gets_its_retries(server):
    mission = start_step(server, "", "plain_blocker", timeout=1, retries=1)
    assert wait_for_result(server, mission)["status"] == "timeout"
    [retry] = list_events(server, mission, "StepRetried")
    assert (retry["failure"]["kind"], len(server.acts(mission))) == ("timeout", 2)


def test_cleanup_that_blocks_after_a_timeout_is_killed(server):
    mission = start_step(server, "regex in cleanup", timeout=1)
    assert wait_for_result(server, mission)["status"] == "timeout"
    assert len(server.acts(mission)) == 1


def test_a_stopped_worker_is_replaced_at_the_first_deadline(server):
    pid = get_worker_pid(server)
    bystander = start_step(server, "wait")
    mission = start_step(server, "wait", timeout=3)
    os.kill(pid, signal.SIGSTOP)
    assert wait_for_result(server, mission)["status"] == "timeout"
    assert_resumes_without_penalty(server, bystander)


def test_a_step_sent_to_a_stopped_worker_runs_on_its_replacement(server):
    os.kill(pid := get_worker_pid(server), signal.SIGSTOP)
    result = wait_for_result(server, launch_step(server, "return", timeout=2))
    assert result["status"] == "success" and int(result["content"]) != pid


def test_a_cancel_frees_a_blocked_worker(server):
    bystander = start_step(server, "wait")
    mission = start_step(server, "regex after read")
    server.client.cancel(mission)
    assert len(list_events(server, mission, "StepCancelled")) == 1
    server.release(bystander)
    assert wait_for_result(server, bystander)["status"] == "success"


def test_a_cancel_ends_a_hanging_import(server):
    mission = launch_step(server, "", "importer")
    wait_until(lambda: server.acts("import"))
    server.client.cancel(mission)
    assert len(list_events(server, mission, "StepCancelled")) == 1


@pytest.mark.parametrize("text", ["slow", "slow with the GIL"])
def test_a_block_within_its_timeout_kills_nothing_and_times_out_nothing(server, text):
    pid = get_worker_pid(server)
    bystander, cancelled = start_step(server, "wait", timeout=5), start_step(server, "wait")
    mission = start_step(server, text)
    server.client.cancel(cancelled)
    assert int(wait_for_result(server, mission)["content"]) == pid
    server.release(bystander)
    assert int(wait_for_result(server, bystander)["content"]) == pid


def test_a_stopped_log_service_fails_the_health_check_and_times_out_no_step(server):
    def get_health_status():
        return httpx.get(f"{server.url}/health", trust_env=False, timeout=30).status_code

    pid, log_service_pid = get_worker_pid(server), get_pid(server, "scribe")
    mission = start_step(server, "calls", timeout=6)
    with stop_process(log_service_pid):
        assert [get_health_status() for _ in range(4)] == [503] * 4  # 8 s in all
        server.release(mission)
    wait_until(lambda: get_health_status() == 200)
    assert int(wait_for_result(server, mission)["content"]) == pid


@pytest.mark.parametrize("text", ["wait", "slow"])
def test_a_pause_of_the_whole_server_times_out_no_step(server, text):
    pid = get_worker_pid(server)
    mission = start_step(server, text, timeout=4)
    root = next(p for p in psutil.Process(pid).parents() if p.ppid() == os.getpid())
    with ExitStack() as stack:
        for process in [root, *root.children(recursive=True)]:
            stack.enter_context(stop_process(process.pid))
        time.sleep(5)  # "slow" then blocks the event loop for 3 s more
    time.sleep(0.5)
    server.release(mission)
    assert wait_for_result(server, mission)["content"] == str(pid)


@pytest.mark.parametrize("location", ["async", "task", "thread", "call", "async-call", "plain"])
def test_a_forked_child_exits_with_its_status_and_writes_no_event(server, location):
    for ending, expected_status in {"0": 0, "3": 3, "text": 1, "raise": 1, "return": 0}.items():
        if location == "plain":
            mission = launch_step(server, ending, "plain_forker")
        else:
            mission = launch_step(server, f"{location} {ending}", "forker")
        assert int(wait_for_result(server, mission)["content"]) == expected_status
        types = [event["type"] for event in server.client.follow(mission)]
        calls = ["CallStarted", "CallCompleted"] if "call" in location else []
        assert types[2:] == ["StepAssigned", *calls, "StepCompleted", "MissionCompleted"]


def test_a_forked_child_that_awaits_exits_with_an_error(server):
    assert int(wait_for_result(server, launch_step(server, "await", "forker"))["content"]) == 1


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_works(server, start_method):
    result = wait_for_result(server, launch_step(server, f"pool {start_method}", "forker"))
    assert json.loads(str(result["content"])) == [1, 2]


def test_a_forked_child_does_not_hide_the_death_of_its_worker(server):
    child = psutil.Process(
        int(wait_for_result(server, launch_step(server, "daemon", "forker"))["content"])
    )
    try:
        os.kill(pid := get_pid(server, "agent/forker/0"), signal.SIGKILL)
        wait_until(lambda: get_pid(server, "agent/forker/0") not in (pid, None))
    finally:
        if child.is_running():
            child.kill()


def test_a_hanging_import_fails_its_step(server):
    error = server.client.results(server.import_mission, wait=170)["error"]
    assert "Importing its code took over 120 s" in error
