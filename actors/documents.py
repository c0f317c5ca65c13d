"""Checks what users write against a model, and says plainly what is wrong with it."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, Self, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from ..events.errors import MalformedError

type Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$", max_length=100)]
type Seconds = Annotated[float, Field(gt=0, le=366 * 86_400)]


def _base_url(url: str) -> str:
    if "://" not in url:
        raise ValueError("write a URL that starts with http:// or https://")
    if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        raise ValueError("write a URL with no password or query, such as http://127.0.0.1:8002")
    return url.rstrip("/")


def _words(command: object) -> object:
    if isinstance(command, str):
        raise ValueError("write it as a list, such as [npx, some-program]")
    return command


type BaseUrl = Annotated[str, AfterValidator(_base_url)]
type Command = Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_words)]


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the closest of the known names, or else lists them."""
    known = sorted(known)
    if close := get_close_matches(name[:100], known, 1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(known[:30])}." if known else "There are none."


@cache
def _keys(model: type[BaseModel]) -> set[str]:
    return {field.alias or name for name, field in model.model_fields.items()}


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        fields = cast(dict[str, Any], data)
        if unknown := fields.keys() - (known := _keys(cls)):
            key = str(min(unknown, key=str))[:100]
            raise ValueError(f"unknown key '{key}'. {nearest(key, known)}")
        return {key: value for key, value in fields.items() if value is not None}

    @classmethod
    def check(cls, data: object, source: str) -> Self:
        return check(cls, data, source)


def check[Model: BaseModel](model: type[Model], data: object, source: str) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise MalformedError(f"{source}: {explain(error.errors()[0])}") from None


def explain(problem: Any) -> str:
    """One of Pydantic's errors as a sentence."""
    place = ".".join(str(part)[:100] for part in problem["loc"] if part != "[key]")
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "string_pattern_mismatch" and "\\w[" in message:
        message = "a name holds only letters, digits, '_', '.' and '-'"
    elif problem["type"] == "union_tag_not_found":
        message = "the key 'kind' is missing"
    elif problem["type"] in ("model_type", "model_attributes_type"):
        message = "expected keys with values" + ", but it is empty" * (problem["input"] is None)
    return f"{place}: {message}" if place else message
