"""Starts and stops the servers that the benchmarks measure."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
from workloads import SIZES

HERE = Path(__file__).parent
TOKEN = "benchmark-token"
HEADERS = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def process(command, port, path="/health", ready=None, **options):
    """Yields the URL and the process, as soon as `path`, or else `ready`, answers 200."""
    url = f"http://127.0.0.1:{port}"
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as child,
        httpx.Client(verify=False) as http,
    ):
        try:
            while True:
                assert child.poll() is None, f"{command} stopped"
                with suppress(httpx.TransportError):
                    if (ready(url) if ready else http.get(url + path)).is_success:
                        break
                time.sleep(0.05)
            yield url, child
        finally:
            child.terminate()


@contextmanager
def missionlog(folder, file=None):
    agents = {
        name: {"kind": "python", "entry": f"workloads:{name}", "timeout": 7_200}
        for name in (*SIZES, "slow")
    }
    shutil.copy(HERE / "workloads.py", folder)
    Path(folder, "missionlog.yaml").write_text(json.dumps(file or {"agents": agents}))
    port = free_port()
    command = [sys.executable, "-m", "missionlog.serve", "up", "--port", str(port)]
    environment = {**os.environ, "MISSIONLOG_TOKEN": TOKEN}
    with process(command, port, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as started:
        yield started


@contextmanager
def peer(name, database, pool, workers, module="peers", **more):
    """A port for each worker, so that the load is spread evenly."""
    environment = {**os.environ, "PEER": name, "PEER_DATABASE": database, "PEER_POOL": str(pool)}
    environment |= more
    with ExitStack() as stack:
        urls = []
        for _ in range(workers):
            port = free_port()
            command = [sys.executable, "-m", "uvicorn", f"{module}:app", "--port", str(port)]
            command += ["--log-level", "error", "--timeout-keep-alive", "120"]
            urls.append(stack.enter_context(process(command, port, cwd=HERE, env=environment))[0])
        yield urls


@contextmanager
def postgres():
    """A new server with the default, durable, commit settings."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib").glob("postgresql/*/bin/initdb"), default=0
    )
    assert found, "Install PostgreSQL from Debian or conda-forge."
    programs, port = Path(found).resolve().parent, free_port()
    with tempfile.TemporaryDirectory() as folder:
        options = {"check": True, "stdout": subprocess.DEVNULL, "cwd": folder}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        data = ["-D", f"{folder}/data"]
        subprocess.run(
            [programs / "initdb", *data, "-U", "peer", "-A", "trust", "-E", "UTF8"], **options
        )
        flags = f"-p {port} -k {folder} -c max_connections=300"
        flags += " -c shared_buffers=1GB -c max_wal_size=8GB"
        subprocess.run([programs / "pg_ctl", *data, "-o", flags, "-w", "start"], **options)
        try:
            yield f"postgresql://peer@/postgres?host={folder}&port={port}"
        finally:
            subprocess.run([programs / "pg_ctl", *data, "-m", "immediate", "stop"], **options)
