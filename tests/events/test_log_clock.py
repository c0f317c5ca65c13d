"""Where the log's clock starts when the log is opened."""

import time

import pytest
from missionlog.events.log_clock import LogClock

HOUR = 3_600_000_000  # microseconds


def assert_offset(clock, expected_offset):
    assert abs(clock.get_time() - time.time_ns() // 1000 - expected_offset) < HOUR / 10


def test_the_offset_is_kept_only_while_missions_are_in_flight(tmp_path):
    now = time.time_ns() // 1000
    assert_offset(LogClock(tmp_path, now + HOUR), HOUR)
    assert_offset(LogClock(tmp_path, now), HOUR)
    assert_offset(LogClock(tmp_path, None), 0)


@pytest.mark.parametrize("anchor", [b"another-boot 1", b"", b"\xff"])
def test_an_unusable_anchor_gives_the_system_clock(tmp_path, anchor):
    (tmp_path / "clock.anchor").write_bytes(anchor)
    assert_offset(LogClock(tmp_path, time.time_ns() // 1000 - HOUR), 0)
