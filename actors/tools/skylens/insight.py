"""The catalogue of MC-Insight. Whole lists are fetched, since its filters are unverified."""

import os
from collections.abc import AsyncIterator

import httpx2

from ....events import Json
from ....events.errors import ToolError
from ..cloudhawk.prices import Price
from ..kinds import SkyLensSettings
from ..service import Service
from .records import Image, Places, Spec

MAX_ITEMS = 1_000_000
_PAGE = 2_000
_OTHER_NAMES = {"ncp": "ncpvpc", "nhn": "nhncloud", "kt": "ktvpc"}


class Insight:
    def __init__(self, own: SkyLensSettings, http: httpx2.AsyncClient) -> None:
        token, url = os.environ.get(own.token_env), str(own.url).removesuffix("/api/v1")
        headers = {"Accept": "application/json"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._service = Service("MC-Insight", f"{url}/api/v1", http, headers, own.token_env)

    async def _ask(self, path: str, key: str, **query: str | int) -> Json:
        answer = await self._service.ask("GET", path, params=query)
        if key not in answer:
            raise ToolError(f"MC-Insight answered with no '{key}': {str(answer)[:300]}")
        return answer

    async def places(self) -> Places:
        places: Places = (await self._ask("/vm-spec/filters", "cloud_hierarchy"))["cloud_hierarchy"]
        usual = {other: name for name, other in _OTHER_NAMES.items()}
        return {usual.get(csp.lower(), csp.lower()): regions for csp, regions in places.items()}

    async def _each(self, path: str, csp: str, region: str) -> AsyncIterator[Json]:
        for name in filter(None, (csp, _OTHER_NAMES.get(csp))):
            seen = 0
            while seen < MAX_ITEMS:
                try:
                    page = await self._ask(
                        path, "items", csp=name, region=region, skip=seen, limit=_PAGE
                    )
                except ToolError:
                    if seen or name not in _OTHER_NAMES:
                        raise
                    break
                for item in page["items"] or ():
                    seen += 1
                    yield item
                # A short page proves nothing: the service may have a lower limit.
                if not page["items"] or seen >= (page.get("total") or MAX_ITEMS + 1):
                    break
            else:
                raise ToolError(f"MC-Insight lists over {MAX_ITEMS:,} items, or pages without end.")
            if seen:
                return

    async def images(self, csp: str, region: str) -> list[Image]:
        fields = "image_status", "os_disk_size_gb", "image_id", "os_distribution"
        fields += "os_architecture", "os_platform"
        listed = self._each("/vm-image/", csp, region)
        return [image async for one in listed if (image := Image.of(*map(one.get, fields)))]

    async def specs(self, csp: str, region: str) -> list[Spec]:
        fields = "vcpu_count", "mem_size_mib", "gpu_count", "gpu_model", "key_value_json"
        listed = self._each("/vm-spec/", csp, region)
        return [Spec.of(one["name"], *map(one.get, fields)) async for one in listed]

    async def prices(self, csp: str, region: str) -> list[Price]:
        fields = "name", "price", "currency", "unit", "price_description"
        listed = self._each("/price-info/", csp, region)
        return [price async for one in listed if (price := Price.of(*map(one.get, fields)))]
