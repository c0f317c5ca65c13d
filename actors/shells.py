"""The Ray actors: thin shells that start the scribe, the conductors and the agents."""

import asyncio
import gc
import logging
import os
import pickle
from collections.abc import Coroutine
from typing import Any, NamedTuple, cast

import ray as _ray

from ..events.errors import MissionlogError
from ..events.masking import Masker
from . import channel, fork_guard, outpost
from .link import NODE
from .logbook import Logbook
from .programs import user_home
from .protocol import Order
from .settings import Settings
from .threads import Threads
from .worker_process import Stall

ray = cast(Any, _ray)
_logger = logging.getLogger(__name__)


class Luggage(NamedTuple):
    """What an actor needs, wherever Ray starts it. Only a cluster needs more than the settings."""

    settings: Settings
    environment: dict[str, str] | None = None
    parcel: bytes = b""  # a pickled reference into Ray's object store, which pins the object

    def unpack(self) -> Settings:
        settings = self.settings
        os.environ[NODE] = node = ray.get_runtime_context().get_node_id()
        if settings.site.scribe and self.environment:
            away = ray.util.get_node_ip_address() != settings.site.scribe[0]
            outpost.take_over(self.environment, away)
            if away:
                return outpost.settle(settings, node, lambda: ray.get(pickle.loads(self.parcel)))
        return settings


def keep_logs(settings: Settings, address: str, masker: Masker) -> None:
    home = settings.home
    Logbook(home, address, masker).capture(
        home.path if settings.site.away else home.socket().parent
    )


def calm_collector() -> None:
    """By default the garbage collector walks all modules and waiting missions again and again."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


class Shell:
    """Each imports its own logic, so that an agent's process loads neither DuckDB nor LangGraph."""

    def __init__(self, luggage: Luggage, address: str) -> None:
        self.settings = settings = luggage.unpack()
        self.masker = settings.masker()
        keep_logs(settings, address, self.masker)
        self.dial = channel.dial_scribe(settings)

    def live_for(self, duty: Coroutine[Any, Any, object]) -> None:
        """Without its connection an actor is of no use, so it ends, and Ray starts it again."""

        async def run() -> None:
            try:
                await duty
            except Exception:
                _logger.exception("The actor failed")
            finally:
                os._exit(1)

        calm_collector()
        self._duty = asyncio.create_task(run())

    async def vigil(self) -> None:
        """Never returns. It fails only when Ray gives the actor up."""
        await asyncio.Future()


class ScribeShell(Shell):
    def __init__(self, luggage: Luggage, address: str, resume: bool) -> None:
        from .scribe import Scribe

        super().__init__(luggage, address)
        self._orders: list[Order] = []
        self._ordered = asyncio.Event()
        self._scribe = Scribe(self.settings, self._order, resume)
        self.live_for(channel.listen(self.settings, self._scribe.accept))

    def _order(self, order: Order) -> None:
        if self._orders[-1:] != [order]:
            self._orders.append(order)
            self._ordered.set()

    async def orders(self) -> list[Order]:
        await self._ordered.wait()
        self._ordered.clear()
        orders, self._orders = self._orders, []
        return orders

    async def handle_stall(self, order: Order, stall: Stall) -> None:
        self._scribe.handle_stall(order, stall)

    async def ready(self) -> MissionlogError | None:
        try:
            return self._scribe.open()
        except MissionlogError as error:
            return error

    async def close(self) -> None:
        self._scribe.stop()
        self._ordered.set()


class ConductorShell(Shell):
    def __init__(self, luggage: Luggage, address: str) -> None:
        super().__init__(luggage, address)
        # The user's tracing is for their agents. Workflows are recorded in the log alone.
        os.environ.update(LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false")
        from .conductor import Conductor

        self.live_for(
            outpost.linked(self.settings, Conductor(self.settings, self.dial, address).link)
        )


class AgentShell(Shell):
    def __init__(self, luggage: Luggage, address: str) -> None:
        from .agent import Agent
        from .web.environment import merged, variables
        from .web.tickets import Ticket

        super().__init__(luggage, address)
        settings = self.settings
        os.chdir(settings.folder)
        os.environ["HOME"] = str(user_home())
        recording = variables(settings, self.masker, Ticket(address.split("/")[1]))
        os.environ.update(merged(dict(os.environ), recording))
        asyncio.get_running_loop().set_default_executor(Threads())
        self._agent = Agent(settings, address, self.dial, self.masker)
        self.live_for(self._agent.link.run())
        self._agent.monitor.start_gil_probe()
        fork_guard.mark_host_descriptors_private()
        fork_guard.reset_sigterm_in_children()

    async def drain(self, patience: float) -> None:
        await self._agent.drain(patience)
