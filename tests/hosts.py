"""Hosts on this machine, each with its own network, processes and disk, and no route outside."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
from missionlog.gateway import Client
from project import COMMAND, until

SWITCH = "10.77.0.1"
TOKEN, KEY = "the-token-of-the-fleet", "sk-proj-" + "fleet" * 6
POSSIBLE = os.geteuid() == 0 and all(map(shutil.which, ("ip", "unshare", "nsenter")))
RAY, SERVE = (str(Path(sys.executable).with_name(name)) for name in ("ray", "serve"))


def _ip(words):
    subprocess.run(["ip", *words.split()], check=True)


class Host:
    """All see their own disk at one path, `mount`. The test sees it at `disk`."""

    def __init__(self, root, number):
        self.name, self.address = f"host{number}", f"10.77.0.{10 + number}"
        self.disk, self.mount = root / self.name, root / "disk"
        (self.disk / "tmp").mkdir(parents=True)
        (self.disk / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks where it runs
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.mount),
            "TMPDIR": str(self.mount / "tmp"),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": "0123456789abcdef" * 4,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_timeout_ms": "3000",
            "RAY_health_check_failure_threshold": "5",
        }
        self._machine = None

    def boot(self):
        prepare = (
            f"mount --bind {self.disk} {self.mount} && hostname {self.name} && ip link set lo up"
            " && echo && while :; do sleep 1000; done"  # as the first process, it reaps orphans
        )
        spaces = ["--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"]
        self._machine = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", "unshare", *spaces, "bash", "-c", prepare],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert self._machine.stdout.readline(), "Namespaces cannot be made here."
        [self._first] = psutil.Process(self._machine.pid).children()
        _ip(f"link add {self.name} type veth peer name eth0 netns {self._first.pid}")
        _ip(f"link set {self.name} master switch up")
        self.run("ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        self.run("ip", "link", "set", "eth0", "up")

    def start(self, *words, environment=(), folder="", **options):
        enter = ["nsenter", "-a", "-t", str(self._first.pid), "env", "-C", self.mount / folder]
        variables = self.environment | dict(environment)
        return subprocess.Popen([*enter, *map(str, words)], env=variables, **options)

    def run(self, *words, check=True, **options):
        with self.start(*words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options) as one:
            printed = one.stdout.read().decode()
        assert not (check and one.returncode), printed
        return printed

    def start_ray(self, *options):
        given = [f"--node-ip-address={self.address}", "--object-store-memory=100000000", *options]
        with (self.disk / "ray.out").open("w+") as output:
            started = self.start(RAY, "start", *given, stdout=output, stderr=output).wait()
            assert started == 0, (self.disk / "ray.out").read_text()

    def processes(self):
        return self._first.children(recursive=True)

    def cut_off(self):
        _ip(f"link set {self.name} nomaster")

    def reconnect(self):
        _ip(f"link set {self.name} master switch")

    def power_off(self):
        if self._machine:
            _ip(f"link delete {self.name}")
            self._first.kill()
            self._machine.communicate()
            self._machine = None


class Fleet:
    """A Ray cluster. Only its head has the project."""

    def __init__(self, root, size, world):
        self.head, *self.workers = self.hosts = [Host(root, number) for number in range(size)]
        self.project = self.head.disk / "project"
        shutil.copytree(Path(__file__).parent / "fleet", self.project)
        (self.project / "data.txt").write_text("from the project")
        variables = f"WORLD={world}\nSHOP_API_KEY={KEY}\nMISSIONLOG_TOKEN={TOKEN}\n"
        (self.project / ".env").write_text(variables)
        self.url = f"http://{self.head.address}:8000"
        self.client = Client(self.url, TOKEN)

    def boot(self, host, *options):
        host.boot()
        if host is self.head:
            own = ["--head", "--num-cpus=0", f"--temp-dir={host.mount}/ray"]
            host.start_ray(*own, *options or ["--include-dashboard=false"])
        else:
            own = [f"--address={self.head.address}:6379", '--resources={"worker": 1}']
            host.start_ray(*own, "--num-cpus=1")

    def up(self, *options, host="0.0.0.0"):
        words = ["up", "--address", f"{self.head.address}:6379", "--host", host, "--json", *options]
        self.server = self.head.start(*COMMAND, *words, folder="project", stdout=subprocess.PIPE)
        said = self.server.stdout.readline()
        assert said.startswith(b'{"url"'), said + self.server.stdout.read()

    def signal_server(self, number):
        psutil.Process(self.server.pid).children()[0].send_signal(number)
        self.server.communicate()
        return self.server.returncode

    def command(self, *words):
        return json.loads(self.head.run(*COMMAND, *words, "--json", folder="project"))

    def places(self):
        """Each connected actor's host, and its process id there."""
        status, hosts = self.client.overview(), {host.address: host for host in self.hosts}
        return {
            actor: (hosts[node["address"]], status["actors"][actor])
            for node in status["nodes"]
            if node["alive"]
            for actor in node["actors"]
        }

    def host_of(self, actor):
        return until(lambda: self.places().get(actor))[0]

    def logs(self):
        return {path.name: path.read_text() for path in self.project.glob(".missionlog/logs/*")}


@contextmanager
def switch():
    """Moves this thread, and all that it starts, to a network that holds only a switch."""
    with Path("/proc/thread-self/ns/net").open() as outside:
        os.unshare(os.CLONE_NEWNET)
        try:
            _ip("link set lo up")
            _ip("link add switch address 02:00:00:00:00:01 type bridge")
            _ip(f"address add {SWITCH}/24 dev switch")
            _ip("link set switch up")
            yield
        finally:
            os.setns(outside)


@contextmanager
def fleet(size, world, *head_options):
    """Call it on a `switch`."""
    root = Path(tempfile.mkdtemp(prefix="fleet", dir="/tmp"))  # Ray's sockets need a short path
    (root / "disk").mkdir()
    running = Fleet(root, size, world)
    try:
        for host in running.hosts:
            running.boot(host, *head_options)
        yield running
    finally:
        for name, text in running.logs().items():
            print(f"--- {name}\n{text[-3_000:]}", file=sys.stderr)
        for host in running.hosts:
            host.power_off()
        for record in running.project.glob(".missionlog/run"):
            shutil.rmtree(record.read_text(), ignore_errors=True)
        shutil.rmtree(root)
