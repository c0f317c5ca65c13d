"""Builds small state directories directly on the log."""

import tarfile
from contextlib import closing
from pathlib import Path

from missionlog.events import model
from missionlog.events.log import Log
from missionlog.events.requests import Append
from missionlog.events.rows import seal


def add_mission(log, mission, has_ended=False):
    """Commit a mission whose text is a secret."""
    handle = f"[secret:{mission.encode().hex()[:16]:0>16}]"
    text = model.Value(format="text", inline=handle)
    events = [model.MissionRegistered(title="", text=text, workflow=text), model.MissionStarted()]
    events += [model.MissionCompleted()] * has_ended
    log.stage(Append(mission, list(map(seal, events)), {}, {handle: b"value"}, None, True), False)
    log.commit()


def create_state(directory):
    """With the missions `ended` and `running`."""
    directory.mkdir(parents=True, exist_ok=True)
    with closing(Log(directory)) as log:
        add_mission(log, "ended", has_ended=True)
        add_mission(log, "running")
    return directory


def unpack_state(log_format, directory):
    with tarfile.open(Path(__file__).with_name(f"format{log_format}.tar.xz")) as archive:
        archive.extractall(directory, filter="data")
    return directory / ".missionlog"


def list_live_missions(directory):
    with closing(Log(directory)) as log:
        return sorted(log.live)
