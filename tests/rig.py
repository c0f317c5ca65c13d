"""The scribe, the conductor, the agents and the gateway on one event loop, without Ray."""

import asyncio
import base64
import itertools
import sys
from contextlib import asynccontextmanager
from dataclasses import replace
from types import ModuleType

import httpx
from missionlog.actors import settings
from missionlog.actors.agent import Agent
from missionlog.actors.channel import dial_here
from missionlog.actors.conductor import Conductor
from missionlog.actors.kinds import HttpSettings, PythonSettings
from missionlog.actors.link import Link
from missionlog.actors.scribe import Scribe
from missionlog.actors.settings import Site
from missionlog.events.errors import LogError
from missionlog.gateway import AsyncClient
from missionlog.gateway.app import build
from missionlog.gateway.operations import Operations

TOKEN = "the-token-of-the-tests"


def edges(*pairs):
    """`"a>b"`, or `("a>b", {more fields})`."""
    pairs = [(pair, {}) if isinstance(pair, str) else pair for pair in pairs]
    return [dict(zip(("from", "to"), pair.split(">"), strict=True)) | more for pair, more in pairs]


def chain(*steps, text="go", **more):
    pairs = itertools.pairwise(["start", *steps, "end"])
    return {"mission": text, "workflow": edges(*map(">".join, pairs)), **more}


def attached(files):
    return [
        {"name": n, "base64": base64.b64encode(text.encode()).decode()} for n, text in files.items()
    ]


def contents(body):
    return {step: result["content"] for step, result in body["results"].items()}


class Rig:
    def __init__(self, folder, agents, site):
        """An agent is a function, a function with its settings, or the settings of an http one."""
        module = sys.modules["rig_agents"] = ModuleType("rig_agents")
        module.__file__ = __file__
        known = {}
        for name, agent in agents.items():
            if isinstance(agent, dict):
                known[name] = HttpSettings(kind="http", **agent)
                continue
            function, more = agent if isinstance(agent, tuple) else (agent, {})
            setattr(module, name, function)
            known[name] = PythonSettings(kind="python", entry=f"rig_agents:{name}", **more)
        (folder / "missionlog.yaml").touch()
        defaults = settings.load(folder / "missionlog.yaml")
        self.settings = replace(defaults, agents=defaults.agents | known, site=site)
        self.settings.home.create()
        self.actors = {}
        self.scribe = Scribe(self.settings, self.start, resume=True)
        self.dial = dial_here(lambda: self.scribe.accept())
        self.link = Link("gateway", self.dial)
        self.operations = Operations(self.settings, self.link)
        self.app = build(self.operations, TOKEN)
        transport = httpx.ASGITransport(self.app)
        self.client = AsyncClient("http://localhost", TOKEN, transport)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx.AsyncClient(
            base_url="http://localhost", headers=headers, transport=transport
        )

    def start(self, order):
        if order.verb == "start" and (address := order.address) not in self.actors:
            actor = (
                Conductor(self.settings, self.dial, address)
                if address.startswith("conductor")
                else Agent(self.settings, address, self.dial, self.settings.masker())
            )
            self.actors[address] = actor
            self.tasks.append(asyncio.create_task(actor.link.run()))

    def crash(self):
        self.scribe._close(LogError("crash"))
        self.scribe.stop()

    def restart_scribe(self):
        self.scribe.stop()
        self.scribe = Scribe(self.settings, self.start, resume=True)

    async def run(self, mission):
        return await self.client.launch(mission, wait=60)

    async def begin(self, mission):
        return (await self.client.launch(mission))["missionId"]

    async def rest(self, mission_id):
        return await self.client.results(mission_id, wait=60)

    async def events(self, mission_id):
        """All events, once the mission and its steps are over."""
        return [event async for event in self.client.follow(mission_id)]

    async def settle(self, decision, result=None):
        [approval] = (await self.client.approvals())["approvals"]
        await self.client.settle(approval["id"], decision, result)
        return await self.rest(approval["missionId"])


@asynccontextmanager
async def rig(folder, site=None, **agents):
    """On leaving, the log is closed first, so to the log it looks like a crash."""
    before = asyncio.all_tasks()
    running = Rig(folder, agents, site or Site())
    running.tasks = [asyncio.create_task(running.link.run())]
    try:
        yield running
    finally:
        running.crash()
        for actor in [*running.actors.values(), running.operations]:
            if isinstance(actor, Agent | Operations):
                await actor.resources.close()
        while left := asyncio.all_tasks() - before - {asyncio.current_task()}:
            for task in left:
                task.cancel()
            await asyncio.wait(left, timeout=0.01)
