"""A node without the state folder: it gets a private copy of the code, the keys and the CA."""

import asyncio
import os
import re
import shutil
import socket
import tarfile
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path

from filelock import FileLock

from ..events.errors import MissionlogError
from ..events.private import once
from ..events.requests import Print
from .home import Home
from .link import Link
from .settings import Settings

PROJECT, STATE, TRUSTED = "project", "state", "trusted.pem"  # in the parcel
_RAYS = re.compile(r"_?RAY_.*|.*_VISIBLE_DEVICES|OMP_NUM_THREADS|HOME")
_MACHINES = re.compile(
    r"(LD|XDG|SSH|LC|CONDA|UV|DBUS)_.*|PYTHON.*|.*_(CA_BUNDLE|CAINFO|CA_CERTS)|SSL_CERT_.*"
    r"|PATH|USER|LOGNAME|HOSTNAME|SHELL|(OLD)?PWD|TMPDIR|LANG|VIRTUAL_ENV|MISSIONLOG_HOME"
)


def take_over(environment: dict[str, str], away: bool) -> None:
    """Set the server's variables, but for those that describe a machine or that Ray sets."""
    for name, value in environment.items():
        if not (_RAYS.fullmatch(name) or (away and _MACHINES.fullmatch(name))):
            os.environ[name] = value


def _top(settings: Settings) -> Path:
    return Path(tempfile.gettempdir(), settings.site.name)


def settle(settings: Settings, node: str, parcel: Callable[[], bytes]) -> Settings:
    """The settings as they hold on this node. The first actor here unpacks the parcel."""
    site, top = settings.site, _top(settings)
    top.mkdir(0o700, exist_ok=True)
    if top.lstat().st_uid != os.getuid():
        raise PermissionError(f"{top} belongs to another user.")
    with FileLock(top / "lock"):
        if not (folder := top / f"{site.run}-{node[:8]}").exists():
            for earlier in top.glob("*/"):
                if not earlier.name.startswith(site.run):
                    shutil.rmtree(earlier, ignore_errors=True)
            with tarfile.open(fileobj=BytesIO(parcel())) as archive:
                archive.extractall(top / "new", filter="data")
            (top / "new" / PROJECT).mkdir(exist_ok=True)
            (top / "new").rename(folder)
    os.environ["SSL_CERT_FILE"] = str(folder / TRUSTED)
    holder = socket.socket()  # never closed, so nothing else takes the recorder's port
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    recorder = int(once(folder / "recorder", str(holder.getsockname()[1])))
    holder.detach()
    site = site._replace(recorder=recorder, away=True)
    return replace(settings, folder=folder / PROJECT, home=Home(folder / STATE), site=site)


def clear(settings: Settings) -> None:
    shutil.rmtree(_top(settings), ignore_errors=True)


async def recorder_listens(port: int) -> None:
    while True:
        with suppress(OSError):
            _, writer = await asyncio.open_connection("127.0.0.1", port)
            return writer.close()
        await asyncio.sleep(0.05)


async def _send_logs(home: Home, link: Link) -> None:
    """One actor of the node does it at a time. A file rests a moment, for its last writer."""
    while True:
        with suppress(OSError, MissionlogError), FileLock(home.path / "logs.lock", blocking=False):
            folder = home.output("").parent
            for path in folder.glob("*.log"):
                if not (taken := path.with_suffix(".taken")).exists():
                    path.rename(taken)
            await asyncio.sleep(0.1)
            for path in folder.glob("*.taken"):
                await link.attempt(Print(path.stem, path.read_bytes()))
                path.unlink()
        await asyncio.sleep(0.5)


async def linked(settings: Settings, link: Link) -> None:
    """Run the link, and on another node move that node's logs to the state folder by it."""
    sending = [asyncio.create_task(_send_logs(settings.home, link))] if settings.site.away else []
    try:
        await link.run()
    finally:
        for task in sending:
            task.cancel()
