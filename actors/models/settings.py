"""Which model to call, where, and with which key."""

import os
from typing import Literal, NamedTuple

from pydantic import Field, field_validator

from ...events.errors import InputError
from ..documents import BaseUrl, Document, Seconds


class _Provider(NamedTuple):
    url: str
    keys: tuple[str, ...] = ()  # the variables that may hold its key
    url_variable: str = ""


_PROVIDERS = {
    "openai": _Provider("https://api.openai.com/v1", ("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
    "anthropic": _Provider("https://api.anthropic.com", ("ANTHROPIC_API_KEY",)),
    "gemini": _Provider(
        "https://generativelanguage.googleapis.com", ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    ),
    "openrouter": _Provider("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    "groq": _Provider("https://api.groq.com/openai/v1", ("GROQ_API_KEY",)),
    "ollama": _Provider("http://localhost:11434/v1"),
}


class Price(Document):
    """Dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)


class ModelSettings(Document):
    provider: Literal["openai", "anthropic", "gemini", "openrouter", "groq", "ollama"] = "openai"
    model: str = Field(min_length=1)
    base_url: BaseUrl | None = None
    api_key_env: str | None = None
    api: Literal["chat", "responses"] | None = None  # of OpenAI; by default the model decides
    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    reasoning_effort: str | None = None
    context: int | None = Field(default=None, ge=256)
    timeout: Seconds | None = None
    price: Price | None = None

    @field_validator("provider", mode="before")
    @classmethod
    def _other_name(cls, provider: object) -> object:
        return "anthropic" if provider == "claude" else provider

    @property
    def _usual_url(self) -> str:
        provider = _PROVIDERS[self.provider]
        return (os.environ.get(provider.url_variable) or provider.url).rstrip("/")

    @property
    def url(self) -> str:
        url = self.base_url or self._usual_url
        if self.provider == "anthropic":  # its SDK adds the version, and so does Google's
            return url.removesuffix("/v1")
        if self.provider == "ollama":
            return f"{url.removesuffix('/v1')}/v1"
        return url.removesuffix("/v1beta") if self.provider == "gemini" else url

    def key(self) -> str | None:
        """A provider's usual key goes to that provider's address alone."""
        usual = _PROVIDERS[self.provider].keys if self.base_url in (None, self._usual_url) else ()
        names = [self.api_key_env] if self.api_key_env else [*usual]
        key = next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)
        if not key and names and (self.api_key_env or self.url == _PROVIDERS[self.provider].url):
            raise InputError(f"Model '{self.model}' needs a key: set {names[0]} in .env.")
        if key and not (key.isascii() and key.isprintable()):
            raise InputError(f"The key in {names[0]} holds a character that no key has.")
        return key


def model_in_environment() -> ModelSettings:
    if not (name := os.environ.get("LLM_MODEL") or os.environ.get("OPENAI_MODEL")):
        raise InputError(
            "No model is set: put LLM_MODEL and LLM_API_KEY in .env,"
            " or models.default in missionlog.yaml."
        )
    given = {
        "provider": os.environ.get("LLM_PROVIDER", "").lower() or None,
        "model": name,
        "base_url": os.environ.get("LLM_BASE_URL") or None,
        "api_key_env": "LLM_API_KEY" if os.environ.get("LLM_API_KEY") else None,
    }
    return ModelSettings.check(given, "The LLM_ variables")
