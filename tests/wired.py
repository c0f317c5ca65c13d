"""The rig with its gateway on a real port and a real mitmproxy as its recorder."""

import asyncio
import json
import shutil
import ssl
import tempfile
from contextlib import ExitStack, asynccontextmanager
from functools import cache
from pathlib import Path

import httpx
import uvicorn
from missionlog.actors.home import Home
from missionlog.actors.link import Link
from missionlog.actors.settings import Site
from missionlog.actors.web.environment import variables
from missionlog.actors.web.tickets import Ticket
from missionlog.gateway import AsyncClient
from missionlog.gateway.recorder import authority
from missionlog.gateway.recorder.proxy import listening
from missionlog.serve.server import listen, reserved
from mitmproxy import certs
from rig import TOKEN, chain, rig

# Validating the shared RSA key takes a third of the time that `wired` needs to start.
certs.load_pem_private_key = cache(certs.load_pem_private_key)


@cache
def _authority():
    """Making a key is slow, so the tests share one."""
    folder = tempfile.TemporaryDirectory()
    authority.prepare(Home(Path(folder.name)))
    return folder


@asynccontextmanager
async def wired(folder, port=0, **agents):
    with ExitStack() as stack:
        socket = stack.enter_context(listen("127.0.0.1", port))
        url = f"http://127.0.0.1:{socket.getsockname()[1]}"
        site = Site(url, stack.enter_context(reserved("127.0.0.1", 0)), "run")
        async with rig(folder, site, **agents) as live:
            shutil.copytree(_authority().name, live.settings.home.path, dirs_exist_ok=True)
            authority.prepare(live.settings.home)
            config = uvicorn.Config(
                live.app, log_config=None, lifespan="off", timeout_graceful_shutdown=0.01
            )
            gateway = uvicorn.Server(config)
            serving = asyncio.create_task(gateway._serve([socket]))
            async with (
                Link("recorder", live.dial).running() as link,
                listening(live.settings, link),
            ):
                async with AsyncClient(url, TOKEN) as live.client_on_port:  # it can follow a stream
                    yield live
                live.crash()
            gateway.should_exit = True
            await serving


async def proxy_of(live):
    """A new mission, and the proxy address with which traffic is recorded in it."""
    mission = (await live.client.register(chain("agent_a")))["missionId"]
    ticket = Ticket("tester", mission)
    return mission, variables(live.settings, live.settings.masker(), ticket)["http_proxy"]


@asynccontextmanager
async def caller(live):
    mission, proxy = await proxy_of(live)
    trust = ssl.create_default_context(cafile=live.settings.home.bundle)
    async with httpx.AsyncClient(proxy=proxy, verify=trust, timeout=30) as http:
        http.mission = mission
        yield http


async def exchanges(live, mission):
    return (await live.client.traffic(mission))["exchanges"]


async def everything(live):
    """All that the log holds, decoded."""
    stored = []
    for mission in (await live.client.missions(limit=1000))["missions"]:
        stored += [await live.client.events(mission["missionId"])]
        stored += await exchanges(live, mission["missionId"])
    blobs = live.scribe._log.store._all("SELECT hash FROM content")
    contents = [await live.client.content(blob) for (blob,) in blobs]
    return json.dumps(stored, ensure_ascii=False).encode() + b"".join(contents)
