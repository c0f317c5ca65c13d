"""Every tool of CloudHawk against the stand-in, and against CB-Spider's own description."""

import json
import sys

import pytest
import swagger
from clouds import SEOUL, VARIABLES, changes, clouded
from mcp import Client, StdioServerParameters
from missionlog.actors.tools.cloudhawk.requests import named
from missionlog.actors.tools.cloudhawk.spider import absent
from missionlog.examples.cloud.standin import PASSWORD
from project import Project
from rig import chain
from scripted import Reply, call, scripted
from thinkers import waiting
from wired import everything

NETWORK = {"ipv4_cidr": "10.0.0.0/16", "subnets": [{"name": "s", "ipv4_cidr": "10.0.1.0/24"}]}
SSH = {"direction": "inbound", "protocol": "tcp", "from_port": 22, "cidr": "10.0.0.0/8"}
VM = {
    "image_name": "img-ap-northeast-2-ubuntu-22.04-x86_64",
    "spec_name": "t3.small",
    "vpc_name": "net",
    "subnet_name": "s",
    "security_group_names": ["wall"],
    "key_pair_name": "k",
    "root_disk_size": 30,
    "tags": {"team": "a"},
}
SIZES = {"desired_node_size": 1, "min_node_size": 1, "max_node_size": 2}
CLUSTER = {"vpc_name": "net", "subnet_names": ["s"], "security_group_names": ["wall"]}
CLUSTER["node_groups"] = [{"name": "g", "key_pair_name": "k", **SIZES}]
BALANCER = {"vpc_name": "net", "type": "PUBLIC", "listener": {"port": 80}}
BALANCER |= {"health_checker": {"port": 80}, "vm_group": {"port": 80}}
RESOURCES = [
    ("vpc", "net", NETWORK),
    ("security_group", "wall", {"vpc_name": "net", "rules": [SSH]}),
    ("key", "k", {}),
    ("disk", "d", {"disk_size": 50}),
    ("vm", "box", VM),
    ("nlb", "front", BALANCER),
    ("myimage", "snap", {"source_vm": "box"}),
    ("cluster", "kube", CLUSTER),
]
AWS = {"provider_name": "aws"}
RECORDS = [
    ("driver", "dr", AWS | {"driver_lib_file_name": "aws-driver-v1.0.so"}),
    ("credential", "cr", AWS | {"values": [{"key": "ClientId", "env": "CLOUD_ID"}]}),
    ("region", "re", AWS | {"region": "eu-west-1", "zone": "eu-west-1a"}),
    (
        *("connection_config", "co"),
        AWS | {"driver_name": "dr", "credential_name": "cr", "region_name": "re"},
    ),
]
TAG = {"resource_type": "vm", "resource_name": "box"}
BETWEEN = [
    ("list_vm_status", {}, "Running"),
    ("control_vm", {"name": "box", "action": "suspend"}, "Suspend"),
    ("get_vm_status", {"name": "box"}, "Suspended"),
    ("attach_disk", {"name": "d", "vm_name": "box"}, "Attached"),
    ("detach_disk", {"name": "d", "vm_name": "box"}, "true"),
    ("add_nlb_vms", {"name": "front", "vms": ["box"]}, "box"),
    ("get_nlb_health", {"name": "front"}, "box"),
    ("remove_nlb_vms", {"name": "front", "vms": ["box"]}, "true"),
    ("create_tag", TAG | {"key": "용도 a", "value": "시험"}, "시험"),
    ("list_tag", TAG, "team"),
    ("get_tag", TAG | {"key": "용도 a"}, "시험"),
    ("delete_tag", TAG | {"key": "용도 a"}, "true"),
    ("get_price_info", {"region_name": "ap-northeast-2", "spec_name": "t2.micro"}, "0.015"),
]


async def create(live, resources):
    for kind, name, fields in resources:
        tool = "start_vm" if kind == "vm" else f"create_{kind}"
        made = await live.use(f"cloud.{tool}", connection_name=SEOUL, name=name, **fields)
        assert made["IId"]["NameId"] == name, made
    return made


async def test_all_63_tools_work_and_fit_the_description(tmp_path, cloud, monkeypatch):
    monkeypatch.setenv("CLOUD_ID", "short")
    async with clouded(tmp_path, cloud) as live:
        tools = {one["name"]: one for one in (await live.client.tools("cloud"))["tools"]}
        used, here = set(), {"connection_name": SEOUL}

        async def use(tool, expected, **arguments):
            used.add(f"cloud.{tool}")
            before = len(changes(cloud))
            answer = await live.use(f"cloud.{tool}", **arguments)
            assert type(answer) is dict and expected in json.dumps(answer, ensure_ascii=False)
            changed = len(changes(cloud)) - before
            assert (changed, tools[f"cloud.{tool}"]["needs_approval"]) in ((0, False), (1, True))

        await use("health_check", "ready")
        await use("list_cloud_os", "AWS")
        everything_made = [(*one, {}) for one in RECORDS] + [(*one, here) for one in RESOURCES]
        for kind, name, fields, where in everything_made:
            tool = "start_vm" if kind == "vm" else f"create_{kind}"
            await use(tool, name, name=name, **fields, **where)
            await use(f"get_{kind}", f'"{name}"', name=name, **where)
            await use(f"list_{kind}", f'"{name}"', **where)
        for tool, arguments, expected in BETWEEN:
            await use(tool, expected, **arguments, **here)
        for kind, name, _, where in everything_made[::-1]:
            tool = "terminate_vm" if kind == "vm" else f"delete_{kind}"
            await use(tool, "Terminat" if kind == "vm" else "true", name=name, **where)
    assert used == set(tools) and len(used) == 63
    [group] = (one.body for one in cloud.requests if one[:2] == ("POST", "/securitygroup"))
    assert group["ReqInfo"]["SecurityRules"][0]["ToPort"] == "22"
    if swagger.SWAGGER.exists():
        assert [problem for one in cloud.requests for problem in swagger.problems(one)] == []


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("create_security_group", {"vpc_name": "v", "rules": [SSH | {"cidr": None}]}, "cidr"),
        ("create_security_group", {"vpc_name": "v", "rules": [SSH | {"cidr": ""}]}, "a network"),
        ("create_security_group", {"vpc_name": "v", "rules": [SSH | {"from_port": None}]}, "port"),
        ("create_vpc", NETWORK | {"subnet": 1}, "Did you mean 'subnets'"),
        ("delete_vpc", {"name": ".."}, "give a name"),
        ("start_vm", VM | {"password_env": "hunter2"}, "name of a variable"),
        ("start_vm", VM | {"password_env": "SPIDER_PASSWORD"}, "credential_env"),
    ],
)
async def test_bad_arguments_send_nothing(tmp_path, cloud, tool, arguments, said):
    async with clouded(tmp_path, cloud) as live:
        given = {"connection_name": SEOUL, "name": "x"} | arguments
        assert said in await live.use(f"cloud.{tool}", **given)
    assert cloud.requests == []


async def test_failures_are_told_and_not_tried_again(tmp_path, cloud, monkeypatch):
    key = {"connection_name": SEOUL, "name": "k"}
    async with clouded(tmp_path, cloud) as live:
        cloud.fail("POST", "/keypair", "quota exceeded")
        assert "quota exceeded" in await live.use("cloud.create_key", **key)
        await live.use("cloud.create_key", **key)
        cloud.fail("DELETE", "/keypair/*", how="false")
        assert "did not succeed" in await live.use("cloud.delete_key", **key)
        connection = AWS | {"driver_name": "a", "credential_name": "b", "region_name": "c"}
        assert "exists" in await live.use(
            "cloud.create_connection_config", name=SEOUL, **connection
        )
    assert changes(cloud) == ["POST /keypair", "POST /keypair", "DELETE /keypair/k"]
    monkeypatch.setenv("SPIDER_PASSWORD", "wrong")
    async with clouded(tmp_path, cloud) as live:
        assert "SPIDER_PASSWORD" in await live.use("cloud.list_driver")


@pytest.mark.parametrize(("how", "sent"), [("drop", 1), ("lose", 2)])
async def test_a_lost_answer_is_settled_by_looking_the_name_up(tmp_path, cloud, how, sent):
    async with clouded(tmp_path, cloud) as live:
        cloud.fail("POST", "/vpc", how=how)
        await create(live, RESOURCES[:1])
        [mission] = (await live.client.missions(limit=1))["missions"]
        [settled] = (e for e in await live.events(mission["missionId"]) if "Settled" in e["type"])
        assert settled["by"] == "the tool's check"
        assert (await live.client.replay(mission["missionId"]))["identical"]
        cloud.fail("DELETE", "/vpc/net", how=how)
        assert await live.use("cloud.delete_vpc", connection_name=SEOUL, name="net")
    assert changes(cloud) == ["POST /vpc"] * sent + ["DELETE /vpc/net"] * sent
    assert cloud.names("vpc") == []


async def test_a_doubt_that_no_check_settles_waits_for_a_person(tmp_path, cloud):
    async with clouded(tmp_path, cloud) as live:
        cloud.fail("POST", "/vpc", how="drop")
        cloud.fail("GET", "/vpc/net", "VPC 'net' does not exist in connection 'c'")
        cloud.fail("GET", "/vpc/net", "the cloud is busy")
        given = {"connection_name": SEOUL, "name": "net", **NETWORK}
        assert await live.use("cloud.create_vpc", **given) == "waiting"
        [doubt] = await waiting(live)
        assert doubt["reason"] == "in-doubt" and "the cloud is busy" in doubt["detail"]
    assert changes(cloud) == ["POST /vpc"]


async def test_a_failed_look_up_does_not_claim_an_older_resource(tmp_path, cloud):
    key = {"connection_name": SEOUL, "name": "k"}
    async with clouded(tmp_path, cloud) as live:
        await live.use("cloud.create_key", **key)
        cloud.fail("GET", "/keypair/k", how="lose")
        assert "gave no answer" in await live.use("cloud.create_key", **key)
    assert changes(cloud) == ["POST /keypair"]


async def test_a_credential_cannot_name_any_variable(tmp_path, cloud, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "not-for-the-cloud")
    arguments = AWS | {"values": [{"key": "ClientId", "env": "OTHER_API_KEY"}]}
    async with clouded(tmp_path, cloud) as live:
        assert "allows: CLOUD_*" in await live.use("cloud.create_credential", name="c", **arguments)
    assert not changes(cloud)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("VPC 'web' does not exist in connection 'seoul'", True),
        ("VPC 'web' does not exist", True),  # with PERMISSION_BASED_CONTROL_MODE
        ("The VPC 'web' does not exist!", True),
        ("VPC 'web-2' does not exist", False),
        ("seoul: does not exist!", False),
    ],
)
def test_each_message_for_an_absent_name(message, expected):
    assert absent(Exception(f"CB-Spider answered: {message}"), "web") is expected


async def test_secrets_reach_code_and_the_user_but_no_log_or_model(tmp_path, cloud, monkeypatch):
    monkeypatch.setenv("CLOUD_ID", "id-of-the-account")
    monkeypatch.setenv("CLOUD_WINDOWS", "Pa55!x")
    here, got = {"connection_name": SEOUL}, []

    async def reader(ctx):
        cluster = await ctx.tool("cloud.get_cluster", here | {"name": "kube"})
        got.append(cluster["AccessInfo"]["Kubeconfig"])

    script = [call("cloud__get_cluster", name="kube", **here), call("cloud__list_vm", **here)]
    async with (
        scripted([*script, Reply("done")]) as model,
        clouded(tmp_path, cloud, model, reader=reader) as live,
    ):
        key = await create(live, RESOURCES[:3])
        await create(live, [("vm", "box", VM | {"password_env": "CLOUD_WINDOWS"}), RESOURCES[-1]])
        cloud.fail("POST", "/credential", "id-of-the-account is not valid")
        assert "not valid" in await live.use("cloud.create_credential", name="cr", **RECORDS[1][2])
        assert await live.use("cloud.create_credential", name="cr", **RECORDS[1][2])
        assert (await live.run(chain("reader")))["status"] == "completed"
        assert (await live.client.chat("Look", connection=SEOUL))["response"] == "done"
        private = cloud.get("keypair", "k")["PrivateKey"]
        config = cloud.get("cluster", "kube")["AccessInfo"]["Kubeconfig"]
        assert (await live.client.secret(key["PrivateKey"]))["value"] == private
        assert got == [config]
        seen = (await everything(live)).decode(errors="replace")
        seen += json.dumps([request.body for request in model.requests])
    _, sent = (one.body for one in cloud.requests if one[:2] == ("POST", "/credential"))
    assert sent["KeyValueInfoList"] == [{"Key": "ClientId", "Value": "id-of-the-account"}]
    lines = private.splitlines()[1], config.split()[-1]
    for secret in (*lines, "Pa55!x", "id-of-the-account", PASSWORD):
        assert secret not in seen


async def test_it_runs_alone_for_another_host(tmp_path, cloud):
    environment = VARIABLES | {"SPIDER_URL": cloud.url}
    words = ["-m", "missionlog.serve", "host", "cloudhawk"]
    alone = StdioServerParameters(command=sys.executable, args=words, env=environment, cwd=tmp_path)
    async with Client(alone) as client:
        hints = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
        made = await client.call_tool("create_key", {"connection_name": SEOUL, "name": "k"})
    assert hints["list_vm"].read_only_hint and hints["terminate_vm"].destructive_hint
    assert (hints["start_vm"].read_only_hint, hints["start_vm"].destructive_hint) == (False, False)
    assert "BEGIN" not in made.model_dump_json()
    handle = made.structured_content["PrivateKey"]
    assert Project(tmp_path).command("secret", handle, "--out", "k.pem").returncode == 0
    assert (tmp_path / "k.pem").read_text().strip() == cloud.get("keypair", "k")[
        "PrivateKey"
    ].strip()
    assert (tmp_path / "k.pem").stat().st_mode & 0o77 == 0


@pytest.mark.parametrize(
    ("stem", "name", "same"),
    [("my_web", "My-Web", True), ("missionlo", "missionlog-vm", True), ("web", "web2", False)],
)
def test_a_name_is_known_in_the_form_that_the_cloud_has(stem, name, same):
    assert named(f"{stem}-d1b2c3d4e5f6g7h8i9j0", name) is same
