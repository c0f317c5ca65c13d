"""`kind: a2a`, with an agent on the official JavaScript SDK as the peer."""

import asyncio
import base64
import json

import httpx
import pytest
from missionlog.actors import a2a_agent, a2a_peer
from rig import TOKEN, attached, chain, contents
from thinkers import HERE, free_port, listening, node_program, thinking
from wired import everything, exchanges

SECRET = "the-peers-own-credential"


class Peer:
    def __init__(self, folder, url, http):
        self.folder, self.url, self.http = folder, url, http

    def rig(self, path="streaming", **more):
        own = {"kind": "a2a", "url": f"{self.url}/{path}", "token_env": "PEER_PASS", **more}
        return thinking(self.folder, agents={"peer": own}, first=first)

    async def fault(self, **faults):
        await self.http.post("/faults", json=faults)

    async def release(self):
        await self.http.post("/release")

    async def got(self, method, count=0):
        """The requests of one method, once there are this many."""
        while True:
            requests = (await self.http.get("/state")).json()["requests"]
            if len(found := [one for one in requests if one["method"] == method]) >= count:
                return found
            await asyncio.sleep(0.02)


async def first(ctx):
    return {"n": 1}


@pytest.fixture(params=[pytest.param("javascript", marks=pytest.mark.vendor_cli)])
async def peer(tmp_path, monkeypatch):
    node_program("../@a2a-js/sdk")
    monkeypatch.setenv("PEER_PASS", SECRET)
    async with (
        listening(tmp_path, free_port(), "node", HERE / "node/a2a-peer.mjs") as url,
        httpx.AsyncClient(base_url=url, trust_env=False) as http,
    ):
        yield Peer(tmp_path, url, http)


async def calls(live, mission):
    return [e["name"].split()[0] for e in await live.events(mission) if e["type"] == "CallStarted"]


async def assert_replays(live, mission):
    report = await live.client.replay(mission)
    assert (report["difference"], report["not_run"]) == (None, [])


async def test_it_sends_all_that_a_step_has_and_keeps_secrets_out_of_the_log(peer):
    files = {"a.txt": "plain", "b.json": '{"password": "hunter2hunter2"}'}
    steps = {"peer": {"instructions": "Be brief."}}
    async with peer.rig() as live:
        body = await live.run(chain("first", "peer", files=attached(files), steps=steps))
        found, log = await exchanges(live, body["missionId"]), await everything(live)
    [sent] = await peer.got("SendMessage")
    text, plain, private = sent["params"]["message"]["parts"]
    assert text["text"] == 'go\n\nBe brief.\n\n<input name="first">\n{"n": 1}\n</input>'
    assert contents(body)["peer"] == text["text"].upper()
    assert [base64.b64decode(part["raw"]).decode() for part in (plain, private)] == [
        *files.values()
    ]
    assert private["raw"].encode() not in log
    assert sent["authorization"] == f"Bearer {SECRET}"
    assert [(one["to"], one["kind"]) for one in found[:2]] == [
        ("peer", "other"),
        ("peer", "prompt"),
    ]
    assert all(one["url"].startswith(peer.url) for one in found)  # the card names another port
    assert SECRET.encode() not in log
    assert b"hunter2" not in log


async def test_answers_become_outputs_and_files_and_replay_without_the_peer(peer):
    async with peer.rig() as live:
        bodies = [await live.run(chain("peer", text=text)) for text in ("reply", "data", "files")]
        reply, data, files = (contents(body)["peer"] for body in bodies)
        assert (reply, files) == ("at once", "Here they are.")
        assert data == '{"items": ["a"], "total": 3}'
        listed = (await live.operations.files(bodies[2]["missionId"]))["files"]
        saved = {one["name"]: await live.client.content(one["blob"]) for one in listed}
        assert saved == {"out/a.txt": b"one two", "file-2": b"three"}
        await peer.fault(SendMessage=500, GetTask=500)
        for body in bodies[1:]:
            await assert_replays(live, body["missionId"])
    assert len(await peer.got("SendMessage")) == 3


async def test_only_a_failed_task_is_tried_again_with_a_new_message(peer):
    words = {"reject": "was rejected", "ask": "asks for more input", "fail": "failed"}
    async with peer.rig(retries=1) as live:
        for word, error in words.items():
            body = await live.run(chain("peer", text=word))
            assert error in body["error"]
            assert "Which city?" in body["error"]
        await assert_replays(live, body["missionId"])
    ids = [one["params"]["message"]["messageId"] for one in await peer.got("SendMessage")]
    assert len(ids) == len(set(ids)) == 4
    assert len(await peer.got("CancelTask")) == 1


@pytest.mark.parametrize("path", ["streaming", "polled"])
async def test_after_a_crash_it_awaits_the_same_task(peer, path):
    async with peer.rig(path) as live:
        mission = await live.begin(chain("peer", text="hold on"))
        await peer.got("GetTask", 1)
    async with peer.rig(path) as live:
        await peer.got("GetTask", len(await peer.got("GetTask")) + 1)
        await asyncio.sleep(1.5)  # in which the log must hardly grow
        await peer.release()
        assert contents(await live.rest(mission)) == {"peer": "HOLD ON"}
        assert await calls(live, mission) == ["a2a.card", "a2a.send", "a2a.wait", "a2a.wait"]
        assert len(await exchanges(live, mission)) <= (8 if path == "streaming" else 16)
    assert len(await peer.got("SendMessage")) == 1


async def test_it_waits_for_a_peer_that_is_away(peer, monkeypatch):
    monkeypatch.setattr(a2a_peer, "PATIENCE", 0.1)
    async with peer.rig(timeout=10) as live:
        await peer.fault(GetTask="drop")
        mission = await live.begin(chain("peer", text="hold"))
        for count, fault in enumerate((502, "garbage", "hang"), 1):
            await peer.got("GetTask", count)
            await peer.fault(GetTask=fault)
        await peer.got("GetTask", len(await peer.got("GetTask")) + 1)
        await peer.fault(SubscribeToTask="hang")
        await peer.got("SubscribeToTask", 1)
        await peer.release()
        assert contents(await live.rest(mission)) == {"peer": "HOLD"}


async def test_a_timeout_cancels_the_task_and_a_retry_begins_another(peer):
    async with peer.rig(timeout=1.5, retries=1) as live:
        body = await live.run(chain("peer", text="hold"))
        assert body["results"]["peer"]["status"] == "timeout"
        assert (await calls(live, body["missionId"])).count("a2a.cancel") == 2
        await assert_replays(live, body["missionId"])
    assert len({one["params"]["id"] for one in await peer.got("CancelTask")}) == 2
    assert (await peer.http.get("/state")).json()["held"] == 0


async def test_a_retry_awaits_a_task_that_could_not_be_cancelled(peer, monkeypatch):
    monkeypatch.setattr(a2a_peer, "FAREWELL", 0.2)
    async with peer.rig(timeout=1.5, retries=1) as live:
        await peer.fault(CancelTask="hang")
        mission = await live.begin(chain("peer", text="hold"))
        await peer.got("CancelTask", 1)
        await peer.release()
        assert contents(await live.rest(mission)) == {"peer": "HOLD"}
        await assert_replays(live, mission)
    assert len(await peer.got("SendMessage")) == 1


@pytest.mark.parametrize("during", ["SendMessage", "SubscribeToTask"])
async def test_cancelling_the_mission_cancels_the_task(peer, during):
    async with peer.rig() as live:
        await peer.fault(SendMessage="late")
        mission = await live.begin(chain("peer", text="hold"))
        await peer.got(during, 1)
        await live.client.cancel(mission)
        assert (await calls(live, mission))[-1] == "a2a.cancel"
        assert (await live.rest(mission))["in_doubt"] == 0
    assert (await peer.http.get("/state")).json()["held"] == 0


async def test_a_message_with_no_answer_is_left_to_a_person(peer, monkeypatch):
    monkeypatch.setattr(a2a_agent, "FAREWELL", 0.1)
    async with peer.rig(retries=2) as live:
        for fault in ("garbage", 503, "drop"):
            await peer.fault(SendMessage=fault)
            assert (await live.run(chain("peer")))["status"] == "waiting"
            if fault != "drop":
                assert contents(await live.settle("result", "by phone")) == {"peer": "by phone"}
        await peer.fault()
        assert contents(await live.settle("retry")) == {"peer": "GO"}
        *_, lost, again = sent = await peer.got("SendMessage")
        assert (len(sent), lost) == (4, again)
        await peer.fault(SendMessage="hang")
        body = await live.run(chain("peer", steps={"peer": {"timeout": 1, "retries": 0}}))
        assert (body["status"], body["in_doubt"]) == ("failed", 1)


async def test_a_person_may_name_the_task_that_a_lost_message_began(peer):
    async with peer.rig() as live:
        await live.begin(chain("peer", text="hold this"))
        [looked, *_] = await peer.got("GetTask", 1)
        await peer.fault(SendMessage="drop")
        assert (await live.run(chain("peer")))["status"] == "waiting"
        await peer.release()
        body = await live.settle("result", {"task": {"id": looked["params"]["id"]}})
    assert contents(body) == {"peer": "HOLD THIS"}


async def test_refusals_say_what_to_do(peer, monkeypatch):
    async with peer.rig(retries=1) as live:
        for faults, error, sends in (
            ({"SendMessage": 401}, "HTTP 401. Check token_env.", 1),
            ({"SendMessage": 429}, "did not take the message", 3),
            ({"GetTask": "lost"}, "no longer knows task", 4),
        ):
            await peer.fault(**faults)
            assert error in (await live.run(chain("peer", text="hold")))["error"]
            assert len(await peer.got("SendMessage")) == sends
        await peer.fault(GetTask="damaged")
        assert "damaged" in (await live.run(chain("peer", text="hold")))["error"]
        monkeypatch.delenv("PEER_PASS")
        assert "needs a token in PEER_PASS" in (await live.run(chain("peer")))["error"]
    async with peer.rig(url=f"http://127.0.0.1:{free_port()}", token_env=None) as live:
        assert "gave no agent card" in (await live.run(chain("peer")))["error"]


async def test_one_missionlog_calls_another(tmp_path, monkeypatch):
    async def copy(ctx):
        await ctx.save("copy.txt", ctx.files["a.txt"])
        return {"heard": ctx.mission}

    monkeypatch.setenv("PEER_PASS", TOKEN)
    (far := tmp_path / "far").mkdir()
    async with thinking(far, copy=copy) as other:
        url = other.settings.site.gateway
        own = {"kind": "a2a", "url": url, "token_env": "PEER_PASS", "remote_agent": "copy"}
        await other.run(chain("copy"))  # it loads its code before the next rig replaces the module
        async with thinking(tmp_path, agents={"peer": own}) as live:
            body = await live.run(chain("peer", files=attached({"a.txt": "text"})))
            [file] = (await live.operations.files(body["missionId"]))["files"]
            assert await live.client.content(file["blob"]) == b"text"
    assert json.loads(contents(body)["peer"]) == {"heard": "go"}


async def test_beside_files_the_answer_is_the_status_and_an_internal_error_is_a_doubt(peer):
    async with peer.rig() as live:
        assert contents(await live.run(chain("peer", text="file"))) == {"peer": "Which city?"}
        await peer.fault(SendMessage="internal")
        body = await live.run(chain("peer"))
        assert (body["status"], body["in_doubt"]) == ("waiting", 1)
