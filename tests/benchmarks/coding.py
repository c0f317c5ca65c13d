"""A step of each coding CLI beside the same CLI run by hand, with no files and with 5,000."""

import asyncio
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import servers
from missionlog.actors.cli.claude import Claude
from missionlog.actors.cli.gemini import Gemini
from missionlog.actors.cli.program import resource
from missionlog.actors.kinds import CliSettings
from missionlog.actors.mission import for_one
from missionlog.gateway import AsyncClient
from workloads import prose

sys.path.append(str(servers.HERE.parent))
import clis
from rig import attached
from scripted import scripted

RUNS = 7
PROGRAMS = {"claude": Claude, "gemini": Gemini}


async def by_hand(own, files):
    """The seconds that the copy takes, and the CLI. It has the same flags, and no proxy."""
    with tempfile.TemporaryDirectory() as root:
        began, work, home = time.perf_counter(), Path(root, "work"), Path(root, "home")
        home.mkdir()
        for name, text in (files | {"mission.md": "Go"}).items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_text(text)
        copied = time.perf_counter()
        environment = {"HOME": str(home), "PATH": os.environ["PATH"], **own["env"]}
        program = PROGRAMS[own["cli"]](SimpleNamespace(), CliSettings(**own), "")
        command = program.prepare(own["command"], resource("task.md"), environment)
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.DEVNULL)
        child = await asyncio.create_subprocess_exec(*command, cwd=work, env=environment, **quiet)
        assert await child.wait() == 0 and (work / "result.md").exists()
        return copied - began, time.perf_counter() - copied


async def as_a_step(client, cli, files):
    mission = (await client.register(for_one(cli, "Go") | {"files": files}))["missionId"]
    began = time.perf_counter()
    await client.run(mission)
    assert (await client.results(mission, 600))["status"] == "completed"
    return time.perf_counter() - began


async def main():
    def script(request):
        return clis.job("claude" if request.api == "messages" else "gemini")[request.replies]

    many = {f"part{n % 50}/{n}.txt": prose(n, 300) for n in range(5_000)}
    async with scripted(script) as model:
        agents = {cli: clis.agent(cli, model) for cli in PROGRAMS}
        with (
            tempfile.TemporaryDirectory() as folder,
            servers.missionlog(folder, {"agents": agents}) as (url, _),
        ):
            async with AsyncClient(url, servers.TOKEN) as client:
                print(json.dumps((await client.overview())["agents"][-2:]))
                for files in ({}, many):
                    for cli, own in agents.items():
                        runs = [
                            (
                                *await by_hand(own, files),
                                await as_a_step(client, cli, attached(files)),
                            )
                            for _ in range(RUNS)
                        ]
                        copy, alone, step = map(statistics.median, zip(*runs, strict=True))
                        print(
                            f"{cli}, {len(files):,} files: by hand {alone:.2f} s, the copy"
                            f" {copy:.2f} s, a step {step:.2f} s,"
                            f" allowed {1.25 * alone + 0.5 + copy:.2f} s"
                        )


if __name__ == "__main__":
    asyncio.run(main())
