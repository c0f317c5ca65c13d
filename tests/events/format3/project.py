"""The project in which the format 3 fixtures are recorded and resumed."""

import os
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from unittest.mock import patch

from aiohttp import web
from scripted import refusal, scripted
from thinkers import thinking

from .format3_agents import SERVICE_PORT, append_to_ledger

DIRECTORY = Path(__file__).parent
PARALLEL_STEPS = (
    *("gathered", "catcher", "requester", "prompter", "shopper"),
    *("asker", "secret", "graph"),
)
_OTHER_AGENTS = (
    *("child", "after_cli", "unordered", "buyer", "doubted", "interrupted", "retried"),
    "forked",
)


def _define_cli(script):
    prologue = 'echo "cli $(grep -o "mission-[a-z-]*" mission.md)" >> "$1/ledger.txt"'
    return {"kind": "cli", "command": ["sh", "-ec", f"{prologue}; {script}", "sh", "{folder}"]}


AGENTS = {
    **{
        name: {"kind": "python", "entry": f"format3_agents:{name}"}
        for name in (*PARALLEL_STEPS, *_OTHER_AGENTS)
    },
    "cli": _define_cli("printf report > result.md"),
    "slow_cli": _define_cli("sleep 600"),
}
TOOLS = {"shop": {"command": [sys.executable, "format3_shop.py"]}}


def _answer_prompt(request):
    prompt = request.body["messages"][-1]["content"]
    append_to_ledger(f"model {prompt}")
    if prompt.endswith("overflow"):
        return refusal(413, {"error": {"message": "Request too large"}})
    if prompt.endswith("malformed"):
        error = {"code": "tool_use_failed", "message": "Bad call", "failed_generation": "{"}
        return refusal(400, {"error": error})
    return "thought"


async def _answer_request(request):
    append_to_ledger(f"{request.method} {request.path}")
    return web.Response(status=int(request.path[-3:]), text=f"body {request.path[-3:]}")


@asynccontextmanager
async def run_service():
    """The HTTP service that the agent `requester` calls. The path ends with the status."""
    runner = web.ServerRunner(web.Server(_answer_request, access_log=None), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", SERVICE_PORT).start()
    try:
        yield
    finally:
        await runner.cleanup()


@asynccontextmanager
async def run_project(directory):
    """Run all actors in this process, on the state directory in `directory`."""
    for name in ("format3_agents.py", "format3_shop.py"):
        shutil.copy(DIRECTORY / name, directory)
    (directory / "ledger.txt").touch()
    with patch.dict(os.environ, FIXTURE_DIRECTORY=str(directory)):
        async with (
            scripted(_answer_prompt) as model,
            thinking(directory, model, TOOLS, AGENTS) as live,
        ):
            yield live


def read_ledger(directory):
    return (directory / "ledger.txt").read_text().splitlines()
