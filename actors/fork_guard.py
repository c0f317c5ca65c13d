"""Keeps a child of `os.fork()` in agent code from running on as a copy of the worker."""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

fork_depth: int = 0  # incremented in each child; cheaper to compare than `os.getpid()`
_private_inodes: dict[int, int] = {}  # by file descriptor


def mark_private(descriptor: int) -> None:
    """A forked child gets /dev/null in place of `descriptor`, unless it was closed meanwhile."""
    with suppress(OSError):  # it is closed already
        _private_inodes[descriptor] = os.fstat(descriptor).st_ino


def mark_host_descriptors_private() -> None:
    """Mark the sockets and epoll instances that are open before any agent code has run.

    A child that kept a socket would hide the worker's death from the peer. A child that closed a
    transport would remove it from the epoll instance that it shares with the worker.
    """
    for path in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            target = str(path.readlink())
            if int(path.name) > 2 and target.startswith(("socket:", "anon_inode:[eventpoll]")):
                mark_private(int(path.name))


def _detach_child() -> None:
    global fork_depth
    fork_depth += 1
    if not _private_inodes:
        return
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor, inode in _private_inodes.items():
        with suppress(OSError):
            if os.fstat(descriptor).st_ino == inode:
                os.dup2(null_descriptor, descriptor, inheritable=False)
    os.close(null_descriptor)
    _private_inodes.clear()


os.register_at_fork(after_in_child=_detach_child)


def reset_sigterm_in_children() -> None:
    """The host's SIGTERM handler shuts a worker down, and must not run in a forked child.

    The signal is blocked across the fork. Otherwise one that arrives before the reset is lost,
    and `multiprocessing.Pool.terminate` waits forever for that child.
    """
    thread_state = threading.local()

    def block_sigterm() -> None:
        thread_state.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def restore_mask() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, thread_state.mask)

    def reset_sigterm() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    os.register_at_fork(
        before=block_sigterm, after_in_parent=restore_mask, after_in_child=reset_sigterm
    )


def exit_child(error: BaseException | None) -> NoReturn:
    """Exit with the interpreter's status for `error`, without the worker's `atexit` handlers."""
    status = 1
    try:
        if error is None:
            status = 0
        elif not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
        else:
            print(error.code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


class ForkGuard:
    """A child that is forked inside this context manager exits at the end of the block."""

    __slots__ = ("_fork_depth",)

    def __enter__(self) -> None:
        self._fork_depth = fork_depth

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if fork_depth != self._fork_depth:
            exit_child(error)
