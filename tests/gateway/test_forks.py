"""Forks, diffs, and the state as of an event."""

import json

import pytest
from history import made, past
from missionlog.gateway import ApiError
from rig import chain, contents, edges
from scripted import call, scripted
from thinkers import SHOP, shop_calls, waiting
from upstream import upstream


async def test_a_fork_reuses_what_came_before_and_leaves_its_parent(tmp_path):
    workflow = edges("start>payer", "start>racer", "payer>b", "b>join", "racer>join", "join>end")
    async with past(tmp_path) as live:
        parent = await live.run(
            {"mission": "go", "workflow": workflow, "steps": {"b": {"agent": "shout"}}}
        )
        events, count = await live.events(first := parent["missionId"]), len(made())
        for _ in range(2):
            fork = await live.client.fork(first, 60, "k", at="b", mission="new", instructions="now")
        assert (await live.events(first), len(made())) == (events, count)
        second = fork["missionId"]
        diff, state = await live.client.diff(first, second), await live.client.state(second)
        assert (await live.client.diff(first, first))["identical"]
        report = await live.client.replay(second)
        other = await live.client.fork(second, 60, at="b", agent="join")
        with pytest.raises(ApiError, match="Did you mean 'payer'"):
            await live.client.fork(first, at="payr")
        assert (await live.client.verify())["missions"] == 3
    joined = json.loads(contents(fork)["join"])
    assert joined == {"b": "NEW NOW", "racer": json.loads(contents(parent)["racer"])}
    assert (sorted(fork["reused"]), state["parent"]) == (["payer#1", "racer#1"], first)
    assert (diff["divergence"]["step"], diff["divergence"]["change"]) == ("b", "assignment")
    assert {one["step"] for one in diff["steps"] if not one["same"]} == {"b", "join"}
    assert (report["identical"], report["steps"]) == (True, 2)
    assert contents(other)["b"] == '{"payer": "paid for go"}'


async def test_a_failed_mission_is_retried_from_its_step_and_a_result_can_be_edited(tmp_path):
    async with past(tmp_path) as live:
        failed = await live.run(chain("shout", "failer", text=str(tmp_path / "mended")))
        (tmp_path / "mended").touch()
        fork = await live.client.fork(failed["missionId"], 60)
        edited = await live.client.fork(fork["missionId"], 60, at="failer", call="quote", result=9)
        diff = await live.client.diff(fork["missionId"], edited["missionId"])
        assert (await live.client.replay(edited["missionId"]))["identical"]
    assert (contents(fork)["failer"], contents(edited)["failer"]) == ("Quoted 7", "Quoted 9")
    assert made() == ["paid", 7]
    assert (diff["divergence"]["call"], diff["divergence"]["change"]) == ("quote:1", "result")


async def test_a_fork_asks_before_it_repeats_a_write_even_of_its_grandparent(tmp_path):
    async with past(tmp_path) as live:
        mission = (await live.run(chain("payer")))["missionId"]
        for decide, outcome in (
            (live.client.deny, "Not paid"),
            (live.client.approve, "paid for 2"),
        ):
            mission = (await live.client.fork(mission, 60, at="payer", mission="2"))["missionId"]
            [approval] = await waiting(live)
            assert (approval["call"], made()) == ("pay", ["paid for go"])
            await decide(approval["id"])
            assert contents(await live.rest(mission)) == {"payer": outcome}
            assert (await live.client.replay(mission))["difference"] is None


async def test_the_approval_of_a_repeated_request_shows_its_body_masked(tmp_path):
    async with upstream() as server, past(tmp_path) as live:
        parent = (await live.run(chain("clerk", text=server.url)))["missionId"]
        fork = (await live.client.fork(parent, 60, at="clerk"))["missionId"]
        while (approval := (await waiting(live))[0])["call"] in ("pay", "note"):
            await live.client.approve(approval["id"])
        assert "Dear sir, [secret:" in approval["body"]["inline"]
        await live.client.approve(approval["id"])
        assert (await live.rest(fork))["status"] == "completed"
        assert (await live.client.replay(fork))["difference"] is None


async def test_a_model_agent_with_another_model_or_another_tool_result(tmp_path):
    def script(request):
        steps = [call("shop__buy", item="hat"), call("shop__look", item="cap")]
        return steps[request.replies] if request.replies < 2 else request.results[1]

    async with scripted(script) as model, past(tmp_path, model, {"shop": SHOP}) as live:
        first = (await live.run(chain("chat")))["missionId"]
        await live.client.approve((await waiting(live))[0]["id"])
        await live.rest(first)
        edited = await live.client.fork(first, 60, at="chat", call="shop.look", result="Sold out")
        assert (contents(edited), len(model.requests)) == ({"chat": "Sold out"}, 4)
        diff = await live.client.diff(first, edited["missionId"])
        assert (diff["divergence"]["call"], diff["a"]["tokens"], diff["b"]["tokens"]) == (
            "=round 2 call 1",
            3300,
            1100,
        )
        live.settings.models["other"] = live.settings.models["default"].model_copy(
            update={"model": "other"}
        )
        other = (await live.client.fork(first, 60, at="chat", model="other"))["missionId"]
        await live.client.approve((await waiting(live))[0]["id"])  # once is enough
        assert (await live.rest(other))["status"] == "completed"
    assert (model.requests[-1].body["model"], shop_calls(tmp_path).count("buy hat")) == ("other", 2)


async def test_the_state_as_of_each_event(tmp_path):
    async with past(tmp_path) as live:
        mission = (await live.run(chain("payer", "shout")))["missionId"]
        states = [await live.client.state(mission, seq) for seq in range(1, 10)]
    assert [one["status"] for one in states] == ["registered", *["running"] * 7, "completed"]
    assert [len(one["results"]) for one in states] == [0] * 5 + [1, 1, 2, 2]
    assert [one["steps"][0]["calls"][0]["status"] for one in states[3:5]] == [
        "running",
        "completed",
    ]


async def test_a_retry_keeps_order_and_files_and_a_named_step_reads_afresh(tmp_path):
    (source := tmp_path / "number").write_text("0")
    async with past(tmp_path) as live:
        failed = (await live.run(chain("boss", text=str(source))))["missionId"]
        source.write_text("2")
        retry = await live.client.fork(failed, 60)
        files = (await live.client.files(retry["missionId"]))["files"]
        afresh = await live.client.fork(failed, 60, at="boss")
    assert ("ZeroDivisionError" in retry["error"], [f["name"] for f in files]) == (
        True,
        ["kid.txt"],
    )
    assert (contents(afresh), made()) == ({"boss": "0.5"}, [[0, 0.2]])


async def test_a_write_that_failed_may_have_acted(tmp_path):
    async with past(tmp_path) as live:
        failed = (await live.run(chain("fumbler")))["missionId"]
        assert ((await live.client.fork(failed, 60))["status"], made()) == ("waiting", ["charged"])
