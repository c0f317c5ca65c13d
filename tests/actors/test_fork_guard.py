"""Signals to a forked child. `tests/serve/test_stalled_processes.py` has the other fork tests."""

import subprocess
import sys

from missionlog.actors import fork_guard

SCRIPT = """
import os, runpy, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: None)
os.register_at_fork(after_in_child=lambda: time.sleep(0.5))  # a child that is scheduled late
runpy.run_path(sys.argv[1])["reset_sigterm_in_children"]()
if not (pid := os.fork()):
    time.sleep(5)
    os._exit(0)
os.kill(pid, signal.SIGTERM)
status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
print(status, signal.pthread_sigmask(signal.SIG_BLOCK, []))
"""


def test_sigterm_right_after_the_fork_terminates_the_child():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, fork_guard.__file__], text=True)
    assert output.split() == ["-15", "set()"]
