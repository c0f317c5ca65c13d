"""One budget for a mission and all the agents that it asks."""

import asyncio

import pytest
from rig import chain, rig
from scripted import call, raw, scripted
from thinkers import thinking

AGENTS = {"boss": {"kind": "react", "agents": ["chat"], "retries": 2}}


def endless(request):
    return (
        call("ask_chat", task="Add.")
        if "ask_chat" in request.tools
        else call("samples__add", a=1, b=2)
    )


@pytest.mark.parametrize(
    ("budget", "more", "requests", "cause"),
    [
        ({"tokens": 3_000}, {}, 3, "3,300 of 3,000 tokens"),
        ({"usd": 0.01}, {}, 3, "0.0105 of 0.01 usd"),
        ({"usd": 2}, {"model": "own", "price": {"input": 1000, "output": 1000}}, 2, "2.2 of 2 usd"),
        ({"calls": 5}, {}, 3, "5 of 5 calls"),
        ({"usd": 2}, {"model": "own"}, 1, "set the model's price"),
        ({"usd": 2, "tokens": 2_000}, {"model": "own"}, 2, "tokens"),
    ],
)
async def test_an_asked_agent_spends_the_missions_budget(tmp_path, budget, more, requests, cause):
    async with (
        scripted(endless) as model,
        thinking(tmp_path, model.settings(**more), agents=AGENTS) as live,
    ):
        body = await live.run(chain("boss", budget=budget))
    assert (len(model.requests), cause in body["error"]) == (requests, True), body["error"]


def create_broken_stream(text):
    return raw({"model": "gpt-4o", "choices": [{"index": 0, "delta": {"content": text}}]})


@pytest.mark.parametrize(("token_limit", "status"), [(100_000, "completed"), (10_000, "failed")])
async def test_a_broken_stream_is_counted_by_estimate(tmp_path, token_limit, status):
    script = [create_broken_stream("word " * 8_000), call("samples__add", a=1, b=2), "Done."]
    async with scripted(lambda _: script.pop(0)) as model, thinking(tmp_path, model) as live:
        body = await live.run(chain("chat", budget={"usd": 100, "tokens": token_limit}))
    spent = body["spent"]
    assert (body["status"], spent["estimated_calls"], spent["unpriced_calls"]) == (status, 1, 0)
    assert spent["tokens"] > 11_000 and spent["usd"] > 0.1


async def test_totals_name_unpriced_calls_and_leave_out_imports(tmp_path):
    async def get_totals(live):
        periods = (await live.client.trend(3_600, 2))["periods"]
        names = "missions", "completed", "tokens", "unpriced_calls"
        [listed] = (await live.client.missions())["missions"]
        total = (await live.client.stats())["overall"]["total_missions"]
        return [sum(one[name] for one in periods) for name in names], total, listed["imported"]

    for name in "ab":
        (tmp_path / name).mkdir()
    async with scripted() as model, thinking(tmp_path / "a", model.settings(model="own")) as live:
        body = await live.run(chain("chat"))
        assert (body["spent"]["unpriced_calls"], body["spent"]["unpriced_models"]) == (1, ["own"])
        report = (await live.client.report(body["missionId"]))["content"]
        assert "leaves out 1 model call with no known price: own." in report
        assert await get_totals(live) == ([1, 1, 1_100, 1], 1, False)
        await live.client.export(body["missionId"], tmp_path / "bundle.zip")
    async with rig(tmp_path / "b") as live:
        await live.client.import_bundle((tmp_path / "bundle.zip").read_bytes())
        assert await get_totals(live) == ([0, 0, 0, 0], 0, True)


async def test_parallel_calls_cannot_pass_it_and_a_restart_forgets_nothing(tmp_path):
    made, held = [], asyncio.Event()

    async def agent(ctx):
        await ctx.now()
        await ctx.call("hold", held.wait, effect="read")
        await asyncio.gather(*(ctx.call("act", made.append, n) for n in range(20)))

    async with rig(tmp_path, agent=agent) as live:
        mission = await live.begin(chain("agent", budget={"calls": 5}))
        while (await live.client.results(mission))["spent"]["calls"] < 1:
            await asyncio.sleep(0.01)
    held.set()
    async with rig(tmp_path, agent=agent) as live:
        assert "5 of 5 calls" in (await live.rest(mission))["error"]
    assert len(made) == 4


async def test_seconds(tmp_path):
    async def agent(ctx):
        while True:
            await ctx.call("wait", asyncio.sleep, 0.05, effect="read")

    async with rig(tmp_path, agent=agent) as live:
        assert (
            "of 0.3 seconds" in (await live.run(chain("agent", budget={"seconds": 0.3})))["error"]
        )
