"""CB-Spider's connections, each with the provider and the region that it stands for."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ...events import Json
from ...events.errors import NotFoundError
from ..documents import nearest

type Use = Callable[[str, Json], Awaitable[Json]]  # calls a tool of one server


class Connection(NamedTuple):
    name: str
    csp: str
    region: str
    zone: str | None


def joined(configs: Json, regions: Json) -> list[Connection]:
    """A connection names a region record, and only that has the cloud's own name for it."""
    places = {
        record["RegionName"]: {
            pair["Key"].lower(): pair.get("Value") for pair in record.get("KeyValueInfoList") or ()
        }
        for record in regions.get("region") or ()
    }
    found: list[Connection] = []
    for one in configs.get("connectionconfig") or ():
        place, csp = places.get(one["RegionName"], {}), one["ProviderName"].lower()
        found.append(
            Connection(one["ConfigName"], csp, place.get("region") or "", place.get("zone"))
        )
    return found


async def listed(cloud: Use) -> list[Connection]:
    return joined(
        *await asyncio.gather(cloud("list_connection_config", {}), cloud("list_region", {}))
    )


async def resolved(cloud: Use, name: str) -> Connection:
    known = {one.name: one for one in await listed(cloud)}
    if name not in known:
        raise NotFoundError(f"There is no cloud connection '{name[:100]}'. {nearest(name, known)}")
    return known[name]
