"""Images and specs, in the one form that both catalogues give them."""

import re
from typing import Any, NamedTuple, Protocol

from ..cloudhawk.prices import Price, number

type Places = dict[str, dict[str, list[str]]]  # providers, their regions, and the zones of each

_UNKNOWN = (None, "", "NA", "~null", "-1")
_EDITION = re.compile(
    r"\b(pro|fips|eks|gke|minimal|daily|testing|sql|deep learning|gpu|byol|cvm|accelerator"
    r"|deprecated|parallelcluster)\b"
)


def words_of(name: str) -> str:
    """Clouds write one release as 22.04, 22_04 or 2204."""
    name = re.sub(r"(?<![\d.])(\d\d)[._]?(04|10)(?!\d)", r"\1.\2", name.lower())
    return re.sub(r"[^\w.]+|_", " ", re.sub(r"x86_64|\b0001-com-", "", name)).strip()


def _known(text: Any) -> str | None:
    return None if text in _UNKNOWN else str(text)[:200]


class Image(NamedTuple):
    id: str | None
    os: str | None
    architecture: str | None
    platform: str | None
    disk_gb: float | None

    @classmethod
    def of(cls, status: Any, disk: Any, *texts: Any) -> Image | None:
        id, os, architecture, platform = map(_known, texts)
        if not id or str(status).lower() == "unavailable":
            return None
        return cls(id, os, architecture and architecture.lower(), platform, number(disk))

    @property
    def rank(self) -> tuple[Any, ...]:
        """Plain editions come first, since others may cost more, and of them the newest."""
        text = words_of(self.os or "")
        version = re.search(r"\b(\d{1,4})(?:\.(\d+))?\b", text)
        major, minor = (int(version[1]), int(version[2] or 0)) if version else (0, 0)
        interim = "ubuntu" in text and (major % 2, minor) != (0, 4)  # supported for nine months
        built = max(map(int, re.findall(r"20\d{6}", text)), default=0)
        return bool(_EDITION.search(text)), interim, -major, -minor, -built, self.id


class Spec(NamedTuple):
    name: str
    vcpu: float | None
    memory_gib: float | None
    gpus: float
    gpu_model: str | None
    architecture: str | None
    hourly_price: float | None = None
    currency: str | None = None

    @classmethod
    def of(cls, name: str, vcpu: Any, mib: Any, gpus: Any, model: Any, details: Any) -> Spec:
        """Only the provider's own `details` tell the architecture."""
        text, size = str(details).lower(), number(mib)
        arm, x86 = re.search("arm64|aarch64", text), re.search(r"x86_64|\bx64|amd64", text)
        architecture = "arm64" if arm else "x86_64" if x86 else None
        memory = size and number(round(size / 1024, 2))
        return cls(name, number(vcpu), memory, number(gpus) or 0, _known(model), architecture)


class Catalogue(Protocol):
    async def places(self) -> Places: ...
    async def images(self, csp: str, region: str) -> list[Image]: ...
    async def specs(self, csp: str, region: str) -> list[Spec]: ...
    async def prices(self, csp: str, region: str) -> list[Price]: ...
