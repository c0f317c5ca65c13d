"""The kinds of agent, each with its settings and the function that runs it."""

import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..events.errors import InputError
from ..events.model import Effect
from .documents import BaseUrl, Command, Document, Name, Seconds
from .programs import expanded, located

type Retries = Annotated[int, Field(ge=0, le=100)]


class AgentSettings(Document):
    description: str = ""
    timeout: Seconds = 300
    retries: Retries = 0
    concurrency: int = Field(default=20_000, ge=1)
    replicas: int = Field(default=1, ge=1, le=64)
    resources: dict[str, Annotated[float, Field(ge=0.0001, le=2**50)]] = Field(default={})
    arguments: ClassVar[type[Document] | None] = None  # if its task is such a document, not text

    @field_validator("resources")
    @classmethod
    def _as_ray_takes_them(cls, resources: dict[str, float]) -> dict[str, float]:
        for name, amount in resources.items():
            if name.upper() in ("CPU", "GPU") and not name.isupper():
                raise ValueError(f"write {name.upper()} in capitals, as Ray does")
            if name in ("", "bundle", "object_store_memory"):
                raise ValueError(f"Ray has no resource '{name}' to ask for")
            if amount > 1 and amount % 1:
                raise ValueError(f"{name} must be a whole number, or less than 1")
        return resources

    def needs(self, address: str) -> dict[str, float]:
        """What a replica asks of a cluster. One that asks nothing runs beside the log."""
        return self.resources or ({} if address.endswith("/0") else {"CPU": 1})

    @cached_property
    def recorded(self) -> str:
        return self.model_dump_json(exclude={"description", "resources"})


class Equipped(AgentSettings):
    """Both lists hold servers, `server.tool` names, or patterns of them with `*`."""

    tools: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()


class PythonSettings(Equipped):
    kind: Literal["python"]
    entry: str
    tools: tuple[str, ...] = ("*",)

    @field_validator("entry")
    @classmethod
    def _names_a_function(cls, entry: str) -> str:
        if not re.fullmatch(r"\w[\w.]*:\w[\w.]*", entry):
            raise ValueError("write it as module:function, such as my_agents:shout")
        return entry


class HttpSettings(AgentSettings):
    kind: Literal["http"]
    entry: ClassVar[str] = "missionlog.actors.http_agent:run"
    url: BaseUrl
    token_env: str | None = None
    remote_agent: str | None = None
    gateway_url: BaseUrl | None = None
    results: Path | None = None


class A2aSettings(AgentSettings):
    kind: Literal["a2a"]
    entry: ClassVar[str] = "missionlog.actors.a2a_agent:run"
    url: BaseUrl
    token_env: str | None = None
    remote_agent: str | None = None


class Thinking(Equipped):
    model: Name = "default"
    instructions: str = ""
    agents: tuple[Name, ...] = ()  # offered as tools
    rounds: int = Field(default=15, ge=1, le=10_000)
    compaction: bool = True


class ReactSettings(Thinking):
    kind: Literal["react"]
    entry: ClassVar[str] = "missionlog.actors.thinking.react:run"


class CodeSettings(Thinking):
    kind: Literal["code"]
    entry: ClassVar[str] = "missionlog.actors.thinking.code:run"
    script_seconds: Seconds = 10


_PACKAGES = {"claude": "@anthropic-ai/claude-code", "gemini": "@google/gemini-cli"}


class CliSettings(AgentSettings):
    kind: Literal["cli"]
    entry: ClassVar[str] = "missionlog.actors.cli.agent:run"
    cli: Literal["claude", "gemini"] | None = None
    command: Command | None = None
    env: dict[str, str] = Field(default={})
    model: str | None = None
    instructions: str = ""
    shell: bool = False
    repeatable: bool = False
    idle_timeout: Seconds | None = None
    sandbox: bool | None = None
    readable: tuple[str, ...] = ()
    concurrency: int = Field(default=4, ge=1)

    @model_validator(mode="after")
    def _names_a_program(self) -> Self:
        if not self.cli and not self.command:
            raise ValueError("give cli (claude or gemini), or a command")
        if not self.cli and (self.model or self.shell):
            raise ValueError("model and shell go with cli")
        return self

    @property
    def effect(self) -> Effect:
        """With file tools alone, it changes nothing but a workspace that is made anew."""
        return "idempotent" if self.repeatable or (self.cli and not self.shell) else "write"

    @property
    def idle(self) -> float | None:
        return self.idle_timeout or (180 if self.cli else None)

    def words(self, folder: Path) -> list[str]:
        """The command, with the whole path of its program."""
        name, *rest = self.command or [str(self.cli)]
        if not (program := located(name, folder, expanded(self.env).get("PATH"))):
            advice = f"Install it: npm install -g {_PACKAGES[self.cli]}" if self.cli else ""
            raise InputError(f"there is no program '{name}' to run. {advice}".strip())
        return [program, *(word.replace("{folder}", str(folder)) for word in rest)]


type AnyAgent = Annotated[
    PythonSettings | HttpSettings | A2aSettings | ReactSettings | CodeSettings | CliSettings,
    Field(discriminator="kind"),
]
