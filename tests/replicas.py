"""Replicas that a test holds up and cuts off, and the scribe's clock moved by hand."""

import asyncio

from missionlog.actors.agent import Agent
from rig import chain
from thinkers import eventually

FIRST, SECOND = "agent/worker/0", "agent/worker/1"
ONE, TWO = {"concurrency": 1}, {"replicas": 2}


async def tick(live, seconds):
    for _ in range(seconds):
        live.scribe._post.tick()
    await live.client.missions()  # a turn of the scribe


async def queued(live, count):
    await eventually(lambda: live.scribe._post.queued().get("worker") == count)


async def kinds(live, mission):
    return [event["type"] for event in await live.events(mission)]


class Held:
    """An agent whose one write goes on until the test lets it end."""

    def __init__(self):
        self.writes, self.proceed = [], asyncio.Event()

    async def write(self, text):
        self.writes.append(text)
        if text != "quick":
            await self.proceed.wait()
        return text

    async def run(self, ctx):
        return await ctx.call("write", self.write, ctx.mission)

    async def begin(self, live, text="go"):
        mission = await live.begin(chain("worker", text=text))
        await eventually(lambda: text in self.writes)
        return mission


class Cable:
    """A replica that the test starts itself, on a connection that it can cut."""

    def __init__(self, live, address):
        self._live, self._address, self._plugged = live, address, asyncio.Event()
        self.agent = Agent(live.settings, address, self._dial, live.settings.masker())
        live.actors[address] = self.agent
        self.life = asyncio.create_task(self.agent.link.run())

    async def _dial(self, channel):
        await self._plugged.wait()
        await self._live.dial(channel)

    async def plug(self):
        """Returns whether the scribe takes it."""
        self._plugged.set()
        await eventually(lambda: self.life.done() or not self.agent.link.trouble)
        return not self.life.done()

    def snap(self):
        self._plugged.clear()
        self.agent.link._channel._transport.abort()

    async def gone(self):
        boxes = self._live.scribe._boxes
        await eventually(lambda: self.agent.link.trouble and self._address not in boxes)

    async def cut(self):
        self.snap()
        await self.gone()


async def plugged(live, address):
    cable = Cable(live, address)
    assert await cable.plug()
    return cable
