"""Starts the programs of the settings: with few variables, recorded, and never as orphans."""

import asyncio
import os
import re
import shutil
import sys
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE
from typing import Any

from ..events.errors import InputError
from ..events.secret_detection import is_secret_variable

KEEPER_PATH = str(Path(__file__).with_name("keeper.py"))
_REFERENCE = re.compile(r"\$\{(\w+)\}")
_INHERITED = ("PATH", "LANG", "USER", "LOGNAME", "SHELL", "TMPDIR", "MISSIONLOG_RUN")


def user_home() -> Path:
    """Ray's processes run under another."""
    return Path(os.environ.get("MISSIONLOG_USER_HOME") or Path.home())


def inherited(more: Iterable[str] = ()) -> dict[str, str]:
    given = {name: os.environ[name] for name in (*_INHERITED, *more) if os.environ.get(name)}
    return given | {"HOME": str(user_home())}


def expanded(values: Mapping[str, str]) -> dict[str, str]:
    """With each `${NAME}` replaced."""

    def variable(reference: re.Match[str]) -> str:
        if not (value := os.environ.get(reference[1])):
            raise InputError(f"it needs the variable {reference[1]}, which is not set")
        return value

    return {name: _REFERENCE.sub(variable, text) for name, text in values.items()}


def secrets_in(values: Mapping[str, str]) -> list[str]:
    """What is taken from variables, other than paths, and what a name gives away."""
    taken = (os.environ.get(name, "") for name in _REFERENCE.findall(" ".join(values.values())))
    named = (text for name, text in values.items() if is_secret_variable(name) and "${" not in text)
    return [*(value for value in taken if not value.startswith("/")), *named]


def located(program: str, folder: Path, path: str | None = None) -> str | None:
    """A name is sought on the PATH, and a relative path in the folder."""
    found = shutil.which(folder / program if "/" in program else program, path=path)
    return found and str(Path(found).absolute())


@asynccontextmanager
async def running(
    command: Sequence[str], **options: Any
) -> AsyncGenerator[asyncio.subprocess.Process]:
    """When this is left, or this process dies, the program ends with all that it started."""
    theirs, ours = os.pipe()
    with os.fdopen(ours, "wb") as lifeline:
        with os.fdopen(theirs, "rb"):
            keeper = [sys.executable, "-I", "-S", KEEPER_PATH, str(theirs), *command]
            options |= {"pass_fds": [theirs], "start_new_session": True}
            child = await asyncio.create_subprocess_exec(*keeper, **options)
        try:
            yield child
        finally:
            lifeline.close()
            await child.communicate()  # it would not count as ended while its pipes are full


async def finished(
    command: Sequence[str], given: bytes, patience: float | None, **options: Any
) -> tuple[bytes, str]:
    """What a program prints for this input, and how it ended, in words. Raises `TimeoutError`."""
    streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
    async with running(command, **streams | options) as child:
        printed, errors = await asyncio.wait_for(child.communicate(given), patience)
    last = errors.decode(errors="replace").strip().rpartition("\n")[2][:500]
    return printed, f"status {child.returncode}. {last}"
