"""How a command reaches the missions: by a running server, the log itself, or its own server."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Generator
from contextlib import contextmanager

import httpx

from ..actors.settings import Settings
from ..gateway import AsyncClient

type Action[T] = Callable[[AsyncClient], Awaitable[T]]


def running_url(settings: Settings) -> str | None:
    """The server's address. One that is starting or stopping is waited for."""
    if url := os.environ.get("MISSIONLOG_URL"):
        return url
    while (url := settings.home.url()) is None and settings.home.owned():
        time.sleep(0.1)
    return url


def over_http[T](settings: Settings, url: str, action: Action[T]) -> T:
    token = None if os.environ.get("MISSIONLOG_URL") else settings.home.token()

    async def act() -> T:
        async with AsyncClient(url, token) as client:
            return await action(client)

    return asyncio.run(act())


def read[T](settings: Settings, action: Action[T]) -> T:
    if url := running_url(settings):
        return over_http(settings, url, action)
    return asyncio.run(_from_log(settings, action))


async def _from_log[T](settings: Settings, action: Action[T]) -> T:
    """The same routes on a scribe in this process, which starts no actor and needs no Ray."""
    from ..actors.channel import dial_here
    from ..actors.link import Link
    from ..actors.scribe import Scribe
    from ..gateway.app import build
    from ..gateway.operations import Operations

    settings.home.create()
    scribe = Scribe(settings, order=lambda _: None, resume=False)
    scribe.open()
    link = Link("gateway", dial_here(scribe.accept))
    transport = httpx.ASGITransport(build(Operations(settings, link), token=None))
    try:
        async with link.running(), AsyncClient("http://localhost", transport=transport) as client:
            return await action(client)
    finally:
        scribe.stop()


@contextmanager
def writable(settings: Settings, check: Callable[[], None] | None = None) -> Generator[str]:
    """A server's address. `check` refuses bad input before a server is started for it."""
    while not (url := running_url(settings)):
        from .server import TakenError, serving

        if check:
            check()
        try:
            with serving(settings, resume=False) as server:
                yield server.url
                return server.drain()
        except TakenError:
            continue  # another command was quicker, so use its server
    yield url


def write[T](settings: Settings, action: Action[T], check: Callable[[], None] | None = None) -> T:
    with writable(settings, check) as url:
        return over_http(settings, url, action)
