"""`builtin: skylens`: regions, images, specs and prices, in answers that fit a model's context."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from cachetools import TTLCache
from mcp.server import Server

from ....events import Json
from ....events.errors import ToolError
from ...documents import nearest
from ..cloudhawk.arguments import Nothing
from ..cloudhawk.spider import spider
from ..host import Host
from ..kinds import CloudHawkSettings, SkyLensSettings
from ..table import Entry, serving
from .insight import Insight
from .native import Native
from .questions import Images, OfCsp, Place, Prices, Regions, Specs
from .records import Catalogue, Places

_FRESH = 3_600  # seconds
_CHOICES = 40


def _choices(records: Sequence[Any], *fields: str) -> Json:
    """The commonest values of each field."""
    counts = (Counter(getattr(record, field) for record in records) for field in fields)
    return {
        field: sorted(value for value, _ in count.most_common(_CHOICES) if value is not None)
        for field, count in zip(fields, counts, strict=True)
    }


class _Lens:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._lists: TTLCache[Any, asyncio.Task[Any]] = TTLCache(48, _FRESH)

    async def _places(self, csp: str | None) -> Places:
        places = await self._catalogue.places()
        if csp and csp not in places:
            raise ToolError(f"The catalogue has no provider '{csp[:100]}'. {nearest(csp, places)}")
        return {csp: places[csp]} if csp else places

    async def _listed[T](self, fetch: Callable[[str, str], Awaitable[T]], place: Place) -> T:
        """Calls that come together share one download."""

        async def download() -> T:
            if place.region not in (regions := (await self._places(place.csp))[place.csp]):
                hint = nearest(place.region, regions)
                raise ToolError(f"The catalogue has no region '{place.region[:100]}'. {hint}")
            return await fetch(place.csp, place.region)

        key = fetch.__name__, place.csp, place.region
        task = self._lists.get(key)
        if not task or (task.done() and (task.cancelled() or task.exception())):
            task = self._lists[key] = asyncio.Task(download())
        return await asyncio.shield(task)

    async def get_supported_csp(self, asked: Nothing) -> Json:
        """List the providers in the catalogue."""
        return {"csp": sorted(await self._places(None))}

    async def get_regions(self, asked: Regions) -> Json:
        """List regions with their zones."""
        return asked.of(
            [
                {"csp": csp, "region": region, "zones": zones}
                for csp, regions in sorted((await self._places(asked.csp)).items())
                for region, zones in sorted(regions.items())
                if asked.region.lower() in region.lower()
            ]
        )

    async def get_region_filters(self, asked: OfCsp) -> Json:
        """The names of each provider's regions."""
        return {csp: sorted(regions) for csp, regions in (await self._places(asked.csp)).items()}

    async def get_vm_images(self, asked: Images) -> Json:
        """Find VM images: plain editions first, and the newest first."""
        images = set(filter(asked.fits, await self._listed(self._catalogue.images, asked)))
        return asked.of(sorted(images, key=lambda image: image.rank))

    async def get_image_filters(self, asked: Place) -> Json:
        """The values by which a region's images can be sought."""
        images = await self._listed(self._catalogue.images, asked)
        return _choices(images, "os", "architecture", "platform")

    async def get_vm_specs(self, asked: Specs) -> Json:
        """Find VM specs, the cheapest first. Prices are on demand, with Linux."""
        specs, prices = await asyncio.gather(
            self._listed(self._catalogue.specs, asked),
            self._listed(self._catalogue.prices, asked),
            return_exceptions=True,
        )
        if isinstance(specs, BaseException):
            raise specs
        found = {spec.name: spec for spec in specs if asked.fits(spec)}
        for price in () if isinstance(prices, BaseException) else prices:
            spec = found.get(price.name)
            if spec and (hourly := price.hourly) and hourly < (spec.hourly_price or hourly + 1):
                found[spec.name] = spec._replace(hourly_price=hourly, currency=price.currency)
        ranked = sorted(
            found.values(),
            key=lambda s: (not s.hourly_price, s.hourly_price, s.vcpu or 0, s.memory_gib or 0),
        )
        lack = {"note": f"No prices: {prices}"} if isinstance(prices, BaseException) else {}
        return asked.of(ranked) | lack

    async def get_spec_filters(self, asked: Place) -> Json:
        """The values by which a region's specs can be sought."""
        specs = await self._listed(self._catalogue.specs, asked)
        return _choices(specs, "vcpu", "memory_gib", "gpus", "gpu_model", "architecture")

    async def get_price_info(self, asked: Prices) -> Json:
        """List the prices of specs. One spec may have several, such as for spot or Windows."""
        listed = await self._listed(self._catalogue.prices, asked)
        prices = set(filter(asked.fits, listed))
        page = asked.of(sorted(prices, key=lambda price: (price.name != asked.name, price)))
        if asked.currency and listed and not prices:
            known = ", ".join(sorted({price.currency for price in listed}))
            page["note"] = f"This region's prices are in {known}, and none is converted."
        return page

    async def get_price_filters(self, asked: Place) -> Json:
        """The currencies and units of a region's prices."""
        return _choices(await self._listed(self._catalogue.prices, asked), "currency", "unit")


def server(own: SkyLensSettings, host: Host) -> Server[Any]:
    clouds = (one for one in host.settings.tools.values() if isinstance(one, CloudHawkSettings))
    cloud = next(clouds, None) or CloudHawkSettings(builtin="cloudhawk")
    lens = _Lens(Insight(own, host.http) if own.url else Native(spider(cloud, host.http)))
    tools = [getattr(lens, name) for name in vars(_Lens) if name.startswith("get_")]
    entries = [Entry(t.__name__, t.__doc__, t.__annotations__["asked"], t) for t in tools]
    return serving("SkyLens", entries, host)
