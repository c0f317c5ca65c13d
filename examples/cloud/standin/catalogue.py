"""The made-up regions, images, specs and prices, in CB-Spider's shapes."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from .wire import Json, pairs

REGIONS = {  # region: provider, place, price factor
    "ap-northeast-2": ("AWS", "Seoul", 1.25),
    "us-east-1": ("AWS", "Virginia", 1.0),
    "westus": ("AZURE", "WestUS", 1.15),
    "us-central1": ("GCP", "Iowa", 0.9),
}
IMAGES = [  # name, distribution, architecture, status
    ("ubuntu-20.04", "Ubuntu 20.04 LTS", "x86_64", "Available"),
    ("ubuntu-22.04", "Ubuntu 22.04 LTS", "arm64", "Available"),
    ("ubuntu-22.04", "Ubuntu 22.04 LTS", "x86_64", "Available"),
    ("ubuntu-24.04", "Ubuntu 24.04 LTS", "arm64", "Available"),
    ("ubuntu-24.04", "Ubuntu 24.04 LTS", "x86_64", "Available"),
    ("ubuntu-25.04", "Ubuntu 25.04", "x86_64", "Unavailable"),
    ("debian-12", "Debian 12", "x86_64", "Available"),
    ("windows-2022", "Windows Server 2022", "x86_64", "Available"),
    ("appliance", "NA", "NA", "NA"),
]


class Spec(NamedTuple):
    aws: str
    azure: str
    gcp: str
    cpus: int
    gib: int
    architecture: str
    price: float | None  # dollars an hour; None is not listed, -1 is listed as unknown
    gpus: int = 0

    def name(self, provider: str) -> str:
        return {"AZURE": self.azure, "GCP": self.gcp}.get(provider, self.aws)

    def hourly(self, region: str, factor: float = 1) -> float:
        if self.price is None or self.price < 0:
            return -1
        return round(self.price * factor * (REGIONS[region][2] if region in REGIONS else 1), 4)


SPECS = [
    Spec("m5.large", "Standard_D2s_v5", "n2-standard-2", 2, 8, "x86_64", 0.096),
    Spec("m5.xlarge", "Standard_D4s_v5", "n2-standard-4", 4, 16, "x86_64", 0.192),
    Spec("c5.xlarge", "Standard_F4s_v2", "n2-highcpu-4", 4, 8, "x86_64", 0.17),
    Spec("t2.micro", "Standard_B1s", "e2-micro", 1, 1, "x86_64", 0.012),
    Spec("t3.small", "Standard_B2ts_v2", "e2-small", 2, 2, "x86_64", 0.02),
    Spec("t3.medium", "Standard_B2s", "e2-medium", 2, 4, "x86_64", 0.04),
    Spec("t4g.small", "Standard_B2pts_v2", "t2a-small", 2, 2, "arm64", 0.016),
    Spec("t4g.medium", "Standard_B2pls_v2", "t2a-medium", 2, 4, "arm64", 0.032),
    Spec("m6g.xlarge", "Standard_D4ps_v5", "t2a-standard-4", 4, 16, "arm64", 0.152),
    Spec("g4dn.xlarge", "Standard_NC4as_T4_v3", "g2-standard-4", 4, 16, "x86_64", 0.52, 1),
    Spec("c5.large", "Standard_F2s_v2", "n2-highcpu-2", 2, 4, "x86_64", None),
    Spec("r5.2xlarge", "Standard_E8s_v5", "n2-highmem-8", 8, 64, "x86_64", -1),
]


def zones(provider: str, region: str) -> list[str]:
    if provider == "AZURE":
        return ["1", "2"]
    return [f"{region}{'-' if provider == 'GCP' else ''}{letter}" for letter in "ab"]


def regions(provider: str, _region: str) -> list[Json]:
    def named(name: str, shown: str) -> Json:
        return {"Name": name, "DisplayName": shown, "CSPDisplayName": shown}

    return [
        named(region, place)
        | {"ZoneList": [named(z, z) | {"Status": "Available"} for z in zones(provider, region)]}
        for region, (owner, place, _) in REGIONS.items()
        if owner == provider
    ]


def images(_provider: str, region: str) -> list[Json]:
    return [
        {
            "IId": dict.fromkeys(("NameId", "SystemId"), f"img-{region}-{name}-{architecture}"),
            "Name": f"img-{region}-{name}-{architecture}",
            "OSArchitecture": architecture,
            "OSPlatform": {"windows-2022": "Windows", "appliance": "NA"}.get(name, "Linux/UNIX"),
            "OSDistribution": distribution,
            "OSDiskType": "NA" if status == "NA" else "ssd",
            "OSDiskSizeGB": "-1" if status == "NA" else "30",
            "ImageStatus": status,
        }
        for name, distribution, architecture, status in IMAGES
    ]


def spec_info(spec: Spec, provider: str, region: str) -> Json:
    gpu = {"Count": "1", "Mfr": "NVIDIA", "Model": "T4", "MemSizeGB": "16", "TotalMemSizeGB": "16"}
    return {
        "Name": spec.name(provider),
        "Region": region,
        "VCpu": {"Count": str(spec.cpus), "ClockGHz": "2.5" if provider == "AWS" else "-1"},
        "MemSizeMiB": str(spec.gib * 1024),
        "DiskSizeGB": "-1",
        "KeyValueList": pairs(ProcessorInfo=f"{{SupportedArchitectures:[{spec.architecture}]}}")
        if provider == "AWS"
        else pairs(Architecture=spec.architecture),
    } | ({"Gpu": [gpu]} if spec.gpus else {})


def specs(provider: str, region: str) -> list[Json]:
    return [spec_info(spec, provider, region) for spec in SPECS]


def price_list(provider: str, region: str, simple: bool, padding: int) -> Iterator[bytes]:
    """Stream the price list. The padding comes first, so a reader that stops early gets none."""

    def entry(spec: Spec) -> bytes:
        name, price = spec.name(provider), spec.hourly(region)
        product = (
            {"VMSpecName": name} if simple else {"VMSpecInfo": spec_info(spec, provider, region)}
        )
        on_demand = {"PricingId": f"price-{name}", "Unit": "Hour", "Currency": "USD"}
        on_demand |= {"Price": "NA" if price < 0 else str(price), "Description": "On Demand Linux"}
        return json.dumps(
            {
                "ZoneName": "NA",
                "ProductInfo": {"ProductId": f"prod-{name}", **product, "CSPProductInfo": {}},
                "PriceInfo": {"OnDemand": on_demand, "CSPPriceInfo": {}},
            }
        ).encode()

    meta = {"Version": "1.0", "Description": "Made-up prices from a stand-in"}
    head = json.dumps({"Meta": meta, "CloudName": provider, "RegionName": region})
    yield head[:-1].encode() + b', "PriceList": ['
    filler = entry(Spec("padding", "padding", "padding", 1, 1, "x86_64", 99)) + b","
    for left in range(-(-padding // len(filler)), 0, -1000):
        yield filler * min(left, 1000)
    yield b",".join(entry(spec) for spec in SPECS if spec.price is not None) + b"]}"
