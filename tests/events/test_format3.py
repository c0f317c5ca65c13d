"""Missions that the release of format 3 recorded resume, verify and replay, and repeat nothing."""

import json
import tarfile
from collections import Counter

import pytest
from missionlog.events import bundles
from rig import contents

from .format3.format3_agents import PASSWORD
from .format3.project import DIRECTORY, PARALLEL_STEPS, read_ledger, run_project, run_service


@pytest.fixture
def ids(tmp_path):
    """Unpacks the state directory and its ledger, and returns the mission ids by name."""
    with tarfile.open(DIRECTORY.with_suffix(".tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "released").touch()
    return json.loads((tmp_path / "missions.json").read_text())


def get_repeated_effects(directory):
    return [line for line, count in Counter(read_ledger(directory)).items() if count > 1]


def get_outputs(body):
    assert body["status"] == "completed", body
    return {step: json.loads(text) for step, text in contents(body).items() if step != "cli"}


def build_expected_outputs(mission):
    def format_receipts(step, *items):
        return [f"receipt {mission}/{step}/{item}" for item in items]

    outputs = {
        "gathered": [
            format_receipts("gathered", "0a", "0b"),
            format_receipts("gathered", "1a", "1b"),
            *format_receipts("gathered", "x", "y"),
        ],
        "catcher": [[51, 4200], "receipt", 3],
        "requester": [[status, f"body {status}"] for status in (503, 503, 500, 200)],
        "prompter": ["context overflow", "Bad call {"],
        "shopper": [True],
        "asker": format_receipts("asker", "quick", "paused"),
        "after_cli": ["report"],
        "graph": [],
    }
    outputs = {step: [*output, *format_receipts(step, "last")] for step, output in outputs.items()}
    outputs["graph"] += [*format_receipts("graph", "pay"), "thought"]
    return outputs | {"secret": [True]}


async def assert_replay_is_identical(live, mission, step_count):
    report = await live.client.replay(mission)
    assert (report["difference"], report["steps"]) == (None, step_count), report


async def test_parallel_steps_in_flight_resume_with_nothing_repeated(tmp_path, ids):
    recorded_count = len(read_ledger(tmp_path))
    async with run_service(), run_project(tmp_path) as live:
        body = await live.rest(ids["in_flight"])
        assert get_outputs(body) == build_expected_outputs("mission-in-flight")
        await assert_replay_is_identical(live, ids["in_flight"], 11)
        assert (await live.client.verify())["intact"]
    steps = {*PARALLEL_STEPS, "after_cli"} - {"secret"}
    expected_effects = [f"charge mission-in-flight/{step}/last" for step in steps]
    expected_effects.append(f"authenticate mission-in-flight/secret {PASSWORD}")
    new_effects = set(read_ledger(tmp_path)[recorded_count:])
    new_effects.discard("charge mission-in-flight/unordered/last")  # of another mission
    assert sorted(new_effects) == sorted(expected_effects)
    assert get_repeated_effects(tmp_path) == []


async def test_calls_under_as_completed_get_their_own_results(tmp_path, ids):
    async with run_project(tmp_path) as live:
        for name, text in (("unordered", "in-flight"), ("unordered_completed", "completed")):
            prefix = f"receipt mission-{text}/unordered"
            expected = [*([index, f"{prefix}/{index}"] for index in range(6)), f"{prefix}/last"]
            assert get_outputs(await live.rest(ids[name])) == {"unordered": expected}
            await assert_replay_is_identical(live, ids[name], 1)
    assert get_repeated_effects(tmp_path) == []


async def test_a_retry_holds_a_write_that_raised_an_unknown_exception(tmp_path, ids):
    (tmp_path / "retry-released").touch()
    async with run_project(tmp_path) as live:
        assert (await live.rest(ids["retried"]))["status"] == "waiting"
    assert get_repeated_effects(tmp_path) == []


async def test_a_fork_in_flight_uses_the_rest_of_its_inherited_results(tmp_path, ids):
    async with run_project(tmp_path) as live:
        expected = [*(f"receipt fork/{name}" for name in "abc"), 9]
        assert get_outputs(await live.rest(ids["fork"])) == {"forked": expected}
        await assert_replay_is_identical(live, ids["fork"], 1)
    assert get_repeated_effects(tmp_path) == []


async def test_an_approval_and_writes_in_doubt_wait_for_a_decision(tmp_path, ids):
    async def get_approval_id(name):
        assert (await live.rest(ids[name]))["status"] == "waiting"
        [approval] = (await live.client.approvals(ids[name]))["approvals"]
        return approval["id"]

    async with run_project(tmp_path) as live:
        approval_id = await get_approval_id("approval")
        assert "buy pen" not in read_ledger(tmp_path)
        await live.client.approve(approval_id)
        assert get_outputs(await live.rest(ids["approval"])) == {
            "buyer": ["bought hat", "bought pen"]
        }
        for name in ("doubted", "interrupted", "interrupted_cli"):
            await live.client.settle(await get_approval_id(name), "result", "settled")
            assert [*contents(await live.rest(ids[name])).values()] == ["settled"]
        await assert_replay_is_identical(live, ids["approval"], 1)
        await assert_replay_is_identical(live, ids["doubted"], 1)
        assert (await live.client.verify())["intact"]
    assert get_repeated_effects(tmp_path) == []


async def test_a_completed_mission_is_read_and_replayed(tmp_path, ids):
    async with run_project(tmp_path) as live:
        body = await live.rest(ids["completed"])
        assert get_outputs(body) == build_expected_outputs("mission-completed")
        await assert_replay_is_identical(live, ids["completed"], 11)
    assert get_repeated_effects(tmp_path) == []


@pytest.mark.parametrize("name", ["completed", "in_flight"])
async def test_a_bundle_verifies_and_replays_in_another_installation(tmp_path, name):
    bundle = (DIRECTORY / f"{name}.zip").read_bytes()
    assert bundles.verify(bundle, None)["intact"]
    async with run_project(tmp_path) as live:
        report = await live.client.replay_bundle(bundle)
        assert (report["difference"], report["steps"]) == (None, 11), report
        if name == "completed":
            mission = (await live.client.import_bundle(bundle))["missionId"]
            outputs = get_outputs(await live.rest(mission))
            assert outputs == build_expected_outputs("mission-completed")
            assert (await live.client.verify())["intact"]
    assert read_ledger(tmp_path) == []
