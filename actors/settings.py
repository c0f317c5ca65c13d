"""`missionlog.yaml` and `.env`: which agents exist, and where the state is kept."""

import logging
import os
import re
import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from pydantic import Field, model_validator

from ..events.errors import InputError
from ..events.masking import Masker
from ..events.model import StepAssigned
from ..events.secret_detection import is_secret_variable
from ..events.writer import Writer
from . import documents, parsing
from .cloud.agents import first, implied_agents, implied_tools
from .documents import Document, Name
from .home import Home
from .kinds import (
    A2aSettings,
    AnyAgent,
    CliSettings,
    CodeSettings,
    Equipped,
    HttpSettings,
    PythonSettings,
    ReactSettings,
    Thinking,
)
from .models.settings import ModelSettings, model_in_environment
from .programs import secrets_in
from .tools.kinds import AnyTools
from .tools.settings import ServerName, ToolSettings

# Honeycomb's key is its "team", and Uptrace's is in a "dsn". Other headers name datasets and such.
_OTLP_CREDENTIAL = re.compile("(?i)auth|key|token|secret|passw|credential|cookie|team|dsn")
_log = logging.getLogger(__name__)


def _built_in(function: str, description: str = "", **more: Any) -> PythonSettings:
    entry = f"missionlog.actors.builtin_agents:{function}"
    return PythonSettings(kind="python", entry=entry, description=description, **more)


_BUILT_IN: dict[str, AnyAgent] = {
    "agent_a": _built_in("agent_a", "Sends the prompt to agent_b"),
    "agent_b": _built_in("agent_b", "Picks a tool for the prompt, and calls it"),
    "widgets": _built_in("widgets", "Shows the four sample widgets, with no model"),
    "chat": ReactSettings(kind="react", tools=("*",), description="Answers, with every tool"),
    "code": CodeSettings(kind="code", tools=("*",), description="Answers by writing Python"),
}
_CLIS = {  # each exists if it is on the PATH
    "claude": CliSettings(kind="cli", cli="claude", description="Claude Code"),
    "gemini": CliSettings(kind="cli", cli="gemini", description="Gemini CLI"),
}
_REMOTE = HttpSettings, A2aSettings
RECORDING, COMMANDED, CALLER = "missionlog.record", "missionlog.command", "missionlog.call"
_INTERNAL = {
    RECORDING: _built_in("recording", timeout=366 * 86_400),
    COMMANDED: _built_in("commanded", timeout=366 * 86_400),
    CALLER: _built_in("caller", timeout=366 * 86_400),
}


class _File(Document):
    models: dict[Name, ModelSettings] = Field(default={})
    tools: dict[ServerName, AnyTools] = Field(default={"samples": ToolSettings(builtin="samples")})
    agents: dict[Name, AnyAgent] = Field(default={})
    relay_folder: Path | None = None

    @cached_property
    def servers(self) -> dict[str, ToolSettings]:
        implied = implied_tools(self.tools)
        return self.tools | {name: own for name, own in implied.items() if name not in self.tools}

    @cached_property
    def team(self) -> dict[str, AnyAgent]:
        found = {name: agent for name, agent in _CLIS.items() if shutil.which(name)}
        return _BUILT_IN | found | implied_agents(self.servers) | self.agents

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        for name, agent in self.agents.items():
            uses: list[tuple[str, str, list[str]]] = []
            if isinstance(agent, Equipped):
                servers = {one.partition(".")[0] for one in (*agent.tools, *agent.hide)}
                uses += [("tool server", one, [*self.servers]) for one in servers if "*" not in one]
            if isinstance(agent, Thinking):
                uses += [("model", agent.model, ["default", *self.models])]
                uses += [("agent", one, [*_CLIS, *self.team]) for one in agent.agents]
            for what, used, known in uses:
                if used not in known:
                    hint = documents.nearest(used, set(known))
                    raise ValueError(f"agents.{name}: unknown {what} '{used}'. {hint}")
        return self


class Site(NamedTuple):
    """Where the parts of a running server are."""

    gateway: str = ""  # a URL
    recorder: int = 0  # a port on loopback
    run: str = ""  # random, so that a proxy credential ends with its server
    name: str = ""  # tells this server from others on its cluster, and outlasts a restart
    replicas: int = 1  # how many conductors and gateways
    # Only on a cluster:
    scribe: tuple[str, int] | None = None
    inner: str = ""  # the gateway's URL for the other nodes
    away: bool = False  # this process is on one of them

    @property
    def nearest(self) -> str:
        """The URL at which this process reaches the gateway."""
        return self.inner if self.away else self.gateway


@dataclass(frozen=True)
class Settings:
    folder: Path  # where the settings file is, or would be; agents' modules are found here
    home: Home
    agents: dict[str, AnyAgent]
    models: dict[str, ModelSettings]
    tools: dict[str, ToolSettings]
    relay_folder: Path | None = None
    site: Site = field(default_factory=Site)

    def agent(self, name: str) -> AnyAgent:
        if agent := self.agents.get(name) or _INTERNAL.get(name) or _CLIS.get(name):
            return agent
        hint = documents.nearest(name, self.agents)
        raise InputError(f"Unknown agent '{name}'. {hint} Agents are set in missionlog.yaml.")

    def server_of(self, builtin: str) -> str:
        if name := first(self.tools, builtin):
            return name
        raise InputError("No cloud is set up. Set SPIDER_URL, or add a tool server of cloudhawk.")

    def model(self, name: str) -> ModelSettings:
        if name in self.models:
            return self.models[name]
        if name == "default":
            return model_in_environment()
        raise InputError(f"Unknown model '{name}'. {documents.nearest(name, self.models)}")

    def check(self, name: str, model: str | None = None) -> None:
        """Refuse an agent that cannot work, before anything is stored for it."""
        if isinstance(agent := self.agent(name), Thinking):
            self.model(model or agent.model).key()
        elif model and isinstance(agent, PythonSettings):
            self.model(model).key()
        elif isinstance(agent, CliSettings):
            try:
                agent.words(self.folder)
            except InputError as error:
                raise InputError(f"Agent '{name}' cannot start: {error}") from None

    def assign(
        self,
        writer: Writer,
        agent: str,
        timeout: float | None = None,
        retries: int | None = None,
        **fields: Any,
    ) -> StepAssigned:
        """The event that gives a step to an agent, under the step's limits or else the agent's."""
        own = self.agent(agent)
        return StepAssigned(
            agent=agent,
            timeout=timeout or own.timeout,
            retries=own.retries if retries is None else retries,
            settings=writer.pack_json(own.recorded),
            **fields,
        )

    def masker(self) -> Masker:
        """A masker that knows the token and the secrets in the environment."""
        masker = Masker(self.home.masking_key())
        named = {a.token_env for a in self.agents.values() if isinstance(a, _REMOTE)}
        named |= {model.api_key_env for model in self.models.values()}
        given = [os.environ.get(name, "") for name in named if name]
        given += [secret for tool in self.tools.values() for secret in tool.secrets()]
        clis = (agent for agent in self.agents.values() if agent.kind == "cli")
        given += [secret for agent in clis for secret in secrets_in(agent.env)]
        masker.learn(map(os.fsencode, [self.home.token(), *given, *environment_secrets()]))
        return masker


def environment_secrets() -> list[str]:
    named = [value for name, value in os.environ.items() if is_secret_variable(name)]
    lists = (os.environ.get(f"OTEL_EXPORTER_OTLP_{kind}HEADERS", "") for kind in ("", "TRACES_"))
    headers = (pair.partition("=") for one in lists for pair in one.split(","))
    values = [value.strip() for name, _, value in headers if _OTLP_CREDENTIAL.search(name)]
    return [*named, *(unquote(value).rpartition(" ")[2] for value in values if value)]


def load(config: Path | None = None) -> Settings:
    path = config or Path("missionlog.yaml")
    folder = path.absolute().parent
    for optional in [folder / ".env"] if config else [folder / ".env", path]:
        if hint := parsing.misnamed(optional):
            _log.warning("%s was not found. %s", optional, hint)
    parsing.load_variables(folder / ".env")
    home = Home(Path(os.environ.get("MISSIONLOG_HOME") or folder / ".missionlog").absolute())
    file = _read(path) if config or path.exists() else _File()
    relay_folder = file.relay_folder and folder / file.relay_folder
    return Settings(folder, home, file.team, file.models, file.servers, relay_folder)


def _read(path: Path) -> _File:
    return _File.check(parsing.read(path) or {}, str(path))


def agents_in(path: Path) -> dict[str, AnyAgent]:
    return _read(path).agents
