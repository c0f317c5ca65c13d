"""Records the format 3 fixtures with the release that wrote that format, commit 650d5fb.

With a bootstrapped checkout of that commit in $RELEASE, run in `tests/events`:

    PYTHONPATH=$RELEASE/tests $RELEASE/.venv/bin/python -m format3.generate

For the next format, copy this directory, extend the copy, and run it with that format's release.
"""

import asyncio
import json
import re
import sys
import tarfile
import tempfile
import traceback
from pathlib import Path
from unittest.mock import patch

from missionlog.events.blobs import Blob
from missionlog.events.references import Contents
from missionlog.events.rows import FORMAT
from rig import chain, edges
from thinkers import eventually as wait_until
from thinkers import waiting as wait_for_approvals

from .project import DIRECTORY, PARALLEL_STEPS, read_ledger, run_project, run_service

STATE_FILES = ("log.duckdb", "log.duckdb.wal", "secrets.sqlite", "masking.key", "signing.key")
_format_exception = traceback.format_exception


def format_exception_without_directories(*args, **kwargs):
    return [re.sub(r'File "[^"]*/', 'File "', line) for line in _format_exception(*args, **kwargs)]


def define_parallel_mission(text):
    pairs = [pair for step in PARALLEL_STEPS for pair in (f"start>{step}", f"{step}>end")]
    workflow = edges(*pairs, "start>cli", "cli>after_cli", "after_cli>end")
    return {"mission": text, "workflow": workflow}


async def wait_for_events(live, mission, count, **fields):
    def count_events():
        rows = live.scribe._log.read(mission)
        events = ({"type": row.type} | json.loads(row.payload) for row in rows)
        return sum(fields.items() <= event.items() for event in events)

    await wait_until(lambda: count_events() >= count)


async def record_missions(live, directory):
    """Returns the mission ids by name."""
    ids = {}
    (directory / "released").touch()
    for name, mission in {
        "completed": define_parallel_mission("mission-completed"),
        "unordered_completed": chain("unordered", text="mission-completed"),
        "parent": chain("forked"),
    }.items():
        body = await live.run(mission)
        assert body["status"] == "completed", body
        ids[name] = body["missionId"]
    (directory / "released").unlink()

    ids["approval"] = await live.begin(chain("buyer"))
    await live.client.approve((await wait_for_approvals(live))[0]["id"])
    await wait_for_events(live, ids["approval"], 2, type="ApprovalRequested")
    ids["in_flight"] = await live.begin(define_parallel_mission("mission-in-flight"))
    await wait_for_events(live, ids["in_flight"], len(PARALLEL_STEPS) + 1, name="pause")
    await wait_for_events(live, ids["in_flight"], 2, type="StepCompleted")
    ids["unordered"] = await live.begin(chain("unordered", text="mission-in-flight"))
    await wait_for_events(live, ids["unordered"], 1, name="pause")
    fork = await live.client.fork(ids["parent"], at="forked", call="quote", result=9)
    ids["fork"] = fork["missionId"]
    await wait_for_events(live, ids["fork"], 2, type="CallCompleted")
    ids["doubted"] = await live.begin(chain("doubted"))
    await wait_for_events(live, ids["doubted"], 1, type="CallDoubted")
    ids["retried"] = await live.begin(chain("retried", steps={"retried": {"retries": 2}}))
    await wait_for_events(live, ids["retried"], 1, type="StepRetried")
    ids["interrupted"] = await live.begin(chain("interrupted"))
    ids["interrupted_cli"] = await live.begin(chain("slow_cli", text="mission-slow"))
    expected_lines = {"charge go/interrupted", "cli mission-slow"}
    await wait_until(lambda: expected_lines <= set(read_ledger(directory)))
    await asyncio.sleep(1)  # for outcomes that are still being committed
    return ids


def assert_no_local_paths(log, directory):
    hashes = [name for (name,) in log.store.db.execute("SELECT hash FROM content").fetchall()]
    blobs: dict[str, Blob] = log.store.blobs(hashes)
    texts = [Contents(blobs.get).read(name).decode(errors="replace") for name in hashes]
    texts += [row.payload for row in log.store.between(1, log.extent()[1])]
    for path in (directory, DIRECTORY, Path(sys.prefix).parent, sys.base_prefix):
        assert not [text for text in texts if str(path) in text], path


def remove_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


async def generate_fixtures(directory):
    async with run_service(), run_project(directory) as live:
        ids = await record_missions(live, directory)
        for name in ("completed", "in_flight"):
            (DIRECTORY / f"{name}.zip").unlink(missing_ok=True)
            await live.client.export(ids[name], DIRECTORY / f"{name}.zip")
        assert_no_local_paths(live.scribe._log, directory)
    (directory / "missions.json").write_text(json.dumps(ids))
    names = ["ledger.txt", "missions.json", *(f".missionlog/{name}" for name in STATE_FILES)]
    with tarfile.open(DIRECTORY.with_suffix(".tar.xz"), "w:xz") as archive:
        for name in filter(lambda name: (directory / name).exists(), names):
            archive.add(directory / name, name, filter=remove_owner)


if __name__ == "__main__":
    assert FORMAT == 3, f"This Missionlog writes format {FORMAT}. Run the release of format 3."
    with (
        tempfile.TemporaryDirectory() as name,
        patch("traceback.format_exception", format_exception_without_directories),
    ):
        asyncio.run(generate_fixtures(Path(name)))
