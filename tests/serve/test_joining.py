"""`up --address` on two nodes of `ray.cluster_utils`, which share this machine."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from project import Project, until
from rig import chain, contents

pytestmark = pytest.mark.cluster

_CLUSTER = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
cluster.add_node(num_cpus=0, include_dashboard=False)
workers = [cluster.add_node(num_cpus=1) for _ in range(2)]
print("at", cluster.address, flush=True)
for line in sys.stdin:
    cluster.remove_node(next(node for node in workers if node.node_id == line.strip()), False)
cluster.shutdown()
"""


@contextmanager
def cluster(project):
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks where it runs
        project.environment |= {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_TOKEN": os.urandom(32).hex(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_health_check_period_ms": "500",
        }
        command, pipes = [sys.executable, "-c", _CLUSTER], {"stdin": -1, "stdout": -1}
        with subprocess.Popen(command, env=project.environment, text=True, **pipes) as ray:
            yield next(line for line in ray.stdout if line[:3] == "at ").split()[1], ray.stdin


def test_a_step_goes_on_elsewhere_when_its_node_is_removed(tmp_path):
    project = Project(tmp_path)
    shop = {"kind": "python", "entry": "crew:shop", "resources": {"CPU": 1}}
    (tmp_path / "missionlog.yaml").write_text(json.dumps({"agents": {"shop": shop}}))
    (tmp_path / "bad.yaml").write_text(
        json.dumps({"agents": {"a": shop | {"resources": {"TPU": 3}}}})
    )
    with cluster(project) as (address, remove), ExitStack() as stack:
        refused = project.json("up", "--address", address, "--config", "bad.yaml", status=2)
        assert refused["error"].startswith("agents.a.resources:")
        stack.enter_context(project.up("--address", address))
        mission = project.client.launch(chain("shop"))["missionId"]
        until(lambda: "look" in project.acts(mission))
        nodes = project.client.overview()["nodes"]
        [node] = [node for node in nodes if "agent/shop/0" in node["actors"]]
        assert "scribe" not in node["actors"]
        print(node["id"], file=remove, flush=True)
        until(lambda: project.acts(mission).count("look") == 2)
        project.release(mission)
        assert contents(project.client.results(mission, wait=60)) == {"shop": "paylook"}
        assert project.acts(mission).count("pay") == 1
