"""Bundles: on another machine, and when they are bad."""

import io
import json
import zipfile

import pytest
from history import bundle_of
from hypothesis import given
from hypothesis import strategies as st
from missionlog.events import bundles
from missionlog.events.errors import InputError
from missionlog.events.likeness import alike
from missionlog.gateway import ApiError
from rig import attached, chain, contents, rig
from thinkers import HERE

OLD = (HERE / "events/format1.zip").read_bytes()


async def reader(ctx):
    return ctx.files["a.txt"].decode()


async def test_a_bundle_is_imported_once_and_can_be_forked(tmp_path):
    (there := tmp_path / "there").mkdir()
    async with rig(tmp_path, reader=reader) as live:
        body = await live.run(chain("reader", files=attached({"a.txt": "text " * 999})))
        bundle, key = await bundle_of(live, body["missionId"]), (await live.client.seal())["key"]
        unfinished = await bundle_of(
            live, (await live.client.register(chain("reader")))["missionId"]
        )
    async with rig(there, reader=reader) as live:
        assert [
            (await live.client.verify_bundle(bundle, k))["intact"] for k in (key, "0" * 64)
        ] == [True, False]
        assert [(await live.client.import_bundle(bundle))["imported"] for _ in range(2)] == [
            True,
            False,
        ]
        with pytest.raises(ApiError, match="had not ended"):
            await live.client.import_bundle(unfinished)
    async with rig(there, reader=reader) as live:
        assert await live.rest(body["missionId"]) == body
        assert contents(await live.client.fork(body["missionId"], 60, at="reader")) == contents(
            body
        )
        assert (await live.client.verify())["intact"]


def changed(change):
    with zipfile.ZipFile(io.BytesIO(OLD)) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    change(entries)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return file.getvalue()


def replaced(name, old, new):
    return lambda entries: entries.update({name: entries[name].replace(old, new)})


def cut_tail(entries):
    *kept, _ = lines = entries["events.jsonl"].splitlines()
    manifest = json.loads(entries["manifest.json"]) | {
        "events": len(kept),
        "head": json.loads(lines[-2])[5],
    }
    entries.update({"events.jsonl": b"\n".join(kept), "manifest.json": json.dumps(manifest)})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (replaced("events.jsonl", b"done", b"dune"), "Event 1 .* payload has been changed"),
        (replaced("events.jsonl", b'"keeper#1"', b'"x#1"'), "Event 3 .* envelope"),
        (cut_tail, "signature does not hold"),
        (lambda entries: entries.popitem(), "content .* is missing"),
        (lambda entries: entries.update({[*entries][-1]: b"other"}), "content .* has been changed"),
        (lambda entries: entries.update({"../outside": b""}), "'../outside' has no place"),
        (replaced("manifest.json", b'"format":', b'"format":9'), "newer Missionlog"),
        (lambda entries: entries.update({"events.jsonl": b""}), "damaged"),
        (lambda entries: entries.pop("manifest.json"), "no bundle"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_reason(change, cause):
    with pytest.raises(InputError, match=cause):
        bundles.read(changed(change))


def test_an_oversized_bundle_is_refused(monkeypatch):
    monkeypatch.setattr(bundles, "LIMIT", len(OLD) + 1)
    with pytest.raises(InputError, match="over the limit"):
        bundles.read(OLD)


@given(st.integers(0, len(OLD) - 1), st.integers(1, 255), st.booleans())
def test_damage_is_refused_or_harmless(at, flip, cut):
    damaged = OLD[:at] if cut else OLD[:at] + bytes([OLD[at] ^ flip]) + OLD[at + 1 :]
    try:
        rows = bundles.read(damaged).rows
    except InputError:
        return
    assert rows == bundles.read(OLD).rows


async def test_a_saved_file_whose_path_points_outside(tmp_path, monkeypatch):
    async def agent(ctx):
        await ctx.save("../../outside", "x")

    monkeypatch.setattr("missionlog.actors.work.file_name", str)
    async with rig(tmp_path, agent=agent) as live:
        bundle = await bundle_of(live, (await live.run(chain("agent")))["missionId"])
    with pytest.raises(InputError, match="points outside"):
        bundles.read(bundle)


async def test_a_bundle_of_format_1_opens(tmp_path):
    async with rig(tmp_path) as live:
        mission = (await live.client.import_bundle(OLD))["missionId"]
        assert "[secret:" in contents(await live.rest(mission))["keeper"]
        assert (await live.client.verify(mission))["intact"]


@pytest.mark.parametrize(
    ("present", "same"),
    [
        ("a X b", True),
        ("a [secret:fedcba9876543210] b", True),
        ("a  b", False),
        ("a X b.", False),
        ("a [secret:0123456789abcdef]! b", False),
    ],
)
def test_a_handle_stands_for_any_secret(present, same):
    assert alike("a [secret:0123456789abcdef] b", present) == same
