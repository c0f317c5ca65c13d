"""What SkyLens is asked, and which records fit each question."""

import re
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from ...cloud.orders import Size
from ...documents import Document
from ..cloudhawk.arguments import Page
from ..cloudhawk.prices import Price
from .records import Image, Spec, words_of

type Csp = Annotated[str, StringConstraints(to_lower=True), Field(description="Such as aws")]


def _within(value: float | None, least: float | None, most: float | None = None) -> bool:
    return (not least or (value or 0) >= least) and (most is None or 0 < (value or 0) <= most)


def _has(text: str | None, words: str) -> bool:
    return all(word in (text or "").lower() for word in re.split(r"[\s-]+", words.lower()))


class OfCsp(Document):
    csp: Csp | None = None


class Regions(OfCsp, Page):
    region: str = Field(default="", description="A part of its name")


class Place(Document):
    csp: Csp
    region: str = Field(description="The cloud's name for it, such as us-east-1")


class Images(Page, Place):
    os: str = Field(default="", description="Words of its name, such as: ubuntu 24.04")
    architecture: Literal["x86_64", "arm64"] | None = None

    def fits(self, image: Image) -> bool:
        text = f" {words_of(image.os or '')}"
        named = image.id == self.os or all(f" {w}" in text for w in words_of(self.os).split())
        return named and self.architecture in (None, image.architecture)


class Specs(Page, Size, Place):
    name: str = Field(default="", description="A part of it")
    gpu_model: str = ""

    def fits(self, spec: Spec) -> bool:
        return (
            _within(spec.vcpu, self.min_vcpu, self.max_vcpu)
            and _within(spec.memory_gib, self.min_memory_gib, self.max_memory_gib)
            and _within(spec.gpus, self.min_gpus)
            and self.name.lower() in spec.name.lower()
            and _has(spec.gpu_model, self.gpu_model)
            and self.architecture in (None, spec.architecture or "x86_64")
        )


class Prices(Page, Place):
    name: str = Field(default="", description="A spec's name, or a part of it")
    currency: str = Field(default="", description="Only prices in it. None is converted")

    def fits(self, price: Price) -> bool:
        return self.name.lower() in price.name.lower() and _has(price.currency, self.currency)
