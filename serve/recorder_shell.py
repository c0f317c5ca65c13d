"""The Ray actor that runs a node's recorder."""

import asyncio
import logging

from ..actors import outpost
from ..actors.link import Link
from ..actors.shells import Luggage, Shell
from ..events.errors import MissionlogError


class RecorderShell(Shell):
    def __init__(self, luggage: Luggage, address: str) -> None:
        super().__init__(luggage, address)
        self._ready: asyncio.Future[MissionlogError | None] = asyncio.Future()
        self.live_for(self._serve(Link(address, self.dial)))

    async def _serve(self, link: Link) -> None:
        from ..gateway.recorder.proxy import listening

        # As mitmproxy's own main loop does; it saves a turn of the loop for each hook.
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        try:
            async with listening(self.settings, link):
                self._ready.set_result(None)
                await outpost.linked(self.settings, link)
        except MissionlogError as error:
            logging.getLogger(__name__).error("%s", error)
            self._ready.set_result(error)
            await asyncio.sleep(10)  # a server that is starting hears of it, and stops

    async def ready(self) -> MissionlogError | None:
        return await self._ready
