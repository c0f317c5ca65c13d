"""Keeps a request with a guarded ticket to public addresses, and to the hosts that it allows."""

from collections.abc import Callable
from typing import Any, Self

from mitmproxy.http import HTTPFlow
from mitmproxy.tls import TlsData

from ...actors.web.reach import OutOfReach, is_allowed, public_addresses
from ...actors.web.tickets import Ticket
from . import patches


class _Checked(str):
    """An address with its name. mitmproxy reuses a connection only if its address is equal."""

    name: str

    @classmethod
    def of(cls, name: str, address: str) -> Self:
        checked = cls(address)
        checked.name = name
        return checked

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Checked) and (str(self), self.name) == (str(other), other.name)

    def __hash__(self) -> int:
        return hash((str(self), self.name))


class Fence:
    """It follows the recorder, so that not even a name is looked up before it is on the log."""

    def __init__(self, identify: Callable[[HTTPFlow], Ticket]) -> None:
        self._identify = identify

    async def request(self, flow: HTTPFlow) -> None:
        if flow.response or flow.error or (allow := self._identify(flow).guard) is None:
            return
        # Closed first, since mitmproxy lets a flow through when a hook raises.
        route = patches.routes[flow] = patches.Route([], "its address could not be checked.")
        host, port = flow.request.host, flow.request.port
        if is_allowed(host, port, allow):
            del patches.routes[flow]
            return
        try:
            route.addresses = [_Checked.of(host, one) for one in await public_addresses(host, port)]
        except OutOfReach as error:
            route.refusal = str(error)

    def responseheaders(self, flow: HTTPFlow) -> None:
        # An error that passes for the recorder's own is believed, and is read without a limit.
        if flow in patches.routes and (response := flow.response):
            headers: Any = response.headers
            if (name := headers.get("Server", "")).startswith("mitmproxy"):
                headers["Server"] = f"remote {name}"

    def tls_start_server(self, data: TlsData) -> None:
        if isinstance(data.conn.sni, _Checked):
            data.conn.sni = data.conn.sni.name
