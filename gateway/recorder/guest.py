"""The recorder in a user's own mitmdump or mitmweb. It writes to the running server's log."""

import asyncio
import logging
import os

from mitmproxy import ctx

from ...actors import settings
from ...actors.channel import dial_home
from ...actors.link import Link
from ...actors.web.tickets import Ticket
from .addon import Recorder
from .desk import Desk


class Guest(Recorder):
    def __init__(self) -> None:
        own = settings.load()
        if not own.home.url():
            logging.error(f"No server runs on {own.home.path}. Start one with `missionlog up`.")
            ctx.master.shutdown()
        own.home.create()
        self._link = Link(f"mitmproxy/{os.getpid()}", dial_home(own.home))
        super().__init__(Desk(self._link, own.masker()), lambda _: Ticket("mitmproxy"))
        self._linked = asyncio.create_task(self._link.run())

    def done(self) -> None:
        self._linked.cancel()
