"""The log by itself: idempotent appends, fencing, the hash chain and content stored once."""

import json
from hashlib import sha256

import duckdb
import pytest
from missionlog.events import model
from missionlog.events.errors import ConflictError, LogError
from missionlog.events.log import Log
from missionlog.events.requests import Append, Find
from missionlog.events.rows import seal
from rig import chain, contents, rig

TEXT = model.Value(format="text", inline='한글 \0 "quoted" \\')
REGISTERED = model.MissionRegistered(title="", text=TEXT, workflow=TEXT)
ASSIGNED = model.StepAssigned(path="a#1", agent="a", text=TEXT, timeout=1, retries=0, settings=TEXT)
COMPLETED = model.StepCompleted(path="a#1", output=TEXT)


def append(*events, lease=None):
    return Append("m", list(map(seal, events)), {}, {}, lease, True)


@pytest.fixture
def log(tmp_path):
    opened = Log(tmp_path)
    opened.stage(append(REGISTERED, model.MissionStarted(), ASSIGNED), False)
    opened.commit()
    yield opened
    opened.close()


@pytest.mark.parametrize("indexed", [False, True])
def test_an_append_sent_again_after_a_restart_is_stored_once(log, tmp_path, indexed):
    request = append(COMPLETED, model.MissionCompleted(), lease=("a#1", 3))
    receipt = log.stage(request, False)
    log.commit()
    rows = log.read("m")
    if indexed:
        log.index()
    log.close()
    reopened = Log(tmp_path)
    assert (reopened.stage(request, True), reopened.commit()) == (receipt, [])
    assert reopened.find(Find())[0] == 1
    assert reopened.read("m") == rows
    reopened.close()


def test_a_step_takes_one_outcome_and_only_from_its_present_owner(log):
    log.stage(append(model.StepResumed(path="a#1", crashed=True), lease=("a#1", 3)), False)
    with pytest.raises(ConflictError, match="another process"):
        log.stage(append(COMPLETED, lease=("a#1", 3)), False)
    log.stage(append(COMPLETED, lease=("a#1", 4)), False)
    with pytest.raises(ConflictError):
        log.stage(append(model.StepCancelled(path="a#1")), False)
    assert [row.type for row in log.commit()] == ["StepResumed", "StepCompleted"]


def test_the_hash_chain_is_as_the_docs_say(log, tmp_path):
    log.index()
    log.close()
    with duckdb.connect(tmp_path / "log.duckdb") as db:
        rows = db.execute(
            "SELECT hash, digest, salt, payload, format, mission, seq, time, type, path, key,"
            " ordinal, agent, cause FROM log ORDER BY seq"
        ).fetchall()
    previous = ""
    for stored, digest, salt, payload, version, *envelope in rows:
        assert digest == sha256(salt + payload.encode()).digest()
        fields = [version, previous, *envelope, digest.hex()]
        text = json.dumps(fields, separators=(",", ":"), ensure_ascii=False)
        previous = sha256(text.encode()).hexdigest()
        assert stored.hex() == previous
    assert len(rows) == 3


def test_a_newer_format_is_refused_untouched(log, tmp_path):
    log.close()
    with duckdb.connect(tmp_path / "log.duckdb") as db:
        db.execute("UPDATE meta SET format = 99")
    with pytest.raises(LogError, match="newer Missionlog"):
        Log(tmp_path)


async def test_large_content_is_stored_once(tmp_path):
    text = "the same long text " * 1000
    async with rig(tmp_path, a=lambda ctx: ctx.mission, b=lambda ctx: ctx.inputs["a"]) as live:
        for _ in range(3):
            assert contents(await live.run(chain("a", "b", text=text)))["b"] == text
        [(count, size)] = live.scribe._log.store._all(
            "SELECT count(*), sum(octet_length(data)) FROM content"
        )
    assert count == 1 and size < 200


async def test_a_mission_too_long_for_memory_is_read_from_disk(tmp_path):
    async def agent(ctx):
        return len({await ctx.random() for _ in range(600)})

    async with rig(tmp_path, agent=agent) as live:
        body = await live.run(chain("agent"))
        events = await live.events(body["missionId"])
    assert contents(body) == {"agent": "600"}
    assert [event["seq"] for event in events] == list(range(1, 1206))
