"""A jump of the system clock changes no duration."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]


@pytest.mark.skipif(not shutil.which("cc"), reason="It needs a C compiler.")
@pytest.mark.parametrize("jump_seconds", [3600, -3600])
def test_budgets_sleeps_and_retry_delays_ignore_a_clock_jump(tmp_path, jump_seconds):
    library, sources = tmp_path / "shift_clock.so", TESTS / "clock_jumps"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, sources / "shift_clock.c"], check=True)
    result = subprocess.run(
        [sys.executable, sources / "scenarios.py", tmp_path, str(jump_seconds)],
        env=os.environ | {"LD_PRELOAD": str(library), "PYTHONPATH": str(TESTS)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
