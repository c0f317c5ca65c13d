"""The kinds of built-in tool server, each with its settings."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

from pydantic import Field, PlainValidator, model_validator

from ..documents import BaseUrl, Seconds, nearest
from .settings import ToolSettings


class _Fronting(ToolSettings):
    """Its `url` is that of the service behind it."""

    url: BaseUrl | None = None

    @property
    def address(self) -> None:
        return None


class CloudHawkSettings(_Fronting):
    url: BaseUrl | None = Field(
        default_factory=lambda: os.environ.get("SPIDER_URL") or "http://127.0.0.1:1024/spider",
        validate_default=True,
    )
    username_env: str = "SPIDER_USERNAME"
    password_env: str = "SPIDER_PASSWORD"
    credential_env: tuple[str, ...] = ("CLOUD_*",)  # patterns of variables that a call may name
    timeout: Seconds = 1_800  # CB-Spider answers a create once the VM is up

    def secrets(self) -> list[str]:
        return [os.environ.get(self.password_env, "")]


class SkyLensSettings(_Fronting):
    url: BaseUrl | None = Field(
        default_factory=lambda: os.environ.get("INSIGHT_URL") or None, validate_default=True
    )
    token_env: str = "INSIGHT_TOKEN"
    timeout: Seconds = 900  # a cloud's own catalogue is slow

    def secrets(self) -> list[str]:
        return [os.environ.get(self.token_env, "")]


class DocSearchSettings(ToolSettings):
    path: Path
    ranking: Literal["mix", "keywords", "embeddings"] = "mix"
    model: str = Field(default="ibm-granite/granite-embedding-107m-multilingual", min_length=1)
    base_url: BaseUrl | None = None  # of an embeddings API, in place of a local model
    api_key_env: str | None = None
    timeout: Seconds = 600  # a search may spend half of it on embedding what is new

    @model_validator(mode="after")
    def _whole_api(self) -> Self:
        if self.base_url and "model" not in self.model_fields_set:
            raise ValueError("base_url needs a model, such as text-embedding-3-small")
        if self.api_key_env and not self.base_url:
            raise ValueError("api_key_env goes with base_url")
        return self

    def secrets(self) -> list[str]:
        return [os.environ.get(self.api_key_env or "", "").strip()]


class WebSearchSettings(ToolSettings):
    allow: tuple[str, ...] = ()  # hosts that may be fetched although they are not public


BUILT_IN: dict[str, type[ToolSettings]] = {
    "samples": ToolSettings,
    "cloudhawk": CloudHawkSettings,
    "skylens": SkyLensSettings,
    "docsearch": DocSearchSettings,
    "websearch": WebSearchSettings,
}


def _of_its_kind(data: object) -> ToolSettings:
    kind = cast(dict[str, Any], data).get("builtin") if isinstance(data, dict) else None
    if kind is not None and str(kind) not in BUILT_IN:
        raise ValueError(f"unknown builtin '{str(kind)[:100]}'. {nearest(str(kind), BUILT_IN)}")
    return BUILT_IN.get(str(kind), ToolSettings).model_validate(data)


type AnyTools = Annotated[ToolSettings, PlainValidator(_of_its_kind)]
