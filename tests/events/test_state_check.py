"""A state directory that has lost a file or events is refused, until that loss is accepted."""

import shutil
from contextlib import closing

import pytest
from missionlog.actors.home import Home
from missionlog.events.audit.accepting import accept_loss
from missionlog.events.errors import LogError
from missionlog.events.log import Log
from missionlog.events.state_check import find_losses
from missionlog.events.vault import Vault

from .state_directories import add_mission, create_state, list_live_missions, unpack_state

DAMAGES = {
    "deleted": lambda path, _: path.unlink(),
    "empty": lambda path, _: path.write_bytes(b""),
    "truncated": lambda path, _: path.write_bytes(path.read_bytes()[:-20]),
    "garbage": lambda path, _: path.write_bytes(b"\xff" * 5000),
    "foreign": lambda path, other: shutil.copyfile(other / path.name, path),
}
PRIVATE_FILES = ("masking.key", "signing.key", "secrets.sqlite")


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """The state directory of another installation."""
    return create_state(tmp_path_factory.mktemp("other"))


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return create_state(tmp_path_factory.mktemp("template"))


@pytest.fixture
def state(template, tmp_path):
    return shutil.copytree(template, tmp_path / "state")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.suffix != ".lock"}


def assert_refused(directory, words):
    """The message names the file and both ways out, and the refusal changes no file."""
    files = read_files(directory)
    with pytest.raises(LogError, match=f"{words}(?s:.*)missionlog restore.*missionlog accept-loss"):
        Log(directory)
    assert read_files(directory) == files


def copy_open_log(directory, destination, mission_count):
    """The directory as a kill leaves it: the new missions are only in the write-ahead log."""
    with closing(Log(directory)) as log:
        for index in range(mission_count):
            add_mission(log, f"new{index}")
        return shutil.copytree(directory, destination)


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", [*PRIVATE_FILES, "acknowledged"])
def test_a_lost_file_is_refused_until_the_loss_is_accepted(state, other, name, damage):
    DAMAGES[damage](state / name, other)
    assert_refused(state, f"refused: .*{name}")
    _, cancelled = accept_loss(state)
    is_affected = name != "signing.key"
    assert cancelled == ["running"] * is_affected
    assert list_live_missions(state) == ["running"] * (not is_affected)
    assert accept_loss(state) == ([], [])


@pytest.mark.parametrize("damage", DAMAGES)
def test_no_process_gets_another_masking_key_than_the_log_has(state, other, damage):
    DAMAGES[damage](state / "masking.key", other)
    files = read_files(state)
    with pytest.raises(LogError, match=r"refused: masking\.key"):
        Home(state).masking_key()
    assert read_files(state) == files


def test_a_tool_server_does_not_create_a_lost_secret_store(state):
    (state / "secrets.sqlite").unlink()
    with pytest.raises(LogError, match=r"secrets\.sqlite is missing"):
        Vault(state)


@pytest.mark.parametrize("is_acknowledged_old", [False, True])
def test_an_older_secret_store_is_refused_and_keeps_its_secrets(
    state, template, is_acknowledged_old
):
    with closing(Log(state)) as log:
        add_mission(log, "new")
        if is_acknowledged_old:
            log.finish()
    for name in ["secrets.sqlite"] + ["acknowledged"] * is_acknowledged_old:
        shutil.copy(template / name, state)
    assert_refused(state, "secrets.sqlite lacks secrets")
    assert accept_loss(state)[1] == ["running", "new"]
    with closing(Log(state)) as log:
        assert list(log.reveal_secrets("ended", []).values()) == [b"value"]


@pytest.mark.parametrize("kept_fraction", [None, 0, 0.5, 0.99])
@pytest.mark.parametrize("is_first_run", [False, True])
def test_a_cut_write_ahead_log_is_refused(state, tmp_path, kept_fraction, is_first_run):
    if is_first_run:  # then the schema, too, is only in the write-ahead log
        (state := tmp_path / "new").mkdir()
    killed = copy_open_log(state, tmp_path / "killed", 12)
    data = (wal := killed / "log.duckdb.wal").read_bytes()
    wal.unlink()
    if kept_fraction is not None:
        wal.write_bytes(data[: int(len(data) * kept_fraction)])
    assert_refused(killed, "log.duckdb.wal was cut or deleted")
    accepted = shutil.copytree(killed, tmp_path / "accepted")
    accept_loss(accepted)
    assert list_live_missions(accepted) == []
    wal.write_bytes(data)
    assert len(list_live_missions(killed)) == 12 + (not is_first_run)


def test_an_older_or_diverged_copy_of_the_log_is_refused(state, template, tmp_path):
    diverged = shutil.copytree(state, tmp_path / "diverged")
    for directory, missions in ((state, "a"), (diverged, "bc")):
        with closing(Log(directory)) as log:
            for mission in missions:
                add_mission(log, mission)
    shutil.copy(template / "log.duckdb", state)
    assert_refused(state, "log.duckdb ends at event 5, but 7 were acknowledged")
    shutil.copy(diverged / "log.duckdb", state)
    assert_refused(state, "log.duckdb has another event at position 7")


def test_a_position_that_a_power_failure_left_behind_is_brought_up_to_date(state, template):
    with closing(Log(state)) as log:
        add_mission(log, "new")
    current = (state / "acknowledged").read_bytes()
    shutil.copy(template / "acknowledged", state)
    assert list_live_missions(state) == ["new", "running"]
    assert (state / "acknowledged").read_bytes() == current


@pytest.mark.parametrize("damage", ["empty", "garbage"])
def test_an_unreadable_log_is_never_replaced(state, damage):
    DAMAGES[damage](state / "log.duckdb", None)
    assert_refused(state, "log.duckdb cannot be opened")
    with pytest.raises(LogError, match="move it away"):
        accept_loss(state)


@pytest.mark.parametrize("log_format", [1, 2, 3, 4])
def test_keys_without_their_log_are_refused(state, tmp_path, log_format):
    state = state if log_format == 4 else unpack_state(log_format, tmp_path)
    (state / "log.duckdb").unlink()
    assert_refused(state, "log.duckdb is missing")
    accept_loss(state)
    assert list_live_missions(state) == []


@pytest.mark.parametrize("damage", ["deleted", "empty", "foreign"])
@pytest.mark.parametrize("name", PRIVATE_FILES)
def test_a_format_3_log_detects_lost_files_from_its_events(tmp_path, other, name, damage):
    state = unpack_state(3, tmp_path)
    DAMAGES[damage](state / name, other)
    assert_refused(state, f"refused: {name}")


@pytest.mark.parametrize("log_format", [1, 2])
@pytest.mark.parametrize("name", ["masking.key", "secrets.sqlite"])
def test_older_formats_detect_lost_files(tmp_path, other, log_format, name):
    state = unpack_state(log_format, tmp_path)
    assert find_losses(state) == []
    if name == "masking.key":
        DAMAGES["foreign"](state / name, other)
    else:
        (state / name).unlink()
    assert_refused(state, f"refused: {name}")


def test_a_format_1_log_needs_its_signing_key_once_it_has_one(tmp_path):
    state = unpack_state(1, tmp_path)
    assert len(list_live_missions(state)) == 1
    (state / "signing.key").unlink()
    assert_refused(state, "signing.key is missing")
