"""The wired rig with a scripted model and tool servers in its settings."""

import asyncio
import json
import os
import shutil
import socket
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
from wired import wired

HERE = Path(__file__).parent
SHOP = {"command": [sys.executable, str(HERE / "crew/shop.py")]}
SAMPLES = {"builtin": "samples"}


def thinking(folder, model=None, tools=None, agents=None, **functions):
    """`model` is a scripted server, or its settings."""
    models = {"default": model if type(model) is dict else model.settings()} if model else {}
    file = {"models": models, "tools": tools or {"samples": SAMPLES}, "agents": agents or {}}
    (folder / "missionlog.yaml").write_text(json.dumps(file))
    return wired(folder, **functions)


def shop_calls(folder):
    path = folder / "shop.calls"
    return (
        [" ".join(json.loads(one)) for one in path.read_text().splitlines()]
        if path.exists()
        else []
    )


async def eventually(condition):
    """For what happens outside the log."""
    while not condition():
        await asyncio.sleep(0.01)


async def waiting(live, count=1):
    """The approvals, once there are this many."""
    while len(found := (await live.client.approvals())["approvals"]) < count:
        await asyncio.sleep(0.01)
    return found


def node_program(name):
    program = HERE / "node/node_modules/.bin" / name
    if not (program.exists() and shutil.which("node")):
        pytest.skip(f"It needs Node and {name}: run `npm install` in tests/node.")
    return str(program)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@asynccontextmanager
async def listening(folder, port, *command):
    """Runs a server, and waits until it listens."""
    environment = {"PATH": os.environ["PATH"], "PORT": str(port)}
    quiet = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.DEVNULL)
    child = await asyncio.create_subprocess_exec(*command, cwd=folder, env=environment, **quiet)
    try:
        while True:
            assert child.returncode is None
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            await asyncio.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
