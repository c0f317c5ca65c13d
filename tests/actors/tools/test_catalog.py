"""Names for models, and the settings of tools and models."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from missionlog.actors import settings
from missionlog.actors.tools.catalog import spoken
from missionlog.actors.tools.results import value_of
from missionlog.actors.tools.secrets import map_declared
from missionlog.actors.tools.settings import ToolSettings
from missionlog.events.errors import InputError
from pydantic import BaseModel, SecretStr

NAMES = st.text("a._-1한", min_size=1, max_size=5) | st.text("ab", min_size=63, max_size=70)


@given(st.lists(NAMES, unique=True))
def test_every_provider_takes_the_names_and_none_collide(names):
    said = spoken(names)
    assert len(set(said)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) for name in said)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tools: {a.b: {builtin: samples}}", "only letters"),
        ("tools: {a: {command: npx server}}", "as a list"),
        ("tools: {a: {approve: never}}", "one of url, command and builtin"),
        ("tools: {a: {url: 'localhost:9000'}}", "write a URL"),
        ("agents: {a: {kind: react, tools: [sample]}}", "Did you mean 'samples'"),
        ("agents: {a: {kind: code, model: defualt}}", "Did you mean 'default'"),
        ("agents: {a: {kind: react, agents: [caht]}}", "Did you mean 'chat'"),
        ("models: {default: {model: m, api_key: k}}", "Did you mean 'api_key_env'"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, text, cause):
    (tmp_path / "missionlog.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        settings.load(tmp_path / "missionlog.yaml")


def test_secret_arguments_are_found_behind_references_and_choices():
    class Login(BaseModel):
        user: str
        pin: SecretStr | None

    class Arguments(BaseModel):
        logins: list[Login]

    given = {"logins": [{"user": "u", "pin": "p"}]}
    changed = map_declared(given, Arguments.model_json_schema(), (), str.upper)
    assert changed == {"logins": [{"user": "u", "pin": "P"}]}


def test_only_a_wrapped_value_is_unwrapped():
    def value(text):
        content = [{"type": "text", "text": text}]
        return value_of({"content": content, "structuredContent": {"result": 5}})

    assert (value("5"), value('{"result": 5}')) == (5, {"result": 5})


def test_a_variable_that_a_server_is_given_is_a_secret_unless_it_is_a_path(monkeypatch):
    monkeypatch.setenv("MYDB", "host=db user=admin")
    own = ToolSettings(command=["x"], env={"DATABASE": "${MYDB}", "DATA": "${HOME}/data"})
    assert own.secrets() == ["host=db user=admin"]
