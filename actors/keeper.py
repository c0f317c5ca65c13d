"""Runs a program, and ends all that it started once it exits or a pipe closes.

It is a script, `keeper.py PIPE COMMAND...`, and imports little so that it starts quickly. The pipe
closes however its owner dies. A process cannot leave this tree, as it could a process group.
"""

import _thread
import ctypes
import os
import signal
import sys
from contextlib import suppress

_SUBREAPER = 36  # orphans below this process become its children


def _kill_children() -> None:
    for pid in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:  # noqa: PTH123
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                os.kill(int(pid), signal.SIGKILL)


def _watch(pipe: int) -> None:
    os.read(pipe, 1)
    _kill_children()


def main(pipe: int, command: list[str]) -> int:
    ctypes.CDLL(None).prctl(_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(pipe, False)
    if not (child := os.fork()):  # portable builds of Python have no `setsid` in `posix_spawn`
        os.setsid()
        for usual in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGHUP):
            signal.signal(usual, signal.SIG_DFL)
        os.execv(command[0], command)
    _thread.start_new_thread(_watch, (pipe,))
    while (ended := os.wait())[0] != child:
        pass
    with suppress(ChildProcessError):
        while True:
            _kill_children()
            os.wait()
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    try:
        os._exit(main(int(sys.argv[1]), sys.argv[2:]))
    except OSError as error:
        sys.exit(f"Cannot run {sys.argv[2]}: {error.strerror}")
