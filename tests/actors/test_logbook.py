"""The files in `logs/` hold no secret, and stay small."""

import logging
import re
import subprocess
import sys

import pytest
from missionlog.actors import logbook, settings
from missionlog.actors.logbook import Logbook
from rig import chain, rig
from thinkers import eventually

SECRET = "c0rrect-horse-battery"
KEY = f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----"


@pytest.fixture
def own(tmp_path):
    (tmp_path / "missionlog.yaml").touch()
    loaded = settings.load(tmp_path / "missionlog.yaml")
    loaded.home.create()
    return loaded


def text_of(home):
    path = home.output("agent-a-0")
    return path.read_text() if path.exists() else ""


async def printed(home, masker, text):
    with Logbook(home, "agent/a/0", masker).pipe() as pipe:
        pipe.write(f"{text}\nthe end")
    await eventually(lambda: "the end" in text_of(home))
    return text_of(home)


async def test_secrets_of_the_environment_are_masked(own, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    text = await printed(own.home, own.masker(), f"key {SECRET}, token {own.home.token()}")
    time, handle = r"\d{4}-\d\d-\d\d [\d:.]+\+00:00", r"\[secret:\w{16}\]"
    assert re.fullmatch(f"{time} key {handle}, token {handle}\n{time} the end\n", text)


@pytest.mark.parametrize(
    "line",
    [
        f"Authorization: Bearer {SECRET}",
        f'{{"password": "{SECRET}"}}',
        f"postgres://me:{SECRET}@db/shop",
        f"password={SECRET}",
        KEY,
    ],
)
async def test_secrets_are_known_by_their_patterns(own, line):
    text = await printed(own.home, own.masker(), f"before\n{line}")
    assert SECRET not in text and "[secret:" in text


@pytest.mark.parametrize("cut", [5, KEY.index(SECRET), KEY.index("-----END"), len(KEY) - 2])
async def test_a_key_that_is_printed_in_pieces_is_masked(own, cut):
    with Logbook(own.home, "agent/a/0", own.masker()).pipe() as pipe:
        print(f"before\n{KEY[:cut]}", end="", file=pipe, flush=True)
        await eventually(lambda: "before" in text_of(own.home))
        print(f"{KEY[cut:]}\nthe end", file=pipe)
    await eventually(lambda: "the end" in text_of(own.home))
    assert SECRET not in text_of(own.home)


async def test_a_secret_that_a_step_has_met_is_masked(tmp_path):
    async def a(ctx):
        await ctx.call("login", lambda: {"password": SECRET}, effect="read")

    async with rig(tmp_path, a=a) as live:
        await live.run(chain("a"))
        text = await printed(live.settings.home, live.actors["agent/a/0"]._masker, f"got {SECRET}")
    assert "got [secret:" in text


def test_a_traceback_is_masked_and_each_line_has_a_time(own):
    error = ValueError(f"https://shop/?api_key={SECRET}")
    record = logging.LogRecord("a", logging.ERROR, "", 0, "Bad", (), (ValueError, error, None))
    Logbook(own.home, "agent/a/0", own.masker()).handle(record)
    first, second = (line.split(" ", 2)[2] for line in text_of(own.home).splitlines())
    assert first == "ERROR Bad" and second.startswith("ValueError: https://shop/?api_key=[secret:")


async def test_a_child_that_never_ends_its_line_is_not_held_in_memory(own):
    with Logbook(own.home, "agent/a/0", own.masker()).pipe() as pipe:
        subprocess.run([sys.executable, "-c", "print(end='x' * 3_000_000)"], stdout=pipe)
        await eventually(lambda: text_of(own.home).count("x") >= 3_000_000 - logbook._LONGEST)


def test_one_older_file_is_kept(own, monkeypatch):
    monkeypatch.setattr(logbook, "_LARGEST", 100)
    for number in range(100):
        logbook.append(own.home, "a", b"line %04d\n" % number)
    newer, older = sorted(own.home.output("a").parent.iterdir())
    assert (newer.name, older.name) == ("a.log", "a.log.1")
    assert older.read_text() + newer.read_text() == "".join(
        f"line {number:04}\n" for number in range(88, 100)
    )
