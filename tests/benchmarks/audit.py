"""Replay beside the live mission, verify beside plain hashing, and how they grow."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from hashlib import sha256
from pathlib import Path

import duckdb
import servers
from missionlog.actors.mission import for_one
from missionlog.gateway import Client
from workloads import mission

AGENT = """
import asyncio

async def caller(ctx):
    for number in range(0, int(ctx.mission), 50):
        await asyncio.gather(*(ctx.call("f", text, number + n, effect="read") for n in range(50)))

async def step(ctx):
    return ctx.step * 200

async def text(number):
    return f"{number} " * 40
"""
PEAK = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], input=b'%s', check=True);"
PEAK += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"


def timed(act, *arguments):
    began = time.perf_counter()
    return act(*arguments), time.perf_counter() - began


def hash_rows(path):
    with duckdb.connect(path) as db:
        db.execute("FROM log")
        while page := db.fetchmany(2_048):
            for row in page:
                sha256(row[13] + row[14].encode()).digest()


def whole_log(client, folder):
    """Verify and the plain reader each get a fresh copy."""
    copy = Path(folder, "copy")
    client.backup(backup := Path(folder, "backup.tar.gz"))
    shutil.unpack_archive(backup, copy, filter="data")
    report, seconds = timed(client.verify)
    job = json.dumps({"mission": None, "key": None, "seal": False})
    command = [
        sys.executable,
        "-c",
        PEAK % job,
        sys.executable,
        "-m",
        "missionlog.events.audit",
        copy,
    ]
    peak = subprocess.check_output(command, text=True).split()[-1]
    shutil.rmtree(copy)
    shutil.unpack_archive(backup, copy, filter="data")
    duckdb.connect(copy / "log.duckdb").close()
    _, plain = timed(hash_rows, copy / "log.duckdb")
    assert report["intact"]
    print(
        f"{report['events']:,} events: verify {seconds:.2f} s and {peak} MB, hashing {plain:.2f} s"
    )
    shutil.rmtree(copy)
    backup.unlink()


def main():
    port = servers.free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.process([sys.executable, "model.py", str(port)], port, cwd=servers.HERE) as (
            model,
            _,
        ),
    ):
        Path(folder, "calling.py").write_text(AGENT)
        agents = {
            "caller": {"kind": "python", "entry": "calling:caller", "timeout": 3_600},
            "chain": {"kind": "python", "entry": "calling:step"},
            **{
                f"r{n}": {"kind": "react", "model": f"m{n}", "rounds": n, "tools": ["*"]}
                for n in (10, 200)
            },
        }
        models = {f"m{n}": {"model": "gpt-4o", "base_url": f"{model}/{n}"} for n in (10, 200)}
        file = {"agents": agents, "models": models}
        with servers.missionlog(folder, file) as (url, _), Client(url, servers.TOKEN) as client:
            missions = {
                "10 steps": mission("chain"),
                **{f"{n} rounds": for_one(f"r{n}", "Go") for n in (10, 200)},
                **{f"{n:,} calls": for_one("caller", str(n)) for n in (5_000, 50_000)},
            }
            for name, given in missions.items():
                runs = []
                for number in range(3):
                    body, live = timed(client.launch, given, 3_600)
                    report, replay = timed(client.replay, body["missionId"])
                    _, export = timed(
                        client.export, body["missionId"], path := Path(folder, f"{name}{number}")
                    )
                    checked, verify = timed(client.verify_bundle, path.read_bytes())
                    assert (
                        body["status"] == "completed" and report["identical"] and checked["intact"]
                    )
                    runs.append((live, replay, export, verify))
                figures = "live {:.2f} s, replay {:.2f} s, export {:.2f} s, verify {:.2f} s"
                medians = map(statistics.median, zip(*runs, strict=True))
                print(
                    f"{name}, {checked['events']:,} events: {figures.format(*medians)}", flush=True
                )
            whole_log(client, folder)
            for _ in range(10):
                client.launch(missions["50,000 calls"], 3_600)
            whole_log(client, folder)
            print(f"Erasing one mission: {timed(client.erase, body['missionId'])[1]:.1f} s")


if __name__ == "__main__":
    main()
