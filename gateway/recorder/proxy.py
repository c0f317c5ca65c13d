"""The server's own mitmproxy."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Any, cast

from mitmproxy.addons.core import Core
from mitmproxy.addons.next_layer import NextLayer
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.addons.tlsconfig import TlsConfig
from mitmproxy.master import Master
from mitmproxy.options import Options

from ...actors.link import Link
from ...actors.settings import Settings
from ...events.errors import MissionlogError
from . import authority
from .addon import Recorder
from .desk import Desk
from .doorman import Doorman
from .fence import Fence
from .upstream import Upstream, proxies


@asynccontextmanager
async def listening(settings: Settings, link: Link) -> AsyncGenerator[None]:
    site, masker = settings.site, settings.masker()
    master, server = cast(Any, Master(Options())), Proxyserver()
    doorman = Doorman(masker, site.run)
    own = [doorman, Recorder(Desk(link, masker), doorman.identify), Fence(doorman.identify)]
    upstream = [Upstream(named, site.nearest)] if (named := proxies()) else []
    # TlsConfig comes after the fence, which gives it the name of a checked address.
    master.addons.add(Core(), server, NextLayer(), *own, TlsConfig(), *upstream)
    master.options.update(
        listen_host="127.0.0.1",
        listen_port=site.recorder,
        confdir=str(settings.home.bundle.parent),
        ssl_verify_upstream_trusted_ca=str(authority.trusted()),
        connection_strategy="lazy",  # nothing is contacted before the request is on the log
        rawtcp=False,  # it could not be recorded
        tcp_timeout=2**31,  # a slow call is not a dead one
    )
    try:
        await server.setup_servers()
        if not server.listen_addrs():
            raise MissionlogError(f"The recorder cannot listen on port {site.recorder}.")
        await master.running()
        yield
    finally:
        await server.servers.update([])
        await master.done()
