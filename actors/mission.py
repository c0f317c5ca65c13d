"""A mission as users write it, the same in a file and in a request."""

import base64
import binascii
import unicodedata
from collections import Counter
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from .documents import Document, Name, Seconds
from .kinds import Retries

MAX_STEPS = 1_000
MAX_EDGES = 10_000
MAX_FILES = 20_000


def file_name(name: str) -> str:
    """A name that stays inside whatever folder the file is written to."""
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or ".." in path.parts or "\0" in name or "\\" in name:
        raise ValueError(f"{name[:100]!r} is no file name: use a relative path with '/', no '..'")
    return str(path)


def _decoded(text: Any) -> bytes:
    if isinstance(text, bytes):  # YAML's !!binary
        return text
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except AttributeError, binascii.Error:
        raise ValueError("expected base64 text") from None


class Contains(Document):
    contains: str = Field(min_length=1, max_length=1_000)


class Edge(Document):
    source: Name = Field(alias="from")
    target: Name = Field(alias="to")
    when: Contains | Literal["otherwise"] | None = None
    max_visits: int | None = Field(default=None, ge=1, le=10_000)

    @field_validator("when", mode="before")
    @classmethod
    def _one_form(cls, when: Any) -> Any:
        if isinstance(when, dict):
            return Contains.model_validate(when)
        if when != "otherwise":
            raise ValueError("write `otherwise` or `{contains: TEXT}`")
        return when


class StepSpec(Document):
    agent: Name | None = None
    instructions: str = Field(default="", max_length=100_000)
    timeout: Seconds | None = None
    retries: Retries | None = None


class Workflow(Document):
    edges: tuple[Edge, ...] = Field(alias="workflow", max_length=MAX_EDGES)
    steps: dict[Name, StepSpec] = Field(default={}, max_length=MAX_STEPS)


class Attachment(Document):
    name: Annotated[str, Field(max_length=1_000), AfterValidator(file_name)]
    data: Annotated[bytes, BeforeValidator(_decoded)] = Field(alias="base64")


class Budget(Document):
    usd: float | None = Field(default=None, ge=0)
    tokens: int | None = Field(default=None, ge=0, le=10**15)
    calls: int | None = Field(default=None, ge=0, le=10**15)
    seconds: Seconds | None = None


class MissionSpec(Workflow):
    text: str = Field(alias="mission", max_length=64 << 20)
    files: list[Attachment] = Field(default=[], max_length=MAX_FILES)
    budget: Budget | None = None

    @field_validator("files")
    @classmethod
    def _distinct(cls, files: list[Attachment]) -> list[Attachment]:
        for name, count in Counter(file.name for file in files).most_common(1):
            if count > 1:
                raise ValueError(f"'{name}' is attached twice")
        # macOS decomposes names, and they then differ from what a person or a model types.
        names = [unicodedata.normalize("NFC", file.name) for file in files]
        counts = Counter(names)
        return [
            file.model_copy(update={"name": name}) if counts[name] == 1 else file
            for file, name in zip(files, names, strict=True)
        ]

    def workflow_json(self) -> str:
        return self.model_dump_json(
            include={"edges", "steps"}, by_alias=True, exclude_defaults=True
        )


def for_one(agent: str, text: str, step: str = "") -> dict[str, Any]:
    """A mission of one step."""
    step = step or agent
    workflow = [{"from": "start", "to": step}, {"from": step, "to": "end"}]
    return {"mission": text, "workflow": workflow, "steps": {step: {"agent": agent}}}
