"""Admits only callers that hold a ticket, so that the recorder is no open proxy."""
# mitmproxy leaves its headers untyped.
# pyright: reportUnknownMemberType=false, reportUnknownArgumentType=false
# pyright: reportUnknownVariableType=false

import base64
import binascii
from contextlib import suppress
from weakref import WeakKeyDictionary

from mitmproxy.connection import Client
from mitmproxy.http import HTTPFlow

from ...actors.web.tickets import HEADER, Ticket, verified
from ...events.masking import Masker
from .addon import refusal

MAX_REQUEST = 1 << 30  # it is held in memory, since it must be recorded before it leaves


class Doorman:
    def __init__(self, masker: Masker, run: str) -> None:
        self._masker, self._run = masker, run
        self._tunnels: WeakKeyDictionary[Client, Ticket] = WeakKeyDictionary()

    def _ticket(self, flow: HTTPFlow) -> Ticket | None:
        headers = flow.request.headers
        credential, basic = headers.pop(HEADER, ""), headers.pop("Proxy-Authorization", "")
        headers.pop("Proxy-Connection", None)
        if basic and not credential:
            with suppress(binascii.Error, ValueError):
                credential = base64.b64decode(basic.rpartition(" ")[2]).decode().partition(":")[2]
        ticket = verified(credential, self._masker, self._run) or self._tunnels.get(
            flow.client_conn
        )
        if ticket is None:
            reason = "it has no valid proxy credential."
            flow.response = refusal(407, reason, Proxy_Authenticate='Basic realm="Missionlog"')
        return ticket

    def http_connect(self, flow: HTTPFlow) -> None:
        if ticket := self._ticket(flow):
            self._tunnels[flow.client_conn] = ticket

    def requestheaders(self, flow: HTTPFlow) -> None:
        request = flow.request
        flow.metadata["ticket"] = ticket = self._ticket(flow)
        if ticket and ticket.tls_port:
            request.data.scheme, request.data.port = b"https", ticket.tls_port
        length = request.headers.get("content-length", "")
        if length.isdecimal() and int(length) > MAX_REQUEST:
            flow.kill()

    def websocket_message(self, flow: HTTPFlow) -> None:
        if flow.websocket:
            del flow.websocket.messages[:-1]  # or a long connection would keep them all

    @staticmethod
    def identify(flow: HTTPFlow) -> Ticket:
        return flow.metadata["ticket"]
