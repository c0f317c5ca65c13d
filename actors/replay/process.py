"""Starts a replay's process, so that agents' code runs apart from whoever asks."""

import json
import os
import pickle
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from ...events.errors import InputError, MissionlogError
from ...events.recording import Recording
from ..home import Home
from ..programs import finished, user_home
from ..settings import Settings, Site

PATIENCE = 600  # seconds


async def replay(
    recording: Recording, settings: Settings, key: bytes | None = None
) -> dict[str, Any]:
    """With the masking key of the recording's own log, more can be told from digests."""
    if any(row.type == "MissionErased" for row in recording.rows):
        raise InputError(f"Mission {recording.mission} is erased.")
    with tempfile.TemporaryDirectory() as folder:
        if key:
            Path(folder, "masking.key").write_text(key.hex())
        apart = replace(settings, home=Home(Path(folder)), site=Site("http://127.0.0.1:0"))
        given = pickle.dumps((apart, Recording(recording.rows, recording.blobs, recording.secrets)))
        command = [sys.executable, "-P", "-m", str(__package__), report := f"{folder}/report"]
        # As in an agent's process, so that a set is walked in the same order.
        environment = {**os.environ, "PYTHONHASHSEED": "0", "HOME": str(user_home())}
        try:
            _, ending = await finished(
                command, given, PATIENCE, cwd=settings.folder, env=environment, stdout=DEVNULL
            )
        except TimeoutError:
            raise MissionlogError(f"The replay did not end within {PATIENCE} s.") from None
        if not Path(report).exists():
            raise MissionlogError(f"The replay's process ended with {ending}")
        return json.loads(Path(report).read_bytes())


def account(report: dict[str, Any]) -> str:
    """The report, for people."""
    lines = [
        f"Not run again: {o['step']} ({o['agent']}), since {o['reason']}."
        for o in report["not_run"]
    ]
    if not (found := report["difference"]):
        ran = f"Identical. Steps run again: {report['steps']:,}. Calls: {report['calls']:,}."
        return "\n".join([*lines, ran if report["steps"] else "Nothing was run again."])
    call = f", call {found['call']}" if found["call"] else ""
    place = f"step {found['step']} (visit {found['visit']}, agent {found['agent']}){call}"
    return "\n".join(
        [*lines, f"First difference: {place}. {found['message']}", found["diff"]]
    ).strip()
