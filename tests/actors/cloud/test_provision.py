"""Provisioning: one approval, three tries, and exactly one VM or none."""

import asyncio
import json

import pytest
from clouds import SEOUL, changes, clouded, owned
from missionlog.actors.cloud import provision as provisioning
from missionlog.actors.cloud import resources
from missionlog.actors.cloud.resources import PAUSES
from missionlog.actors.mission import for_one
from scripted import Reply, call, scripted
from thinkers import waiting
from wired import everything

ALL = ["web-vpc", "web-sg", "web-key", "web"]
CREATES = ["POST /vpc", "POST /securitygroup", "POST /keypair", "POST /vm"]


def provision(live, wait=60, **more):
    return live.client.provision(SEOUL, wait, **{"name": "web", "approve": True, **more})


async def latest(live):
    return (await live.client.provisions())["provisions"][0]


def tries(cloud):
    asked = (one.body["ReqInfo"] for one in cloud.requests if one[:2] == ("POST", "/vm"))
    return [(one["ImageName"].split("-")[-2], one["VMSpecName"]) for one in asked]


async def test_one_approval_of_the_plan_makes_the_vm(tmp_path, cloud):
    async with clouded(tmp_path, cloud) as live:
        mission = (await provision(live, approve=False, min_vcpu=2))["missionId"]
        [asked] = await waiting(live)
        assert asked["request"]["tries"][0]["price"] == "0.025 USD an hour"
        assert (changes(cloud), (await latest(live))["status"]) == ([], "waiting")
        await live.client.approve(asked["id"])
        report = json.loads((await live.rest(mission))["results"]["provision"]["content"])
        assert (report["spec"], report["region"]) == ("t3.small", "ap-northeast-2")
        assert report["public_ip"] == cloud.get("vm", "web")["PublicIP"]
        private = cloud.get("keypair", "web-key")["PrivateKey"]
        for handle in (report["private_key"], (await latest(live))["private_key"]):
            assert (await live.client.secret(handle))["value"] == private
        assert private.splitlines()[1].encode() not in await everything(live)
        assert (await live.client.replay(mission))["identical"]
        assert (await provision(live, approve=False))["status"] == "completed"
        assert (await latest(live))["reused"] == ["vm web"]
    assert changes(cloud) == CREATES
    assert [rule["CIDR"] for rule in cloud.get("securitygroup", "web-sg")["SecurityRules"]] == [
        "10.0.0.0/16"
    ]


async def test_a_denied_plan_or_a_wrong_order_changes_nothing(tmp_path, cloud):
    async with clouded(tmp_path, cloud) as live:
        mission = (await provision(live, approve=False))["missionId"]
        await live.client.deny((await waiting(live))[0]["id"])
        assert "denied" in (await live.rest(mission))["error"]
        assert "is to aws ap-northeast-2" in (await provision(live, region="westus"))["error"]
        assert "no VPC 'typo'" in (await provision(live, vpc="typo"))["error"]
        assert "No spec" in (await provision(live, min_vcpu=999))["error"]
        assert "'plan9' image" in (await provision(live, os="plan9"))["error"]
        assert SEOUL in (await live.client.provision("aws-seul-config", 60))["error"]
    assert changes(cloud) == []


async def test_spares_are_tried_in_order(tmp_path, cloud):
    cloud.fail("POST", "/vm", "no capacity", times=2)
    cloud.no_public_ip = True
    async with clouded(tmp_path, cloud, insight=True) as live:
        assert (await provision(live))["status"] == "completed"
        assert (await latest(live))["public_ip"]
    assert tries(cloud) == [("24.04", "t2.micro"), ("24.04", "t3.small"), ("22.04", "t2.micro")]
    assert len(cloud.machines()) == 1


async def test_a_final_failure_removes_what_it_made_and_nothing_else(tmp_path, cloud):
    async with clouded(tmp_path, cloud) as live:
        await live.use("cloud.create_key", connection_name=SEOUL, name="web-key")
        cloud.fail("POST", "/vm", "no capacity", times=9)
        error = (await provision(live))["error"]
        assert "no capacity" in error and "Removed: security_group web-sg; vpc web-vpc." in error
        assert (owned(cloud), len(tries(cloud))) == (["web-key"], 3)
        cloud.fail("DELETE", "/vpc/*", "it is locked", times=9)
        await provision(live)
        assert (await latest(live))["left"] == ["vpc web-vpc (CB-Spider answered: it is locked)"]


def within(calls):
    order = json.dumps({"connection_name": SEOUL, "name": "web"})
    return for_one("provision", order) | {"budget": {"calls": calls}}


async def approved(live, mission):
    mission_id = await live.begin(mission)
    await live.client.approve((await waiting(live))[0]["id"])
    return mission_id


def left(report):
    return [one.split()[1] for one in reversed(report["left"])]


@pytest.mark.parametrize(("calls", "made"), [(9, 0), (11, 1), (15, 3)])
async def test_a_spent_budget_lists_what_is_left(tmp_path, cloud, calls, made):
    async with clouded(tmp_path, cloud) as live:
        mission = await approved(live, within(calls))
        error, report = (await live.rest(mission))["error"], await latest(live)
        assert left(report) == owned(cloud) == ALL[:made]
        assert "budget is spent" in error and all(one in error for one in report["left"])
        assert bool(report.get("private_key")) == ("web-key" in owned(cloud))
        assert (await live.client.replay(mission))["identical"]


async def test_a_budget_that_ends_during_the_clean_up(tmp_path, cloud, monkeypatch):
    monkeypatch.setattr(resources, "PAUSES", PAUSES)  # as in the replay's process: keys hold them
    cloud.fail("POST", "/vm", "no capacity", times=9)
    async with clouded(tmp_path, cloud) as live:
        mission = await approved(live, within(21))
        error, report = (await live.rest(mission))["error"], await latest(live)
        assert left(report) == owned(cloud) == ALL[:2]
        assert "budget is spent" in error and "no capacity" in error
        assert "Removed: key web-key. Left: security_group web-sg; vpc web-vpc." in error
        assert (await live.client.replay(mission))["identical"]


async def test_a_cancel_with_no_budget_for_the_clean_up(tmp_path, cloud):
    hold = cloud.hold("POST", "/vpc")
    async with clouded(tmp_path, cloud) as live:
        mission = await approved(live, within(10))
        await asyncio.to_thread(hold.reached.wait, 30)
        await live.client.cancel(mission)
        hold.release()
        await live.events(mission)
        report = await latest(live)
    assert (report["status"], left(report), owned(cloud)) == ("cancelled", ALL[:1], ALL[:1])


async def test_a_step_that_cannot_resume_lists_what_it_had_made(tmp_path, cloud, monkeypatch):
    hold = cloud.hold("POST", "/keypair", after=True)
    async with clouded(tmp_path, cloud) as live:
        mission = (await provision(live, 0))["missionId"]
        await asyncio.to_thread(hold.reached.wait, 30)
    hold.release()
    monkeypatch.setattr(provisioning, "_NETWORK", "10.9.0.0/16")
    async with clouded(tmp_path, cloud) as live:
        assert (await live.rest(mission))["status"] == "waiting"
        assert "diverged" in (await live.settle("fail"))["error"]
        assert left(await latest(live)) == owned(cloud) == ALL[:3]


async def test_an_unforeseen_error_is_cleaned_up_too(tmp_path, cloud, monkeypatch):
    monkeypatch.setattr(provisioning._Provisioning, "_described", lambda *_: {}["PublicIP"])
    async with clouded(tmp_path, cloud) as live:
        error = (await provision(live))["error"]
        assert "KeyError" in error and "Removed: vm web" in error
    assert owned(cloud) == []


@pytest.mark.parametrize("listed", [True, False])
async def test_a_vm_that_was_not_recorded_stops_the_tries(tmp_path, cloud, listed):
    cloud.fail("POST", "/vm", how="stray")
    if not listed:
        cloud.fail("GET", "/allvm", times=2)
    async with clouded(tmp_path, cloud) as live:
        assert "may be billed" in (await provision(live))["error"]
        assert len((await latest(live))["left"]) == 4
        assert "No second VM" in (await provision(live))["error"]
    assert len(cloud.machines()) == 1


async def test_a_cancel_keeps_the_key_of_a_vm_that_was_not_recorded(tmp_path, cloud):
    cloud.fail("POST", "/vm", how="stray")
    hold = cloud.hold("POST", "/vm", after=True)
    async with clouded(tmp_path, cloud) as live:
        mission = (await provision(live, 0))["missionId"]
        await asyncio.to_thread(hold.reached.wait, 30)
        await live.client.cancel(mission)
        hold.release()
        await live.events(mission)
        assert (await latest(live))["left"][0].startswith("vm web")
    assert changes(cloud) == CREATES


async def test_two_missions_for_one_name_take_turns(tmp_path, cloud):
    hold = cloud.hold("POST", "/keypair")
    async with clouded(tmp_path, cloud) as live:
        first = (await provision(live, 0))["missionId"]
        await asyncio.to_thread(hold.reached.wait, 30)
        second = (await provision(live, 0.5, spec="c5.xlarge"))["missionId"]
        await live.client.cancel(first)
        hold.release()
        assert (await live.rest(second))["status"] == "completed"
        await live.events(first)
    assert (owned(cloud), cloud.get("vm", "web")["VMSpecName"]) == (ALL, "c5.xlarge")


@pytest.mark.parametrize("create", CREATES)
async def test_a_cancel_waits_for_the_create_and_then_removes_all(tmp_path, cloud, create):
    hold = cloud.hold(*create.split())
    async with clouded(tmp_path, cloud) as live:
        mission = (await provision(live, 0))["missionId"]
        await asyncio.to_thread(hold.reached.wait, 30)
        await live.client.cancel(mission)
        hold.release()
        await live.events(mission)
        report = await latest(live)
        assert (await live.client.approvals())["approvals"] == []
    assert (report["status"], report["left"]) == ("cancelled", [])
    assert len(report["removed"]) > CREATES.index(create)
    assert (owned(cloud), cloud.machines()) == ([], [])


@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize(
    "stage",
    [
        pytest.param(stage, marks=() if stage == "POST /vm" else pytest.mark.fuzz)
        for stage in ("GET /vmspec", *CREATES)
    ],
)
async def test_a_crash_at_any_stage(tmp_path, cloud, stage, after, cancelled):
    hold = cloud.hold(*stage.split(), after=after)
    async with clouded(tmp_path, cloud) as live:
        mission = (await provision(live, 0))["missionId"]
        await asyncio.to_thread(hold.reached.wait, 30)
        if cancelled:
            await live.client.cancel(mission)
    hold.release()
    async with clouded(tmp_path, cloud) as live:
        await live.rest(mission)
        await live.events(mission)
        report = await latest(live)
        if cancelled:
            assert (owned(cloud), cloud.machines(), report["status"]) == ([], [], "cancelled")
        else:
            assert (owned(cloud), len(cloud.machines()), report["reused"]) == (ALL, 1, [])
            private = (await live.client.secret(report["private_key"]))["value"]
            assert private == cloud.get("keypair", "web-key")["PrivateKey"]


async def test_the_cloud_agent_is_told_the_place_and_provisions(tmp_path, cloud):
    script = [call("provision", connection_name=SEOUL, name="web"), Reply("It is up.")]
    async with scripted(script) as model, clouded(tmp_path, cloud, model) as live:
        connections = (await live.client.connections())["connections"]
        assert {one["name"]: one["region"] for one in connections}[SEOUL] == "ap-northeast-2"
        turn = await live.client.chat("An Ubuntu VM, please", connection=SEOUL)
        await live.client.approve(turn["approvals"][0]["id"])
        assert (await live.rest(turn["missionId"]))["status"] == "completed"
        assert (await latest(live))["missionId"] == turn["missionId"]
        unknown = await live.http.post("/api/chat", json={"message": "x", "connection": "aws"})
        assert unknown.status_code == 404
        view_call = await live.client.call_as_view(
            "cloud", "list_vm", {"connection_name": SEOUL}, "view-key", turn["missionId"]
        )
        deletion = await live.client.delete_session(turn["session_id"])
        assert deletion["erased"] == [turn["missionId"], view_call["missionId"]]
        retained = await latest(live)
        assert (retained["name"], retained["connection"]) == ("web", SEOUL)
        assert retained["public_ip"] == cloud.get("vm", "web")["PublicIP"]
        assert "private_key" not in retained
    first, second = model.requests
    assert '"region": "ap-northeast-2"' in first.body["messages"][0]["content"]
    assert "skylens__get_price_info" in first.tools and "cloud__get_price_info" not in first.tools
    assert "[secret-" in second.results[0] and "BEGIN" not in second.results[0]
    assert owned(cloud) == ALL
