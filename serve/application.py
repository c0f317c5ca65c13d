"""Missionlog as an application for `serve run` and `serve deploy`."""

import asyncio
import subprocess
import sys
from typing import Any, cast

import ray
from pydantic import BaseModel, ConfigDict
from ray import serve

from ..actors.programs import running


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    config: str  # a path on Ray's head node
    host: str = "127.0.0.1"
    port: int = 8080  # Serve's own proxy takes 8000
    replicas: int | None = None


class Missionlog:
    """Runs `missionlog up` on the head, and is replaced by Serve when that ends."""

    async def __init__(self, given: Arguments) -> None:  # pyright: ignore
        address = cast(Any, ray).get_runtime_context().gcs_address
        options = given.model_dump(exclude_none=True) | {"address": address}
        command = [sys.executable, "-m", "missionlog.serve", "up", "--json"]
        command += [f"--{name}={value}" for name, value in options.items()]
        self._running = running(command, stdout=subprocess.PIPE)
        self._server = await self._running.__aenter__()
        assert self._server.stdout
        if not (said := await self._server.stdout.readline()).startswith(b'{"url"'):
            raise RuntimeError((said + await self._server.stdout.read()).decode())

    async def check_health(self) -> None:
        if self._server.returncode is not None:
            raise RuntimeError("Missionlog has stopped.")

    async def __del__(self) -> None:
        import psutil

        if self._server.returncode is None:
            for server in psutil.Process(self._server.pid).children():
                server.terminate()
            await asyncio.wait_for(self._server.wait(), 55)


def build(args: Arguments) -> Any:
    on_head = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}
    deployment = cast(Any, serve).deployment(
        ray_actor_options=on_head, health_check_period_s=2, graceful_shutdown_timeout_s=60
    )
    return deployment(Missionlog).bind(args)
