"""Provisioning on a real server, which is killed at each stage; and the example."""

import json
import subprocess
import sys

import pytest
from clouds import SEOUL, owned, standing_in
from project import Project

pytestmark = pytest.mark.ray


@pytest.mark.timeout(400)
def test_a_server_that_is_killed_at_each_stage_makes_one_vm(tmp_path):
    with standing_in() as cloud:
        project, mission = Project(tmp_path), None
        project.environment["SPIDER_URL"] = cloud.url
        for path in ("/vpc", "/securitygroup", "/keypair", "/vm"):
            hold = cloud.hold("POST", path, after=path != "/vm")
            with project.up() as running:
                mission = mission or running.client.provision(SEOUL, approve=True)["missionId"]
                assert hold.reached.wait(60)
                for process in project.processes():
                    process.kill()
            hold.release()
        with project.up() as running:
            body = running.client.results(mission, wait=60)
        assert json.loads(body["results"]["provision"]["content"])["public_ip"]
        assert (len(owned(cloud)), len(cloud.machines())) == (4, 1)


def test_the_example():
    command = [sys.executable, "-m", "missionlog.examples.cloud"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "stand-in" in done.stdout and "azure:westus" in done.stdout
    assert "Spec      t3.medium" in done.stdout and "missionlog secret secret:" in done.stdout
