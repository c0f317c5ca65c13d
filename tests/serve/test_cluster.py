"""Real Ray on three hosts that share no files."""

import json
import signal
import socket
import ssl
import sys
import time
from contextlib import suppress

import httpx
import pytest
import trustme
from faults import Run, patiently
from hosts import KEY, POSSIBLE, RAY, SERVE, SWITCH, TOKEN, fleet, switch
from missionlog.gateway import Client
from project import COMMAND, until
from rig import attached, chain, contents
from world import world

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(not POSSIBLE, reason="It needs root, iproute2 and util-linux."),
    pytest.mark.timeout(600),
]


@pytest.fixture(scope="module")
def cluster():
    company, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    company.issue_cert(SWITCH).configure_cert(tls)
    with switch(), world(SWITCH) as plain, world(SWITCH, tls) as secure, fleet(3, plain.url) as one:
        company.cert_pem.write_to_path(one.head.disk / "company.pem")
        with (one.project / ".env").open("a") as variables:
            print(f"SSL_CERT_FILE={one.head.mount}/company.pem", file=variables)
        one.world, one.secure = plain, secure
        one.up()
        for worker in one.workers:  # `up` waits only for the head's gateway
            with Client(f"http://{worker.address}:8000", TOKEN) as client:
                patiently(client.health)
        yield one


def run(cluster, agent, text, **more):
    body = cluster.client.launch(chain(agent, text=text, **more), wait=90)
    assert body["status"] == "completed", body
    return body["missionId"], contents(body)[agent]


def holding(cluster):
    mission = cluster.client.launch(chain("holder"))["missionId"]
    until(lambda: f"{mission}/hold" in cluster.world.received)
    return mission, cluster.host_of("agent/holder/0")


def test_code_secrets_and_files_reach_a_worker_and_its_traffic_and_output_come_back(cluster):
    mission, content = run(cluster, "far", cluster.secure.url, files=attached({"a.txt": "A"}))
    worker = cluster.host_of("agent/far/0")
    assert worker in cluster.workers
    assert json.loads(content) == {
        "host": worker.name,
        "seen": KEY[-5:],
        "data": "from the project",
        "files": ["a.txt"],
        "hidden": False,
    }
    [exchange] = cluster.client.traffic(mission)["exchanges"]
    assert exchange["status"] == 200 and KEY not in json.dumps(exchange)
    assert "The key is [secret:" in until(lambda: cluster.logs().get("agent-far-0.log"))
    assert not any(KEY in text or TOKEN in text for text in cluster.logs().values())
    assert cluster.client.replay(mission)["identical"] is False  # it printed its host's name
    assert json.loads(run(cluster, "near", cluster.secure.url)[1])["host"] == cluster.head.name


def test_a_program_on_a_worker_trusts_the_recorder(cluster):
    mission, content = run(cluster, "script", f"{cluster.secure.url}/script")
    assert content.strip() == cluster.host_of("agent/script/0").name != cluster.head.name
    assert [one["status"] for one in cluster.client.traffic(mission)["exchanges"]] == [200]


def test_a_blocked_worker_on_another_node_times_out(cluster):
    body = cluster.client.launch(chain("spinner", steps={"spinner": {"timeout": 2}}), wait=150)
    assert body["results"]["spinner"]["status"] == "timeout"
    assert cluster.host_of("agent/spinner/0") in cluster.workers


def test_replicas_conductors_and_gateways_spread(cluster):
    for _ in range(3):
        cluster.client.launch(chain("napper", text="0"))
    until(lambda: sum(name.startswith("agent/napper") for name in cluster.places()) == 3)
    launched = [cluster.client.launch(chain("napper", text="1")) for _ in range(24)]
    bodies = [cluster.client.results(one["missionId"], wait=60) for one in launched]
    assert {contents(body)["napper"] for body in bodies} == {host.name for host in cluster.hosts}
    for kind, least in (("conductor", 3), ("gateway", 3), ("recorder", 3)):
        places = cluster.places().items()
        assert len({host for name, (host, _) in places if name.startswith(kind)}) >= least


def test_a_workers_gateway_answers_as_the_heads_does(cluster):
    url = f"http://{cluster.workers[0].address}:8000"
    with Client(url, TOKEN) as there, httpx.Client(base_url=url, trust_env=False) as stranger:
        mission = there.launch(chain("agent_a"), wait=60, key="once")["missionId"]
        assert cluster.client.launch(chain("agent_a"), key="once")["missionId"] == mission
        assert there.verify(mission)["intact"] and there.sql("SELECT 7")["rows"] == [[7]]
        assert there.overview()["home"] == cluster.client.overview()["home"]
        statuses = [stranger.get(path).status_code for path in ("/api/missions", "/metrics")]
        assert statuses == [401, 401] and stranger.get("/ui/signin").is_success


def test_the_scribe_hears_only_those_with_the_runs_key(cluster):
    _, pid = cluster.places()["scribe"]
    listed = cluster.head.run("ss", "-ltnpH").splitlines()
    ports = [int(line.split()[3].rpartition(":")[2]) for line in listed if f"pid={pid}," in line]
    [port] = [port for port in ports if not 10_002 <= port <= 19_999]  # the other is Ray's
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with (
        tls.wrap_socket(socket.create_connection((cluster.head.address, port), 10)) as stranger,
        suppress(ssl.SSLError, ConnectionError),
    ):
        assert stranger.recv(1) == b""  # one with the key would be left waiting


def test_work_that_no_node_can_take_is_demand_for_the_autoscaler(cluster):
    missions = [cluster.client.launch(chain("giant"))["missionId"] for _ in range(5)]
    until(lambda: "{'CPU': 16.0}: 2+ pending" in cluster.head.run(RAY, "status", check=False))
    assert "waits for a node with CPU: 16" in cluster.head.run(*COMMAND, "status", folder="project")
    headers = {"Authorization": f"Bearer {TOKEN}"}
    metrics = httpx.get(f"{cluster.url}/metrics", headers=headers, trust_env=False).text
    assert 'missionlog_queued_steps{agent="giant"} 5.0' in metrics
    for mission in missions:
        cluster.client.cancel(mission)
    for mission in missions:
        assert [event["type"] for event in cluster.client.follow(mission)][-1] == "StepCancelled"


def test_a_node_that_is_cut_off_loses_its_step_and_cannot_act_when_it_is_back(cluster):
    mission, old = holding(cluster)
    old.cut_off()
    until(lambda: cluster.world.count()[f"{mission}/hold"] == 2)
    old.reconnect()
    cluster.world.released[mission].set()
    [new] = set(cluster.workers) - {old}
    assert contents(cluster.client.results(mission, wait=60)) == {"holder": new.name}
    until(lambda: "AgentShell" not in old.run("ps", "-e", "-o", "args"))
    assert cluster.world.count()[f"{mission}/pay"] == 1
    old.power_off()
    cluster.boot(old)


def test_missions_outlast_faults_of_every_kind(cluster):
    faults = Run(cluster, cluster.world, missions=80, faults=8, seed=1)
    faults.suffer()
    faults.settle()
    faults.audit()


def test_missions_outlast_a_kill_of_the_server_and_a_restart_of_the_head(cluster):
    mission, _ = holding(cluster)
    cluster.signal_server(signal.SIGKILL)
    cluster.up()
    until(lambda: cluster.world.count()[f"{mission}/hold"] == 2)
    for host in cluster.hosts:  # workers cannot join a new head
        host.power_off()
    cluster.server.communicate()
    for host in cluster.hosts:
        cluster.boot(host)
    cluster.up(host="127.0.0.1")
    cluster.world.released[mission].set()
    until(lambda: cluster.command("show", mission)["status"] == "completed")
    assert cluster.world.count()[f"{mission}/pay"] == 1


def test_sigterm_drains_and_leaves_no_keys_on_the_workers(cluster):
    assert cluster.signal_server(signal.SIGTERM) == 0
    cluster.up()
    missions = [cluster.client.launch(chain("clerk", text="drain"))["missionId"]]
    patiently(lambda: cluster.client.results(missions[0], wait=60))
    for _ in range(40):
        missions.append(cluster.client.launch(chain("clerk", text="drain"))["missionId"])
        time.sleep(0.005)
    assert cluster.signal_server(signal.SIGTERM) == 0
    assert [key for host in cluster.workers for key in host.disk.rglob("masking.key")] == []
    cluster.up()
    assert {cluster.client.results(one, wait=60)["status"] for one in missions} == {"completed"}
    assert cluster.world.count()["drain/file"] == len(missions)
    assert cluster.signal_server(signal.SIGTERM) == 0


def test_serve_runs_it_as_an_application(cluster):
    given = [f"config={cluster.head.mount}/project/missionlog.yaml", "host=0.0.0.0"]
    options = ["--address=auto", "--non-blocking"]
    cluster.head.run(SERVE, "run", *options, "missionlog.serve.application:build", *given)
    with Client(f"http://{cluster.head.address}:8080", TOKEN) as client:
        assert client.launch(chain("clerk"), wait=60)["status"] == "completed"
    stop = "import ray, ray.serve; ray.init('auto'); ray.serve.shutdown()"
    cluster.head.run(sys.executable, "-c", stop)
    until(lambda: cluster.logs()["server.log"].rstrip().endswith("INFO Stopped"))
