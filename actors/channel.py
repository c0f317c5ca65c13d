"""Messages over a private socket. They cost far less than Ray calls, and keep their order."""

import asyncio
import pickle
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, cast

from . import fork_guard
from .home import Home
from .settings import Settings

_HEAD = 8  # bytes that give a message's length
_SILENCE = 8  # seconds, after which another node counts as cut off


class Channel(asyncio.Protocol):
    """Messages are pickled, so a peer needs the private folder or the run's key."""

    def __init__(self, receive: Callable[[Any], None], lost: Callable[[], None]) -> None:
        self._receive, self._lost = receive, lost
        self._buffer = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        fork_guard.mark_private(transport.get_extra_info("socket").fileno())

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= (end := _HEAD + int.from_bytes(buffer[:_HEAD])):
            message = pickle.loads(memoryview(buffer)[_HEAD:end])
            del buffer[:end]
            if not self._transport.is_closing():
                self._receive(message)

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost()

    def send(self, message: object) -> None:
        if not self._transport.is_closing():
            data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
            self._transport.writelines((len(data).to_bytes(_HEAD), data))

    def close(self) -> None:
        self._transport.close()


type Dial = Callable[[Channel], Awaitable[object]]
"""Connects a channel to the scribe, or raises `OSError`."""


def dial_home(home: Home) -> Dial:
    """For the scribe of the server that runs on this state folder."""

    async def dial(channel: Channel) -> None:
        await asyncio.get_running_loop().create_unix_connection(lambda: channel, str(home.socket()))

    return dial


def _tls(home: Home, side: int) -> ssl.SSLContext:
    """Each side accepts only the run's own certificate, which it holds too."""
    context = ssl.SSLContext(side)
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    context.load_cert_chain(home.link_key)
    context.load_verify_locations(home.link_key)
    return context


def _watch(connection: Any) -> None:
    """Have the system notice a peer that falls silent, even while this process is busy."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 2)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENCE * 1000)


def dial_scribe(settings: Settings) -> Dial:
    """From whichever node this is."""
    if not (settings.site.away and (scribe := settings.site.scribe)):
        return dial_home(settings.home)
    context = _tls(settings.home, ssl.PROTOCOL_TLS_CLIENT)

    async def dial(channel: Channel) -> None:
        connect = asyncio.get_running_loop().create_connection
        async with asyncio.timeout(3):
            transport, _ = await connect(lambda: channel, *scribe, ssl=context)
        _watch(transport.get_extra_info("socket"))

    return dial


async def listen(settings: Settings, accept: Callable[[], Channel]) -> None:
    loop = asyncio.get_running_loop()
    servers = [await loop.create_unix_server(accept, str(settings.home.socket()))]
    if scribe := settings.site.scribe:
        context = _tls(settings.home, ssl.PROTOCOL_TLS_SERVER)
        servers.append(await loop.create_server(accept, *scribe, ssl=context, reuse_address=True))
        _watch(servers[-1].sockets[0])
    await asyncio.gather(*(server.serve_forever() for server in servers))


def dial_here(accept: Callable[[], Channel]) -> Dial:
    """For a scribe in this process."""

    async def dial(channel: Channel) -> None:
        loop = asyncio.get_running_loop()
        near, far = socket.socketpair()
        await loop.connect_accepted_socket(accept, far)
        await loop.connect_accepted_socket(lambda: channel, near)

    return dial
