"""Missions, settings and .env as people and their editors save them."""

import os
import unicodedata

import pytest
from missionlog.actors import parsing, settings
from missionlog.actors.mission import MissionSpec
from missionlog.events.errors import InputError
from rig import attached, chain

MISSION = """\
mission: 빵집
workflow:
  - {from: start, to: a}
  - from: a
    to: end
    when:
      contains: REVISE
"""


def mission(folder, data, name="m.yaml"):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return MissionSpec.check(parsing.read(folder / name), name)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_ends_make_no_difference(folder, encoding, newline):
    spec = mission(folder, MISSION.replace("\n", newline).encode(encoding), "m.yaml.txt")
    assert (spec.text, spec.edges[1].when.contains) == ("빵집", "REVISE")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("REVISE", "\u201cREVISE\u201d", "line 7 has curly quotes"),
        ("REVISE", "\u2018REVISE\u2019", "line 7 has curly quotes"),
        ("REVISE", "[\u201cREVISE\u201d]", "line 7 has curly quotes"),
        ("빵집", "\u201cDo: this\u201d", "line 1. Use straight quotes"),
        ("REVISE", "REVISE\xa0", "line 7 has a no-break"),
        ("contains: ", "contains:\xa0", "line 7 has a no-break"),
        ("mission: ", "mission:\xa0", "no-break"),
        ("  ", "\xa0\xa0", "no-break"),
        ("    to", "\tto", "line 5. Use spaces"),
        ("mission", "```yaml\nmission", "Remove the ```"),
        ("빵집", "Fix issue #12 now", "# starts a comment in line 1"),
        ("빵집", "Do: this", "line 1. Put the value in quotes"),
        ("to: a", "to: ${NAME}", "line 3. Put the value in quotes"),
        ("빵집", r'"Read C:\Users\me"', "backslash twice"),
        ("빵집", r'"Read C:\code"', "backslash twice"),
        ("빵집", "\x1b[0m", "character 10 is the control code 0x1b"),
        ("workflow", "---\nworkflow", "expected a single document"),
        (MISSION, "", "it is empty"),
        (MISSION, "{\\rtf1\\ansi\n{\\fonttbl}}", "rich text"),
    ],
)
def test_a_slip_in_yaml_is_named(folder, old, new, cause):
    with pytest.raises(InputError, match=cause):
        mission(folder, MISSION.replace(old, new))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"mission": "x",\r\n}', "Remove the comma"),
        ('{"workflow": [1, ]}', "Remove the comma"),
        ('{\n// why\n"mission": "x"}', "no comments"),
        ("{\u201cmission\u201d: 1}", "straight quotes"),
        ("{'mission': 1}", "double quotes only"),
        ('{\n\xa0"mission": 1}', "no-break"),
        (r'{"mission": "C:\Users"}', "backslash twice"),
        ("```json\n{}\n```", "Remove the ```"),
        ("\r\n", "It is empty"),
    ],
)
def test_a_slip_in_json_is_named(folder, text, cause):
    with pytest.raises(InputError, match=cause):
        mission(folder, text, "m.json")


def test_prose_and_quoted_values_keep_their_typography(folder):
    fancy = "\u201cÀ\xa0revoir\u201d"
    spec = mission(folder, MISSION.replace("빵집", fancy).replace("REVISE", f'"{fancy}"'))
    assert (spec.text, spec.edges[1].when.contains) == (fancy, fancy)


def test_a_comment_may_follow_prose(folder):
    assert mission(folder, MISSION.replace("빵집", "Learn C# # soon")).text == "Learn C#"
    assert mission(folder, MISSION.replace("빵집", '"Fix #12" #soon')).text == "Fix #12"


def test_decomposed_names_are_composed_unless_they_would_collide():
    def names(*given):
        body = chain("a", files=attached(dict.fromkeys(given, "")))
        return [file.name for file in MissionSpec.check(body, "It").files]

    decomposed = unicodedata.normalize("NFD", "결과.txt")
    assert names(decomposed) == ["결과.txt"]
    assert names(decomposed, "결과.txt") == [decomposed, "결과.txt"]


def test_a_missing_file_points_to_the_one_that_was_meant(folder):
    (folder / "m.yaml.txt").touch()
    with pytest.raises(InputError, match=r"There is m\.yaml\.txt"):
        parsing.read(folder / "m.yaml")


@pytest.mark.parametrize(
    "name", ["missionlog.yml", "missionlog.yaml.txt", "Missionlog.yaml", ".env.txt"]
)
def test_misnamed_settings_are_not_passed_over_in_silence(folder, caplog, name):
    (folder / name).touch()
    settings.load()
    assert f"There is {name}: rename it" in caplog.text


@pytest.mark.parametrize(
    "text",
    ["\ufeffA_KEY=é\r\n", "export A_KEY='é'", '\n A_KEY = "é" # why', "B=é\nA_KEY=${B}\xa0"],
)
def test_the_usual_forms_of_a_variable(folder, caplog, text):
    (folder / ".env").write_bytes(text.encode())
    settings.load()
    assert (os.environ["A_KEY"], caplog.text) == ("é", "")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("set B=hush", "is not NAME=value"),
        ('$env:B="hush"', "is not NAME=value"),
        ("B: hush", "is not NAME=value"),
        ('B="hush', "is not NAME=value"),
        ("B=\u201chush\u201d", "has curly quotes"),
    ],
)
def test_an_odd_line_is_named_and_not_shown(folder, caplog, line, cause):
    (folder / ".env").write_bytes(f"# keys\n\n{line}\nA_KEY=1\n".encode())
    settings.load()
    [warning] = caplog.messages
    assert f".env: line 3 {cause}" in warning and "hush" not in warning.rpartition(".env")[2]
    assert os.environ["A_KEY"] == "1"


@pytest.mark.parametrize("data", ["B=1".encode("utf-16"), b"A=1\n" + "B=1".encode("utf-16-le")])
def test_variables_from_powershell(folder, data):
    (folder / ".env").write_bytes(data)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        settings.load()


def test_a_virtual_environment_named_env(folder):
    (folder / ".env").mkdir()
    assert settings.load().folder == folder
