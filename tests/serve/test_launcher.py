"""cluster.yaml and docs/launcher.md, as far as they can be checked with no cloud."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config, with_envs
from ray.serve.schema import ServeDeploySchema

ROOT = Path(__file__).parents[2]
HEALTH = {"period_ms=1000", "timeout_ms=3000", "failure_threshold=5"}


@pytest.fixture
def cluster():
    return yaml.safe_load((ROOT / "cluster.yaml").read_text())


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/launcher.md").read_text(), re.S)


def heredoc(commands, opening):
    return re.search(rf"{opening}[^\n]*<<'?END'?\n(.*?)^END$", "\n".join(commands), re.S | re.M)[1]


def test_ray_accepts_the_cluster(cluster):
    validate_config(prepare_config(cluster))
    worker = cluster["available_node_types"]["worker"]
    assert worker["min_workers"] < worker["max_workers"] <= cluster["max_workers"]
    assert cluster["auth_mode"] == "token"


def test_ray_accepts_the_variant_on_premises(cluster):
    del cluster["head_node_type"], cluster["available_node_types"]
    prepared = prepare_config(cluster | yaml.safe_load(blocks("yaml")[0]))
    validate_config(prepared)
    assert (prepared["provider"]["type"], prepared["auth_mode"]) == ("local", "token")


def test_serve_accepts_its_config():
    config = ServeDeploySchema.model_validate(yaml.safe_load(blocks("yaml")[1]))
    [application] = config.applications
    assert config.proxy_location == "Disabled"
    assert application.import_path == "missionlog.serve.application:build"
    assert application.args.keys() == {"config", "host", "port", "replicas"}


def test_the_commands_parse(cluster):
    commands = [one for key in cluster if key.endswith("_commands") for one in cluster[key]]
    for command in commands + blocks("sh"):  # the launcher puts each in brackets
        parsed = subprocess.run(["bash", "-nc", f"({command})"], capture_output=True, text=True)
        assert (parsed.returncode, parsed.stderr) == (0, ""), command


def test_only_the_port_of_the_gateway_is_opened(cluster):
    [rule] = cluster["provider"]["security_group"]["IpPermissions"]
    assert (rule["IpProtocol"], rule["FromPort"], rule["ToPort"]) == ("tcp", 8000, 8000)
    assert {"CidrIp": "0.0.0.0/0"} not in rule["IpRanges"]


def test_the_nodes_get_the_source_and_no_secret(cluster):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {*project["tool"]["setuptools"]["package-dir"].values(), project["project"]["readme"]}
    needed |= {"pyproject.toml", "bootstrap", ".python-version", "LICENSE"}
    assert cluster["file_mounts"] == {f"~/missionlog/{name}": name for name in needed}
    assert all((ROOT / name).exists() for name in needed)
    assert "./bootstrap" in cluster["setup_commands"][0]
    assert {".env", ".missionlog"} <= set(cluster["rsync_exclude"])
    assert cluster["cluster_synced_files"] == []


def test_missionlog_is_kept_running_on_the_lasting_disk(cluster):
    unit = heredoc(cluster["head_setup_commands"], "missionlog.service")
    assert "missionlog up --address auto --host 0.0.0.0 --port 8000" in unit
    assert "MISSIONLOG_HOME=/srv/missionlog/state RAY_AUTH_MODE=token" in unit
    assert {"Restart=always", "AssertPathIsMountPoint=/srv/missionlog"} <= set(unit.splitlines())
    assert int(re.search(r"TimeoutStopSec=(\d+)", unit)[1]) > 45
    for verb in ("enable", "start"):
        assert f"systemctl {verb} ray missionlog" in cluster["head_start_ray_commands"][0]


@pytest.mark.parametrize("node", ["head", "worker"])
def test_what_the_launcher_sets_reaches_ray_after_a_reboot(tmp_path, cluster, node):
    for name, script in {"sudo": "", "ray": 'echo "$@"; env'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    bare = {"HOME": str(tmp_path), "PATH": f"{tmp_path}:/usr/bin:/bin"}
    given = {"RAY_AUTH_MODE": "token", "RAY_USAGE_STATS_ENABLED": "1", "RAY_HEAD_IP": "127.0.0.1"}
    resources = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2}'}
    command = with_envs(cluster[f"{node}_start_ray_commands"], given)[0]
    subprocess.run(["bash", "-c", command], env=bare | resources, check=True)
    printed = subprocess.check_output(["bash", tmp_path / "start-ray"], env=bare, text=True)
    arguments, *variables = printed.splitlines()
    wanted = {"RAY_AUTH_MODE=token", "RAY_USAGE_STATS_ENABLED=0"}
    wanted.add('RAY_OVERRIDE_RESOURCES={"CPU": 2}')
    if node == "head":
        wanted |= {f"RAY_health_check_{one}" for one in HEALTH}
        assert f"--autoscaling-config={tmp_path}/ray_bootstrap_config.yaml" in arguments
    else:
        assert "--address=127.0.0.1:6379" in arguments
    assert wanted <= set(variables)


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("blkid", [0, 2, 4, 8])  # found, nothing found, an error, ambiguous
def test_only_a_new_volume_is_formatted(cluster, monkeypatch, blkid, tagged):
    script = heredoc(cluster["head_setup_commands"], "python -")
    tags = [{"Key": "Name"}, *[{"Key": "missionlog-blank"}] * tagged]
    ec2, run = Mock(), Mock(return_value=SimpleNamespace(returncode=blkid))
    volume = {"VolumeId": "vol-1", "Attachments": [], "Tags": tags}
    ec2.describe_volumes.return_value = {"Volumes": [volume]}
    files = {
        "ray_bootstrap_config.yaml": json.dumps(cluster),
        "instance-id": "i-1\n",
        "fstab": "",
    }
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "boto3", SimpleNamespace(client=lambda *_: ec2))
        patch.setattr(subprocess, "run", run)
        patch.setattr(Path, "read_text", lambda path: files[path.name])
        patch.setattr(Path, "exists", lambda _: True)
        refused = False
        try:
            exec(script, {})
        except SystemExit:
            refused = True
    programs = [call.args[0][1] for call in run.call_args_list]
    assert ("mkfs.ext4" in programs) == (blkid == 2 and tagged)
    assert refused == (blkid == 2 and not tagged)
    assert ec2.delete_tags.called == tagged
    ec2.attach_volume.assert_called_once_with(VolumeId="vol-1", InstanceId="i-1", Device="/dev/sdf")


def test_the_proxy_keeps_the_host_the_streams_and_large_bodies():
    [block] = blocks("nginx")
    for line in ("Host $http_host;", "proxy_buffering off;", "client_max_body_size 64m;"):
        assert line in block
