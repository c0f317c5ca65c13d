"""What missions, checks and backups do once a state directory has lost a file."""

import asyncio
from contextlib import closing

import pytest
from missionlog.events import model
from missionlog.events.audit import backups, upkeep
from missionlog.events.audit.accepting import accept_loss
from missionlog.events.log import Log
from missionlog.events.requests import Append
from missionlog.events.rows import seal
from missionlog.events.store import Store
from missionlog.gateway import ApiError
from msgspec.structs import replace
from project import Project
from rig import chain, contents, rig

PASSWORD = "correct-horse-battery"


def define_agents(ledger, is_paused):
    async def send(line):
        ledger.append(line)

    async def hang():
        ledger.append("hang")
        await asyncio.Future()

    async def login(ctx):
        return await ctx.call("login", lambda: {"password": PASSWORD}, effect="read")

    async def child(ctx):
        await ctx.call("hang", hang)

    async def payer(ctx):
        try:
            await ctx.call("pay", send, f"pay {ctx.inputs['login']['password']}")
            if is_paused:
                await ctx.ask("child", "")
        finally:
            await ctx.call("release", send, "release")

    return {"login": login, "child": child, "payer": payer}


async def start_paused_mission(live, ledger):
    mission = await live.begin(chain("login", "payer"))
    while "hang" not in ledger:
        await asyncio.sleep(0.01)
    return mission


async def assert_missions_stay_cancelled(directory, missions):
    """No code runs, not even a `finally` block, and the open write is left for a person."""
    ledger = []
    async with rig(directory, **define_agents(ledger, is_paused=False)) as live:
        for mission in missions:
            await live.events(mission)
            assert (await live.rest(mission))["status"] == "cancelled"
        [doubt] = (await live.client.approvals())["approvals"]
        assert (doubt["call"], ledger) == ("hang", [])
        assert (await live.client.verify())["intact"]
        assert (await live.run(chain("login", "payer")))["status"] == "completed"
    assert ledger == [f"pay {PASSWORD}", "release"]


@pytest.mark.parametrize("name", ["masking.key", "secrets.sqlite", "acknowledged"])
async def test_nothing_is_repeated_after_a_loss_is_accepted(tmp_path, name):
    ledger = []
    async with rig(tmp_path, **define_agents(ledger, is_paused=True)) as live:
        missions = [await start_paused_mission(live, ledger)]
        missions.append((await live.client.register(chain("login")))["missionId"])
    (tmp_path / ".missionlog" / name).unlink()
    assert accept_loss(tmp_path / ".missionlog")[1] == missions
    await assert_missions_stay_cancelled(tmp_path, missions)


async def test_a_restore_runs_no_cleanup_code(tmp_path):
    ledger = []
    async with rig(tmp_path, **define_agents(ledger, is_paused=True)) as live:
        mission = await start_paused_mission(live, ledger)
        await live.client.backup(backup := tmp_path / "backup.tar.gz")
    (state := tmp_path / "restored/.missionlog").mkdir(parents=True)
    assert backups.restore(backup, state) == [mission]
    await assert_missions_stay_cancelled(state.parent, [mission])


@pytest.mark.parametrize("padding", ["", "stored as content " * 500])
async def test_a_fork_never_sends_the_handle_of_a_lost_secret(tmp_path, padding):
    ledger = []
    agents = define_agents(ledger, is_paused=False)
    agents["login"] = lambda ctx: {"password": PASSWORD, "padding": padding}
    async with rig(tmp_path, **agents) as live:
        parent = (await live.run(chain("login", "payer")))["missionId"]
    (tmp_path / ".missionlog/secrets.sqlite").unlink()
    accept_loss(tmp_path / ".missionlog")
    ledger.clear()
    async with rig(tmp_path, **agents) as live:
        assert "[secret:" in contents(await live.rest(parent))["login"]
        fork = await live.client.fork(parent, 60, at="payer")
        assert (fork["status"], ledger) == ("failed", [])
        assert "was lost with secrets.sqlite" in fork["error"]


async def test_missions_resume_when_only_the_signing_key_is_lost(tmp_path):
    ledger = []
    async with rig(tmp_path, **define_agents(ledger, is_paused=True)) as live:
        await live.run(chain("login"))
        mission = await start_paused_mission(live, ledger)
    (tmp_path / ".missionlog/signing.key").unlink()
    assert accept_loss(tmp_path / ".missionlog")[1] == []
    ledger.clear()
    async with rig(tmp_path, **define_agents(ledger, is_paused=True)) as live:
        assert (await live.rest(mission))["status"] == "waiting"
        assert (await live.settle("result"))["status"] == "completed"
        assert (await live.client.verify())["intact"]
    assert ledger == ["release"]


@pytest.mark.parametrize("name", ["signing.key", "secrets.sqlite", "log.duckdb.wal"])
async def test_a_running_server_neither_verifies_nor_backs_up_after_a_loss(tmp_path, name):
    async with rig(tmp_path, agent=lambda ctx: "done") as live:
        await live.run(chain("agent"))
        (tmp_path / ".missionlog" / name).unlink()
        for request in (live.client.verify(), live.client.backup(tmp_path / "backup.tar.gz")):
            with pytest.raises(ApiError, match=rf"\.missionlog is refused: .*{name}"):
                await request


def test_commands_refuse_the_directory_and_accept_the_loss(tmp_path):
    project = Project(tmp_path)
    (state := tmp_path / ".missionlog").mkdir()
    Log(state).close()
    (state / "secrets.sqlite").unlink()
    for command in ("up", "verify"):
        error = project.json(command, status=1)["error"]
        assert "secrets.sqlite is missing" in error and "missionlog accept-loss" in error
    losses = [{"file": "secrets.sqlite", "problem": "is missing"}]
    assert project.json("accept-loss") == {"losses": losses, "cancelled": []}
    assert project.json("verify")["intact"]


async def test_a_large_commit_during_a_snapshot_leaves_the_copy_readable(tmp_path, monkeypatch):
    """DuckDB would write over 122,880 rows straight to the main file, which is copied already."""
    text, row_count = model.Value(format="text", inline=""), 130_000
    registered = seal(model.MissionRegistered(title="", text=text, workflow=text))
    (copy := tmp_path / "copy").mkdir()

    async def copy_then_commit(function, *args, **kwargs):
        result = function(*args, **kwargs)
        rows = [replace(first, position=index + 2, seq=index + 2) for index in range(row_count)]
        log.store.write(rows, {}, b"")
        return result

    with closing(Log(tmp_path)) as log:
        log.stage(Append("m", [registered], {}, {}, None, True), False)
        [first] = log.commit()
        monkeypatch.setattr(asyncio, "to_thread", copy_then_commit)
        await upkeep.snapshot(log, copy)
    with closing(Store(copy / "log.duckdb")) as store:
        query = "SELECT count(DISTINCT position), count(DISTINCT payload) FROM log"
        assert store.db.execute(query).fetchall() == [(row_count + 1, 1)]
