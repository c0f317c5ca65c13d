"""Prices of VMs, in the one form that CB-Spider's and MC-Insight's are both given."""

import math
import re
from typing import Any, NamedTuple
from urllib.parse import quote

from ..service import Service

LICENSED = re.compile(r"(?i)windows|rhel|red hat|suse|sles|sql|\bpro\b")
_SPECIAL = re.compile(f"{LICENSED.pattern}|spot|preemptible|low priority|reserv|commit|dedicated")
_HOURS = {"hour": 1, "hr": 1, "day": 24, "month": 730}


def number(value: Any) -> float | None:
    """Both services write what they do not know as -1 or NA."""
    try:
        found = float(value)
    except TypeError, ValueError:
        return None
    return (int(found) if found.is_integer() else found) if 0 <= found < math.inf else None


class Price(NamedTuple):
    name: str
    price: float
    currency: str
    unit: str
    description: str

    @classmethod
    def of(cls, name: Any, price: Any, *rest: Any) -> Price | None:
        amount = number(price)  # a zero stands for a contract's price, not for a gift
        return cls(name, amount, *(str(t or "")[:200] for t in rest)) if name and amount else None

    @property
    def hourly(self) -> float | None:
        """If it is the plain on-demand price, with Linux."""
        hours = next((hours for word, hours in _HOURS.items() if word in self.unit.lower()), 0)
        return self.price / hours if hours and not _SPECIAL.search(self.description) else None


async def price_list(spider: Service, connection: str, region: str) -> list[Price]:
    path, found = f"/priceinfo/vm/{quote(region, safe='')}", dict[Price | None, None]()
    async for one in spider.each(path, "PriceList", ConnectionName=connection, simple="true"):
        product: Any = one.get("ProductInfo") or {}
        name = product.get("VMSpecName") or dict(product.get("VMSpecInfo") or {}).get("Name")
        terms: Any = dict(one.get("PriceInfo") or {}).get("OnDemand") or {}
        found[Price.of(name, *map(terms.get, ("Price", "Currency", "Unit", "Description")))] = None
    return list(filter(None, found))
