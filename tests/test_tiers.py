"""The selection of tiers and the network isolation, on which the README's test commands rely."""

import os
import subprocess
import sys
from pathlib import Path

import isolate_network
import pytest

TESTS_DIRECTORY = Path(__file__).parent
SAMPLE_TESTS = """
import pytest

def test_fast(): pass

@pytest.mark.fuzz
def test_slow(): pass

@pytest.mark.fuzz
def test_other_slow(): pass
"""
SAMPLE_SHARED_SERVER_TESTS = """
import os, pytest

@pytest.fixture
def shared_server(): pass

@pytest.mark.parametrize("index", range(5))
def test_worker(shared_server, index):
    with open("workers", "a") as output:
        print(os.environ["PYTEST_XDIST_WORKER"], file=output)
"""


def run_pytest(directory, *arguments):
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(TESTS_DIRECTORY),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-m", "pytest", "-p", "tiers", *arguments]
    return subprocess.check_output(command, cwd=directory, env=environment, text=True)


@pytest.fixture
def require_isolation():
    if not isolate_network.is_network_isolated():
        pytest.skip("It needs a loopback-only network namespace: run it with ./bootstrap pytest.")


@pytest.mark.parametrize(
    ("arguments", "expected_count"),
    [
        ([], 1),
        (["."], 1),
        (["--all-tiers"], 3),
        (["-m", "fuzz"], 2),
        (["test_sample.py"], 3),
        (["test_sample.py::test_slow"], 1),
    ],
)
def test_slow_tiers_run_only_when_requested(tmp_path, arguments, expected_count):
    (tmp_path / "test_sample.py").write_text(SAMPLE_TESTS)
    assert f" {expected_count} passed" in run_pytest(tmp_path, *arguments)


@pytest.mark.usefixtures("require_isolation")
def test_tests_that_share_a_server_run_on_one_worker(tmp_path):
    for name in ("test_first.py", "test_second.py"):
        (tmp_path / name).write_text(SAMPLE_SHARED_SERVER_TESTS)
    assert "4 workers" in run_pytest(tmp_path, "-p", "xdist")
    workers = (tmp_path / "workers").read_text().split()
    assert (len(workers), len(set(workers))) == (10, 1)


@pytest.mark.usefixtures("require_isolation")
def test_an_isolated_command_has_its_own_working_loopback():
    program = """if True:
        import os, socket, sys
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname()).close()
        print(os.readlink("/proc/self/ns/net"))
        sys.exit(7)
    """
    command = [sys.executable, isolate_network.__file__, sys.executable, "-c", program]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 7, process.stderr
    assert process.stdout.strip() != str(Path("/proc/self/ns/net").readlink())
