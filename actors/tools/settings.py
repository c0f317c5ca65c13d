"""How to reach a tool server, and what to assume of its tools."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from ...events.model import Effect
from ..documents import Command, Document, Seconds
from ..programs import secrets_in


def _server_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,99}", name):
        raise ValueError("a tool server's name holds only letters, digits, '_' and '-'")
    return name


def _server_url(url: str) -> str:
    parts = urlsplit(url)
    if not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", url) or not parts.hostname or parts.port == 0:
        raise ValueError("write a URL with no password, such as http://127.0.0.1:9000/mcp")
    return url


type ServerName = Annotated[str, AfterValidator(_server_name)]
type ServerUrl = Annotated[str, Field(max_length=4_096), AfterValidator(_server_url)]


class ToolSettings(Document):
    url: ServerUrl | None = None
    command: Command | None = None
    builtin: str | None = None  # a package beside this file, with a `server(settings, host)`
    headers: dict[str, str] = Field(default={})
    env: dict[str, str] = Field(default={})
    timeout: Seconds = 60
    approve: Literal["writes", "always", "never"] = "writes"
    effects: dict[str, Effect] = Field(default={})  # by a tool's name, or a pattern of it
    secret_arguments: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if [self.address, self.command, self.builtin].count(None) != 2:
            raise ValueError("give one of url, command and builtin")
        if (self.headers and not self.address) or (self.env and not self.command):
            raise ValueError("headers go with url, and env goes with command")
        return self

    @property
    def address(self) -> str | None:
        """Where it speaks MCP over HTTP."""
        return self.url

    def effect_of(self, tool: str, hinted: Effect) -> Effect:
        for name in (tool, *self.effects):  # its own name comes before any pattern
            if name in self.effects and fnmatchcase(tool, name):
                return self.effects[name]
        return hinted

    def asks(self, effect: Effect) -> bool:
        return self.approve == "always" or (self.approve == "writes" and effect != "read")

    def secrets(self) -> list[str]:
        return secrets_in(self.headers) + secrets_in(self.env)
