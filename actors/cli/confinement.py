"""Runs a CLI under bubblewrap, where it sees the system's programs and its own folders alone."""

import shutil
import subprocess
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from ..kinds import CliSettings

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/etc/alternatives", "/etc/ssl/certs", "/etc/ld.so.cache", "/etc/localtime", "/etc/hosts"),
    *("/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/claude-code", "/etc/gemini-cli"),
)


def _mounts(flag: str, paths: Iterable[Path | str]) -> list[str]:
    return [word for path in dict.fromkeys(map(str, paths)) for word in (flag, path, path)]


@cache
def _bubblewrap() -> list[str] | None:
    """None where it is missing, or the kernel does not allow it."""
    if not (program := shutil.which("bwrap")):
        return None
    start = [program, "--unshare-all", "--share-net", "--die-with-parent", "--new-session"]
    start += ["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    start += _mounts("--ro-bind-try", _SYSTEM)
    probe = subprocess.run([*start, "/bin/true"], capture_output=True, check=False)
    return None if probe.returncode else start


def in_use(own: CliSettings) -> bool:
    wanted = bool(own.cli) if own.sandbox is None else own.sandbox
    return wanted and bool(_bubblewrap())


def installation(file: Path) -> Iterator[Path]:
    """What a program needs to be seen: its packages, or itself and the libraries beside it."""
    packages = [folder for folder in file.parents if folder.name == "node_modules"]
    yield packages[-1] if packages else file
    if file.parent.name == "bin":
        yield file.parent.with_name("lib")


def confined(
    command: list[str],
    hidden: list[Path],
    readable: list[Path],
    writable: list[Path],
    covered: list[Path],
) -> list[str]:
    """`hidden` folders are covered even if they lie among the system's."""
    inside = [f for f in hidden if any(Path(seen) in f.parents for seen in _SYSTEM)]
    covers = [word for folder in inside for word in ("--tmpfs", str(folder))]
    mounts = [*covers, *_mounts("--ro-bind-try", readable), *_mounts("--bind", writable)]
    for path in covered:
        mounts += [*(["--tmpfs"] if path.is_dir() else ["--ro-bind", "/dev/null"]), str(path)]
    return [*(_bubblewrap() or ()), *mounts, "--", *command]
