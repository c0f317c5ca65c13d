"""The values that events carry."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Value(Frozen):
    """Masked text, or JSON as text. A small one is inline; a large one is stored under `blob`."""

    format: Literal["text", "json"]
    inline: str | None = None
    blob: str | None = None
    # It is a call's result that `exact_json.load_tagged` must decode.
    tagged: bool = Field(default=False, exclude_if=lambda tagged: not tagged)


class File(Frozen):
    name: str
    blob: str
    size: int


class Body(Frozen):
    """The masked and decompressed body of an HTTP message. Small text is inline."""

    inline: str | None = None
    blob: str | None = None
    size: int  # as sent
    cut: bool = False  # it is stored only up to the limit, or up to where it is damaged


class Usage(Frozen):
    model: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    usd: float | None = None  # None if the price is unknown
    estimated: bool | None = None  # the response had no final token counts


class Limits(Frozen):
    usd: float | None = None
    tokens: int | None = None
    calls: int | None = None
    seconds: float | None = None


class Failure(Frozen):
    kind: Literal["error", "fatal", "timeout", "cancelled", "crashed"]
    message: str
    details: Value | None = None  # of an exception: its class, arguments and traceback
