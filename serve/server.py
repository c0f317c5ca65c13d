"""A whole server in this process: it owns the state folder, Ray, the actors and the gateway."""

import asyncio
import logging
import os
import secrets
import socket
import time
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from hashlib import sha256
from typing import Any

import httpx
from filelock import Timeout

from ..actors.channel import dial_home
from ..actors.home import Home
from ..actors.link import Link
from ..actors.logbook import Logbook
from ..actors.settings import Settings, Site
from ..events.errors import InputError, LogError, MissionlogError
from ..events.log import check_before_start
from ..events.requests import Drain
from ..gateway.guard import is_loopback
from ..gateway.recorder import authority
from ..gateway.tracing import variables
from . import driver
from .tracing import Tracing

_logger = logging.getLogger(__name__)

_PATIENCE = 20  # seconds that a stop waits for writes under way


class TakenError(InputError):
    """Another server owns the state folder."""


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def listen(host: str, port: int, shared: bool = False) -> socket.socket:
    return socket.create_server((host, port), family=_family(host), backlog=4096, reuse_port=shared)


@contextmanager
def reserved(host: str, port: int) -> Generator[int]:
    """Holds a port without listening, so that an actor can listen there, also after a crash."""
    with socket.socket(_family(host)) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind((host, port))
        except OSError as error:
            message = f"Cannot listen on {host} port {port}: {error.strerror}. Choose another."
            raise InputError(message) from None
        yield holder.getsockname()[1]


class Server:
    def __init__(self, settings: Settings, ray: Any, url: str) -> None:
        self._settings, self._ray, self.url = settings, ray, url

    def drain(self) -> None:
        """Wait until every mission here has ended or needs a person. Others may have joined."""

        async def drain() -> None:
            async with Link("command", dial_home(self._settings.home)).running() as link:
                await link.submit(Drain())
                self._settings.home.publish(None)
                await asyncio.sleep(0.1)  # for a command that has just read the address
                await link.submit(Drain())

        asyncio.run(drain())

    def watch(self) -> None:
        """Block for as long as Ray lives. Without it no actor can be restarted."""
        from .foreman import hosts

        while self._ray.get_runtime_context().get_node_id() in hosts():
            time.sleep(2)
        raise MissionlogError("Ray has stopped. Start the server again: no mission is lost.")


@contextmanager
def serving(
    settings: Settings,
    host: str = "127.0.0.1",
    port: int = 0,
    auth: bool = True,
    resume: bool = True,
    address: str | None = None,
    replicas: int | None = None,
) -> Generator[Server]:
    """Without `resume`, only the missions that are named to it run. `address` is a cluster's."""
    if not auth and (address or not is_loopback(host)):
        raise InputError("--no-auth is allowed on a loopback address only, and on no cluster.")
    home, target = settings.home, variables.target()
    tracing = target and Tracing(home, target)
    with _owning(home), ExitStack() as stack:
        if driver.sweep(home):
            _await_free(host, port)
        check_before_start(home.path)
        name = f"missionlog-{sha256(bytes(home.path) + home.masking_key()).hexdigest()[:12]}"
        site = Site(run=secrets.token_hex(8), name=name, replicas=replicas or 1)
        authority.prepare(home)
        token = home.token() if auth else None
        Logbook(home, "server", settings.masker()).listen()
        ray = None
        if address:
            ray, site = _join(stack, settings, site, address, replicas)
        port = stack.enter_context(reserved(host, port))
        url = _url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)
        public = _url(site.scribe[0], port) if site.scribe and host in ("0.0.0.0", "::") else url
        site = site._replace(gateway=public, recorder=stack.enter_context(reserved("127.0.0.1", 0)))
        settings = replace(settings, site=site)
        ray = ray or stack.enter_context(driver.private(home))
        stack.enter_context(_actors(ray, settings, resume, tracing, host, port, token))
        _await_health(url)
        home.publish(url)
        _logger.info("Serving at %s", url)
        stack.callback(home.publish, None)
        yield Server(settings, ray, url)


@contextmanager
def _owning(home: Home) -> Generator[None]:
    home.create()
    try:
        held = home.lock().acquire(timeout=0.5)
    except Timeout:
        where = f" at {url}" if (url := home.url()) else ""
        raise TakenError(f"A server already runs on {home.path}{where}.") from None
    with held:
        home.publish(None)
        yield


@contextmanager
def _actors(
    ray: Any,
    settings: Settings,
    resume: bool,
    tracing: Tracing | None,
    host: str,
    port: int,
    token: str | None,
) -> Generator[None]:
    """The actors and the gateway. Their modules import Ray, so it must have been started."""
    from ..actors.shells import Luggage
    from .foreman import Foreman

    luggage = Luggage(settings)
    if settings.site.scribe:
        from .cluster import parcel

        luggage = Luggage(
            settings, dict(os.environ), ray.cloudpickle.dumps(ray.put(parcel(settings)))
        )
    foreman = Foreman(luggage, resume)
    from . import deployment  # the actors start while Serve is imported

    logging.getLogger("ray.serve").disabled = True
    try:
        if tracing:
            tracing.start()
        deployment.deploy(luggage, host, port, token)
        foreman.await_start()
        yield
    finally:
        _logger.info("Stopping")
        with suppress(ray.exceptions.RayError, TimeoutError):
            foreman.drain(_PATIENCE)  # first, since a write may wait for a callback to the gateway
            deployment.retire(settings.site.name)
        if tracing:
            tracing.stop()
        with suppress(ray.exceptions.RayError):
            foreman.close(_PATIENCE)
        _logger.info("Stopped")


def _url(host: str, port: int) -> str:
    return str(httpx.URL(scheme="http", host=host, port=port))


def _join(
    stack: ExitStack, settings: Settings, site: Site, address: str, replicas: int | None
) -> tuple[Any, Site]:
    from .cluster import joined

    ray = stack.enter_context(joined(settings.home, address, f"{site.name}-{site.run}"))
    from . import deployment
    from .foreman import hosts

    logging.getLogger("ray.serve").disabled = True
    deployment.retire(site.name)  # the gateways of a killed server are Serve's, and live on
    here = hosts()[ray.get_runtime_context().get_node_id()]
    scribe, inner = (stack.enter_context(reserved(here, 0)) for _ in range(2))
    replicas = replicas or min(len(set(hosts().values())), 3)
    return ray, site._replace(replicas=replicas, scribe=(here, scribe), inner=_url(here, inner))


def _await_free(host: str, port: int) -> None:
    """A process of a killed server loses its mark a moment before it lets go of the port."""
    for _ in range(100):
        with suppress(InputError), reserved(host, port):
            return
        time.sleep(0.05)


def _await_health(url: str) -> None:
    with httpx.Client(trust_env=False, verify=False) as http:
        for _ in range(1_500):
            with suppress(httpx.TransportError):
                if http.get(f"{url}/health").is_success:
                    return
            time.sleep(0.02)
    raise LogError(f"The gateway at {url} did not become healthy.")
