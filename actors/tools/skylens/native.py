"""The catalogue that CB-Spider fetches from each cloud. It covers the connected regions."""

import asyncio
from typing import Any

from ....events.errors import ToolError
from ...cloud.connections import Connection, joined
from ..cloudhawk.prices import Price, price_list
from ..service import Service
from .records import Image, Places, Spec


class Native:
    def __init__(self, spider: Service) -> None:
        self._spider = spider

    async def _connections(self) -> list[Connection]:
        lists = (self._spider.ask("GET", path) for path in ("/connectionconfig", "/region"))
        return joined(*await asyncio.gather(*lists))

    async def _connection(self, csp: str, region: str) -> str:
        for one in await self._connections():
            if (one.csp, one.region) == (csp, region):
                return one.name
        raise ToolError(f"CB-Spider has no connection to {csp} {region}.")

    async def places(self) -> Places:
        places: Places = {}
        for one in await self._connections():
            zones = places.setdefault(one.csp, {}).setdefault(one.region, [])
            zones += [one.zone] if one.zone and one.zone not in zones else []
        return places

    async def images(self, csp: str, region: str) -> list[Image]:
        def image(one: Any) -> Image | None:
            # On GCP only the id, which is a URL, can start a VM.
            texts = map(one.get, ("OSDistribution", "OSArchitecture", "OSPlatform"))
            id = one["IId"].get("NameId") or one["IId"].get("SystemId")
            return Image.of(one.get("ImageStatus"), one.get("OSDiskSizeGB"), id, *texts)

        connection = await self._connection(csp, region)
        listed = self._spider.each("/vmimage", "image", ConnectionName=connection)
        return [found async for one in listed if (found := image(one))]

    async def specs(self, csp: str, region: str) -> list[Spec]:
        def spec(one: Any) -> Spec:
            gpu: Any = (one.get("Gpu") or [dict[str, str]()])[0]
            sizes = one["VCpu"]["Count"], one["MemSizeMiB"], gpu.get("Count"), gpu.get("Model")
            return Spec.of(one["Name"], *sizes, one.get("KeyValueList"))

        connection = await self._connection(csp, region)
        listed = self._spider.each("/vmspec", "vmspec", ConnectionName=connection)
        return [spec(one) async for one in listed]

    async def prices(self, csp: str, region: str) -> list[Price]:
        return await price_list(self._spider, await self._connection(csp, region), region)
