"""The gateway as a Ray Serve deployment."""

import asyncio
import os
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, cast

import httpx
import ray as _ray
import uvicorn
from ray import serve as _serve
from ray.serve._private import replica

from ..actors import outpost, shells
from ..actors.channel import dial_scribe
from ..actors.link import NODE, Link
from .foreman import hosts
from .server import listen

ray, serve = cast(Any, _ray), cast(Any, _serve)


class Gateway:
    """The replica listens on the port itself. Serve's proxy would be the bottleneck."""

    def __init__(self, luggage: shells.Luggage, host: str, port: int, token: str | None) -> None:
        settings = luggage.unpack()
        from ..dashboards import door
        from ..gateway.app import build, build_branch
        from ..gateway.operations import Operations

        _keep_grpc_on_loopback()
        site = settings.site
        address = f"gateway/{os.environ[NODE][:8]}" if site.away else "gateway"
        link = Link(address, dial_scribe(settings))
        operations = Operations(settings, link, _nodes)
        shells.keep_logs(settings, address, operations.masker)
        if site.away:
            app = build_branch(operations, token)
            sockets = [listen(_like(host), port, shared=True)]
        else:
            door.open_in(app := build(operations, token), site.gateway, token)
            inner = [httpx.URL(site.inner)] if site.inner else []
            sockets = [listen(host, port), *(listen(url.host, url.port or 0) for url in inner)]
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=120,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        shells.calm_collector()
        self._linked = asyncio.create_task(outpost.linked(settings, link))
        self._serving = asyncio.create_task(cast(Any, self._server)._serve(sockets))

    async def check_health(self) -> None:
        if self._linked.done() or self._serving.done():
            raise RuntimeError("The gateway has stopped.")

    async def __del__(self) -> None:
        self._server.should_exit = True
        await self._serving


def _like(host: str) -> str:
    """On another node, an address of the log's machine means that node's own."""
    with suppress(ValueError):
        if ip_address(host).is_loopback or ip_address(host).is_unspecified:
            return host
    return host if host == "localhost" else ray.util.get_node_ip_address()


def _nodes() -> list[dict[str, Any]]:
    return [
        {
            "id": node["NodeID"],
            "address": node["NodeName"],
            "alive": node["Alive"],
            "cpus": node["Resources"].get("CPU"),
        }
        for node in ray.nodes()
    ]


def _keep_grpc_on_loopback() -> None:
    """Each replica opens a gRPC port on all interfaces, and Serve has no setting for that."""
    module = cast(Any, replica)
    add_port = module.add_port_to_grpc_server

    def add_local_port(server: object, address: str) -> int:
        return add_port(server, address.replace("[::]", "127.0.0.1"))

    module.add_port_to_grpc_server = add_local_port


def _application(nodes: str, replicas: int, *given: object) -> Any:
    deployment = serve.deployment(
        ray_actor_options={"num_cpus": 0, "label_selector": {"ray.io/node-id": nodes}},
        num_replicas=replicas,
        max_replicas_per_node=1,
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.01,
    )
    return deployment(Gateway).bind(*given)


def deploy(luggage: shells.Luggage, host: str, port: int, token: str | None) -> None:
    site, given = luggage.settings.site, (luggage, host, port, token)
    serve.start(proxy_location="Disabled")
    if site.scribe and site.replicas > 1:  # these wait for nodes, and nothing waits for them
        near = ",".join(node for node, address in hosts().items() if address == site.scribe[0])
        branches = _application(f"!in({near})", site.replicas - 1, *given)
        target = serve.RunTarget(branches, f"{site.name}-branches", route_prefix=None)
        serve.run_many([target], wait_for_applications_running=False)
    here = ray.get_runtime_context().get_node_id()
    serve.run(_application(here, 1, *given), name=site.name, route_prefix=None)


def retire(name: str) -> None:
    """Answer the requests that are under way, then close the port. Serve may run other things."""
    for application in {f"{name}-branches", name}.intersection(serve.status().applications):
        serve.delete(application, _blocking=application == name)
