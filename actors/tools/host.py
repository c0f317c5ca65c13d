"""What a built-in tool server is given by the process that runs it: an agent's, or its own."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import httpx2

from ..web import wire
from ..web.direct import Direct
from ..web.environment import variables
from ..web.wire import Passage, Wire, passage
from .settings import ToolSettings

if TYPE_CHECKING:
    from ..resources import Resources
    from ..settings import Settings


class _Onward(Wire):
    """Records a request under the tool call that makes it. The tool limits what it reads."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        ticket = passage.get().ticket._replace(**request.extensions.get("ticket", {}))
        trip = Passage(ticket, request.extensions["timeout"]["read"])
        return await self.send(request, trip, endless=True)


@dataclass(frozen=True)
class Host:
    settings: Settings
    http: httpx2.AsyncClient
    resources: Resources | None = None  # none if the server runs alone

    @classmethod
    def within(cls, resources: Resources) -> Self:
        return cls(resources.settings, wire.client(_Onward(resources.pool)), resources)

    @classmethod
    def alone(cls, settings: Settings) -> Self:
        return cls(settings, httpx2.AsyncClient(transport=Direct(), timeout=None))

    def proxy(self) -> str | None:
        """For a library with its own HTTP: the URL that records it under the present call."""
        if not self.resources:
            return None
        return variables(self.settings, self.resources.masker, passage.get().ticket)["https_proxy"]


def built_in(own: ToolSettings, host: Host) -> Any:
    return import_module(f"{__package__}.{own.builtin}").server(own, host)
