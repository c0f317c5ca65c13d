"""A crash at any point of a first start, upgrade, commit, erase or restore causes no refusal."""

import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest
from missionlog import events
from missionlog.actors.home import Home
from missionlog.events.audit import backups, upkeep
from missionlog.events.audit.accepting import accept_loss
from missionlog.events.log import Log
from missionlog.events.requests import Erase
from missionlog.events.state_check import find_losses

from .state_directories import add_mission, create_state, list_live_missions, unpack_state

pytestmark = pytest.mark.fuzz

SOURCE_DIRECTORY = str(Path(events.__file__).parent)


def copy_crash_states(directory, action):
    """Run `action`, and copy `directory` after each line of the log's code that changes a file."""
    copies, last_listing = [], None

    def trace_line(frame, event, argument):
        nonlocal last_listing
        if not frame.f_code.co_filename.startswith(SOURCE_DIRECTORY):
            return None
        stats = {path: path.stat() for path in directory.rglob("*") if path.suffix != ".lock"}
        listing = {path: (stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}
        if listing != last_listing:
            last_listing = listing
            copies.append(shutil.copytree(directory, f"{directory}-{len(copies)}"))
        return trace_line

    previous_trace = sys.gettrace()
    sys.settrace(trace_line)
    try:
        action()
    finally:
        sys.settrace(previous_trace)
    assert len(copies) > 4
    return list(map(Path, copies))


def test_the_first_start_and_its_commits(tmp_path):
    (state := tmp_path / "state").mkdir()
    for copy in copy_crash_states(state, lambda: create_state(state)):
        Home(copy).masking_key()
        assert list_live_missions(copy) in ([], ["running"])


@pytest.mark.parametrize("log_format", [1, 2])
def test_an_upgrade(tmp_path, log_format):
    state = unpack_state(log_format, tmp_path)
    for copy in copy_crash_states(state, lambda: Log(state).close()):
        Home(copy).masking_key()
        assert len(list_live_missions(copy)) == 1


def test_an_erasure(tmp_path):
    with closing(Log(state := create_state(tmp_path / "state"))) as log:
        copies = copy_crash_states(state, lambda: upkeep.erase(log, Erase(["ended"], None, "")))
    for copy in copies:
        assert list_live_missions(copy) == ["running"]
    (copies[-1] / "signing.key").unlink()  # the rewritten log still identifies its files
    assert [loss.file for loss in find_losses(copies[-1])] == ["signing.key"]


def test_a_restore_is_whole_or_has_not_begun(tmp_path):
    original = create_state(tmp_path / "original")
    backups.pack(original, backup := tmp_path / "backup.tar.gz", original)
    (state := tmp_path / "state").mkdir()
    for copy in copy_crash_states(state, lambda: backups.restore(backup, state)):
        if not (copy / "restored").exists() and not (copy / "log.duckdb").exists():
            assert find_losses(copy) == []
            assert backups.restore(backup, copy) == ["running"]
        assert Home(copy).masking_key() == Home(original).masking_key()
        with closing(Log(copy)) as log:
            assert (log.summary("running").status, log.live) == ("cancelled", {})


def test_an_interrupted_acceptance_never_resumes_a_mission(tmp_path):
    with closing(Log(state := create_state(tmp_path / "state"))) as log:
        add_mission(log, "new")
    for name in ("masking.key", "secrets.sqlite"):
        (state / name).unlink()
    for copy in copy_crash_states(state, lambda: accept_loss(state)):
        if find_losses(copy):
            accept_loss(copy)
        with closing(Log(copy)) as log:
            assert log.live == {}
            assert log.vault.is_lost(f"[secret:{b'new'.hex():0>16}]")
