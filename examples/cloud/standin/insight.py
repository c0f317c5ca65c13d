"""MC-Insight's six calls, over the same catalogue."""

import json
import re
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from . import catalogue
from .wire import Json, Refusal

SUBSTRINGS = {"image_id", "image_name", "os_distribution", "name"}
RATES = [  # Linux on demand is last, so taking a name's first row gives the wrong price
    ("Spot", "Linux", 0.3),
    ("On Demand", "Windows", 1.8),
    ("On Demand", "Linux", 1.0),
]


def images(provider: str, region: str) -> Iterator[Json]:
    for image in catalogue.images(provider, region):
        yield {
            "image_id": image["Name"],
            "image_name": image["Name"],
            "os_architecture": image["OSArchitecture"],
            "os_platform": image["OSPlatform"],
            "os_distribution": image["OSDistribution"],
            "os_disk_type": image["OSDiskType"],
            "os_disk_size_gb": int(image["OSDiskSizeGB"]),
            "image_status": image["ImageStatus"],
            "key_value_json": json.dumps({"Description": image["OSDistribution"]}),
        }


def specs(provider: str, region: str) -> Iterator[Json]:
    for spec in catalogue.SPECS:
        details = (
            {"ProcessorInfo": {"SupportedArchitectures": [spec.architecture]}}
            if provider == "AWS"
            else {"Architecture": spec.architecture}
        )
        yield {
            "name": spec.name(provider),
            "vcpu_count": spec.cpus,
            "vcpu_clock_ghz": 2.5 if provider == "AWS" else -1,
            "mem_size_mib": spec.gib * 1024,
            "disk_size_gb": -1,
            "gpu_count": spec.gpus or -1,
            "gpu_mfr": "NVIDIA" if spec.gpus else "NA",
            "gpu_model": "T4" if spec.gpus else "NA",
            "gpu_mem_size_gb": 16 if spec.gpus else -1,
            "gpu_total_mem_size_gb": 16 * spec.gpus or -1,
            "key_value_json": json.dumps(details),
        }


def prices(provider: str, region: str) -> Iterator[Json]:
    for spec in catalogue.SPECS:
        for pricing, system, factor in RATES if spec.price is not None else ():
            yield {
                "name": spec.name(provider),
                "price": spec.hourly(region, factor),
                "currency": "USD",
                "unit": "Hour",
                "price_description": f"{pricing} {system} {spec.name(provider)} Instance Hour",
            }


LISTS = {"vm-image": images, "vm-spec": specs, "price-info": prices}


def fits(row: Json, key: str, wanted: str) -> bool:
    if key == "zone":
        return wanted in catalogue.zones(row["csp"].upper(), row["region"])
    if key.endswith("search_text"):
        return wanted.lower() in row.get("key_value_json", "").lower()
    if key[:4] in ("min_", "max_") and key[4:] in row:
        return row[key[4:]] >= float(wanted) if key[:4] == "min_" else row[key[4:]] <= float(wanted)
    if key not in row:
        return True
    if key in SUBSTRINGS:
        return wanted.lower() in row[key].lower()
    return str(row[key]) == ("NA" if wanted == "~null" else wanted)


def answer(method: str, path: str, query: list[tuple[str, str]]) -> Json:
    found = re.fullmatch(rf"/api/v1/({'|'.join(LISTS)})/(filters)?", path)
    if not found or method != "GET":
        raise Refusal("Not Found", 404)
    rows = [
        {"csp": provider.lower(), "region": region} | row
        for region, (provider, _, _) in catalogue.REGIONS.items()
        for row in LISTS[found[1]](provider, region)
    ]
    try:
        rows = [row for row in rows if all(fits(row, *term) for term in query if term[1])]
        for order in reversed([value for key, value in query if key == "sort"]):
            rows.sort(key=itemgetter(order.lstrip("-")), reverse=order[:1] == "-")
        skip, limit = int(dict(query).get("skip", 0)), int(dict(query).get("limit", 100))
    except (KeyError, TypeError, ValueError) as error:
        raise Refusal(f"Bad query parameter: {error}", 422) from None
    if not found[2]:
        return {"items": rows[skip:][:limit], "total": len(rows), "data_version": "20260819-000000"}
    filters: dict[str, Any] = {"cloud_hierarchy": {}}
    for row in rows:
        zones = catalogue.zones(row["csp"].upper(), row["region"])
        filters["cloud_hierarchy"].setdefault(row["csp"], {})[row["region"]] = zones
    for key in ("os_architecture", "os_platform") if found[1] == "vm-image" else ():
        filters[key] = sorted({"~null" if row[key] == "NA" else row[key] for row in rows})
    return filters
