"""Verifying, querying, erasing and backing up the log."""

import asyncio
import csv
import getpass
import re
import shutil
from hashlib import sha256

import duckdb
import pytest
from history import past
from missionlog.events.audit import backups
from missionlog.events.audit.accepting import accept_loss
from missionlog.events.errors import InputError
from missionlog.gateway import ApiError
from rig import attached, chain, contents, rig
from scripted import call, scripted
from thinkers import HERE, SHOP, waiting
from upstream import upstream
from wired import caller, exchanges

LONG = "".join(
    sha256(bytes([n])).hexdigest() for n in range(100)
)  # it is stored, and does not shrink


async def echo(ctx):
    return await ctx.call("look", lambda: LONG, effect="read")


@pytest.mark.fuzz
async def test_every_kind_of_tampering_is_found_and_named(tmp_path):
    (clean := tmp_path / "clean").mkdir()
    async with rig(clean, echo=echo) as live:
        mission, _ = [(await live.run(chain("echo")))["missionId"] for _ in range(2)]
        sealed = await live.client.seal()
    own = f"mission = '{mission}'"
    cases = [
        (f"UPDATE log SET payload = '{{\"a\":1}}' WHERE {own} AND seq = 4", 4, "payload"),
        (f"UPDATE log SET agent = 'other' WHERE {own} AND seq = 3", 3, "envelope"),
        (f"UPDATE log SET payload = '{{}}', salt = '' WHERE {own} AND seq = 4", 4, "no erasure"),
        (f"DELETE FROM log WHERE {own} AND seq = 5", 5, "missing"),
        (f"INSERT INTO log FROM log WHERE {own} AND seq = 2", 2, "repeated"),
        (f"UPDATE log SET seq = 9 - seq WHERE {own} AND seq IN (4, 5)", 4, "out of order"),
        ("UPDATE content SET data = data || 'x'::BLOB, base = hash", 5, "content"),
        ("DELETE FROM content", 5, "content"),
        (f"DELETE FROM log WHERE {own} AND seq > 5", 6, "cut off"),
        (f"DELETE FROM log WHERE {own}", 1, "removed"),
    ]
    for number, (change, seq, words) in enumerate(cases):
        folder = shutil.copytree(clean, tmp_path / str(number))
        with duckdb.connect(folder / ".missionlog/log.duckdb") as db:
            db.execute(change)
            db.execute("DELETE FROM seals")
        (folder / ".missionlog/signing.key").unlink()
        accept_loss(folder / ".missionlog")  # so the log signs itself anew
        async with rig(folder) as live:
            flaw = (await live.client.verify(None, sealed["seal"]))["flaw"]
            if words == "removed":  # only a seal that is kept elsewhere shows this
                assert (await live.client.verify())["intact"]
                with pytest.raises(ApiError, match="another key"):
                    await live.client.verify(None, sealed["seal"], "0" * 64)
        assert (flaw["seq"], words in flaw["reason"]) == (seq, True), (change, flaw)
        assert flaw["mission"] == mission or words == "content"


async def test_an_ending_is_signed_in_its_commit_and_never_afterwards(tmp_path):
    async with rig(tmp_path, echo=echo) as live:
        await live.run(chain("echo"))
    async with rig(tmp_path) as live:
        assert (report := await live.client.verify())["intact"]
    with duckdb.connect(tmp_path / ".missionlog/log.duckdb") as db:
        db.execute("DELETE FROM seals; UPDATE meta SET indexed = 0")
    async with rig(tmp_path) as live:
        assert "no good signature" in (await live.client.verify())["flaw"]["reason"]
    (tmp_path / ".missionlog/signing.key").unlink()
    accept_loss(tmp_path / ".missionlog")
    async with rig(tmp_path) as live:
        assert not (await live.client.verify(key=report["key"]))["intact"]


async def test_the_ten_questions_and_the_three_forms(tmp_path):
    script = [call("shop__buy", item="hat"), "Done."]
    async with scripted(script) as model, past(tmp_path, model, {"shop": SHOP}) as live:
        mission = await live.begin(chain("chat", "failer", text="=1+1"))
        await live.client.approve((await waiting(live))[0]["id"])
        await live.rest(mission)
        await live.client.fork(mission, 60)
        offered = (HERE.parent / "dashboards/sql/questions.sql").read_text()
        assert offered in (HERE.parent / "docs/sql.md").read_text()
        questions = re.findall(r"^-- .*?;", (HERE.parent / "docs/sql.md").read_text(), re.S | re.M)
        answers = [(await live.client.sql(one))["rows"] for one in questions]
        query = "SELECT title, -1.5 AS n, now() AS t FROM missions LIMIT 1"
        for form in ("csv", "parquet"):
            await live.client.sql_to(query, tmp_path / f"answer.{form}")
    assert (len(answers), [bool(rows) for rows in answers].count(False)) == (10, 1)
    assert answers[0][0][1:4] == [f"{getpass.getuser()}@127.0.0.1", "approve", "shop.buy"]
    assert answers[1][0][1:] == ["chat", 2200, pytest.approx(0.007), 0]
    assert [row[3:5] for row in answers[3]] == [["shop.buy", "applied"], ["pay", "applied"]]
    with (tmp_path / "answer.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1][:2] == ["'=1+1", "-1.5"]
    assert duckdb.sql(f"SELECT title FROM '{tmp_path}/answer.parquet'").fetchall() == [("=1+1",)]


async def test_sql_reaches_no_file_and_a_runaway_is_stopped_while_missions_run(tmp_path):
    key = tmp_path / ".missionlog/masking.key"
    refused = (
        "DELETE FROM log",
        "SELECT 1; SELECT 2",
        f"COPY (SELECT 1) TO '{tmp_path}/out.csv'",
        f"FROM read_text('{key}')",
        f"FROM read_text('{key.parent}/copies/*/masking.key')",
        "WITH d AS (DELETE FROM log RETURNING *) FROM d",
        "SELEC",
    )
    async with rig(tmp_path, echo=echo) as live:
        for query in refused:
            assert (await live.http.post("/api/sql", json={"query": query})).status_code == 400, (
                query
            )
        endless = asyncio.ensure_future(
            live.client.sql("SELECT sum(range) FROM range(1000000000000000)", 2)
        )
        while not endless.done():
            assert (await live.run(chain("echo")))["status"] == "completed"
            await asyncio.sleep(0.2)
        with pytest.raises(ApiError, match="stopped after 2 s"):
            await endless
        assert (await live.client.sql("SELECT count(*) > 3 FROM steps"))["rows"] == [[True]]
    assert list(key.parent.glob("copies/*")) == []


def on_disk(folder):
    return b"".join(
        path.read_bytes() for path in (folder / ".missionlog").rglob("*") if path.is_file()
    )


async def test_erasing_leaves_nothing_on_the_disk_but_what_is_shared(tmp_path):
    held = asyncio.Event()

    async def holder(ctx):
        return await ctx.call("hold", held.wait, effect="read")

    async def agent(ctx):
        await ctx.call("log in", lambda: {"password": "correct-horse"}, effect="read")
        return ctx.mission

    files = attached({"own.txt": LONG[::-1], "shared.txt": LONG})
    async with rig(tmp_path, agent=agent, echo=echo, holder=holder) as live:
        mission = (await live.run(chain("agent", text="A private matter", files=files)))[
            "missionId"
        ]
        sharer, running = (
            (await live.run(chain("echo")))["missionId"],
            await live.begin(chain("holder")),
        )
        sealed, db = await live.client.seal(), live.scribe._log.store.db
        [(own,)] = db.execute(
            "SELECT data FROM content WHERE hash = ?", [sha256(LONG[::-1].encode()).hexdigest()]
        ).fetchall()
        [(salt,)] = db.execute("SELECT salt FROM log WHERE position = 1").fetchall()
        traces = (b"A private matter", b"correct-horse", own[100:200], salt)
        assert all(trace in on_disk(tmp_path) for trace in traces)
        with pytest.raises(ApiError, match="must have ended"):
            await live.client.erase(running)
        assert await live.client.erase(mission) == {"erased": [mission], "shared_with": [sharer]}
        assert [trace for trace in traces if trace in on_disk(tmp_path)] == []
        held.set()
        assert (await live.rest(running))["status"] == "completed"
        assert contents(await live.rest(sharer)) == {"echo": LONG}
        assert (await live.client.verify(None, sealed["seal"]))["intact"]
        for route in (
            "results",
            "history",
            "report",
            "traffic",
            "files",
            "state",
            "export",
            f"diff/{sharer}",
        ):
            assert (await live.http.get(f"/api/mission/{mission}/{route}")).status_code == 200
        assert (await live.events(mission))[-1]["type"] == "MissionErased"
        assert (await live.client.erase_before("2020-01-01"))["erased"] == []
        assert (await live.client.erase_before("2200-01-01"))["erased"] == [sharer, running]
        assert (await live.client.sql("SELECT count(*) FROM content"))["rows"] == [[0]]


async def test_a_body_that_rests_on_an_erased_one_stays_whole(tmp_path):
    async with upstream() as server, past(tmp_path) as live:
        missions = []
        for bodies in ([LONG, LONG + " more"], [LONG + " more"]):
            async with caller(live) as http:
                for body in bodies:
                    await http.post(server.url, content=body)
            await live.client.cancel(http.mission)
            missions.append(http.mission)
        await live.client.export(missions[1], tmp_path / "second.zip")
        assert (await live.client.verify_bundle((tmp_path / "second.zip").read_bytes()))["intact"]
        await live.client.erase(missions[0])
        assert (await exchanges(live, missions[1]))[0]["request"]["body"] == LONG + " more"
        assert (await live.client.verify())["intact"]


async def test_deleting_a_session_erases_it(tmp_path):
    script = [call("samples__echo", "A thought", message="A private matter"), "Done."]
    async with scripted(script) as model, past(tmp_path, model) as live:
        await live.client.preferences({"tone": "dry"})
        turn = await live.client.chat("A private matter")
        await live.client.delete_session(turn["session_id"])
        assert b"A private matter" not in on_disk(tmp_path)
        assert [one async for one in live.client.progress(turn["missionId"])][-1]["type"] == "end"
        assert len(await exchanges(live, turn["missionId"])) == 2
        await live.client.erase_before("2200-01-01")
        assert await live.client.preferences() == {"tone": "dry"}


async def test_a_backup_under_load_is_restored_with_its_secrets_and_repeats_nothing(tmp_path):
    async def keeper(ctx):
        return await ctx.call("log in", lambda: {"password": "correct-horse"}, effect="read")

    async def busy(ctx):
        while True:
            await ctx.call("look", lambda: LONG + ctx.mission, effect="read")

    def user(ctx):
        return ctx.inputs["keeper"]["password"].upper()

    (there := tmp_path / "there/.missionlog").mkdir(parents=True)
    async with rig(tmp_path, keeper=keeper, busy=busy, user=user) as live:
        done, running = await live.run(chain("keeper", "user")), await live.begin(chain("busy"))
        await live.client.backup(file := tmp_path / "backup.tar.gz")
    (cut := tmp_path / "cut.tar.gz").write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be restored"):
        backups.restore(cut, there)
    assert backups.restore(file, there) == [running]
    with pytest.raises(InputError, match="has a log already"):
        backups.restore(file, there)
    async with rig(there.parent, keeper=keeper, busy=busy, user=user) as live:
        assert (await live.client.verify())["intact"]
        fork = await live.client.fork(done["missionId"], 60, at="user")
        assert (contents(fork)["user"], (await live.rest(running))["status"]) == (
            "CORRECT-HORSE",
            "cancelled",
        )
