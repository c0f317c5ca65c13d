"""`kind: react`."""

import asyncio
import base64
import re

import pytest
from rig import chain, contents
from scripted import Reply, call, refusal, scripted
from thinkers import SAMPLES, SHOP, eventually, free_port, shop_calls, thinking
from wired import everything

TOLD = ("ThoughtFormed", "ActionChosen", "ObservationMade")


def react(**more):
    return {"agent": {"kind": "react", "tools": ["*"], **more}}


async def test_thoughts_actions_and_observations_are_events_and_tokens_stream(tmp_path):
    last = Reply("The sum is three.", pause=asyncio.Event())
    script = [call("samples__add", "Let me add.", a=1, b=2), last]
    async with scripted(script) as model, thinking(tmp_path, model) as live:
        mission, shown = await live.begin(chain("chat")), []
        async for message in live.client_on_port.progress(mission):
            shown.append(message)
            if message.get("text") == "The sum ":  # while the model has more to send
                last.pause.set()
        events = [event for event in await live.events(mission) if event["type"] in TOLD]
    assert [event["type"] for event in events] == list(TOLD)
    kinds = " ".join(message["type"] for message in shown)
    assert re.fullmatch("start (token )+thought action observation (token )+end", kinds)
    tokens = "".join(message["text"] for message in shown if message["type"] == "token")
    assert (tokens, shown[-1]["response"]) == ("Let me add.The sum is three.", last.text)


async def test_bad_calls_and_errors_go_back_to_the_model(tmp_path):
    calls = (
        ("shop__buy", '{"item": "ha'),
        ("shop__by", {}),
        ("shop__buy", "[1]"),
        ("shop__buy", {}),
        ("shop__buy", {"item": "hat", "then": "refuse"}),
        ("shop__look", {"item": 5}),
        ("shop.look", {"item": "cap"}),
    )
    tools = {
        "shop": {**SHOP, "approve": "never"},
        "away": {"url": f"http://127.0.0.1:{free_port()}"},
    }
    async with scripted([Reply(calls=calls), "Done."]) as model:
        model.first = [""]
        async with thinking(tmp_path, model, tools) as live:
            assert contents(await live.run(chain("chat"))) == {"chat": "Done."}
    last = model.requests[-1]
    sent = [one["function"]["arguments"] for one in last.body["messages"][3]["tool_calls"]]
    causes = [
        "not valid JSON",
        "Did you mean",
        "an object",
        "'item'",
        "sold out",
        "string",
        "stock",
    ]
    assert all(cause in got for cause, got in zip(causes, last.results, strict=True)), last.results
    assert (sent[0], sorted(shop_calls(tmp_path))) == ("{}", ["buy hat", "look cap"])
    assert "'away' cannot be reached" in last.text and "was empty" in last.text


async def test_the_round_limit_is_reported(tmp_path):
    async with (
        scripted([call("samples__add", a=1, b=2)]) as model,
        thinking(tmp_path, model) as live,
    ):
        body = await live.run(chain("chat"))
    assert ("round limit of 15" in body["error"], len(model.requests)) == (True, 15)


async def test_agents_as_tools_inputs_instructions_and_files(tmp_path):
    both = asyncio.Barrier(2)

    async def shout(ctx):
        await both.wait()  # so the calls run side by side
        return ctx.mission.upper()

    two = Reply(calls=(("ask_shout", {"task": "a"}), ("ask_shout", {"task": "b"})))
    agents = react(agents=["shout"], tools=[], instructions="Be brief.")
    agents["shout"] = {"kind": "python", "entry": "rig_agents:shout"}
    files = [{"name": "a.txt", "base64": base64.b64encode("\ufeff안녕".encode()).decode()}]
    steps = {"agent": {"instructions": "Shout both."}}
    async with (
        scripted([two, "Done."]) as model,
        thinking(tmp_path, model, agents=agents, shout=shout, first=lambda ctx: "earlier") as live,
    ):
        await live.run(chain("first", "agent", files=files, steps=steps))
        assert (model.requests[0].tools, model.requests[1].results) == (["ask_shout"], ["A", "B"])
        told = model.requests[0].text
        assert all(part in told for part in ("Be brief.", "Shout both.", "earlier", "\\n안녕"))
        files[0]["base64"] = base64.b64encode(b"x" * 200_000 + b"the end").decode()
        model.script = [call("read_file", name="a.txt", start=199_999), "Done."]
        await live.run(chain("agent", files=files))
    assert (model.requests[-1].results, model.requests[-1].size < 3_000) == (["xthe end"], True)


async def test_a_view_is_kept_and_the_model_gets_a_placeholder(tmp_path):
    script = [call("samples__show_chart", title="<b>$x", data={"a&b": 2}), "Done."]
    async with scripted(script) as model, thinking(tmp_path, model) as live:
        [done] = (await live.client.chat("Chart"))["tool_calls"]
    page = done["views"][0]["resource"]["text"]
    assert "&lt;b&gt;$x" in page and "a&amp;b" in page
    assert model.requests[1].results == ["[The user is shown the view ui://samples/chart.]"]


@pytest.mark.parametrize("context", [{"context": 8_000}, {}])
async def test_old_results_are_compacted_and_the_log_keeps_them(tmp_path, context):
    def script(request):
        if request.size > 32_000:
            return refusal(400, {"error": {"message": "prompt is too long"}})
        return call("shop__flood", size=5_000) if request.replies < 12 else "Done."

    async with (
        scripted(script) as model,
        thinking(tmp_path, model.settings(**context), {"shop": SHOP}) as live,
    ):
        body = await live.client.chat("Go")
    assert body["response"] == "Done.", body["error"]
    assert [len(one["text"]) for one in body["tool_calls"]] == [5_000] * 12
    first, *_, latest = model.requests[-1].results
    assert ("of 5,000 characters" in first, len(latest)) == (True, 5_000)
    assert (len(model.requests) == 13) == bool(context)


async def test_an_overflow_that_cannot_be_mended_ends_the_step(tmp_path):
    overflow = refusal(400, {"error": {"message": "exceeds the available context size"}})
    async with scripted([overflow]) as model, thinking(tmp_path, model) as live:
        assert "does not fit the model" in (await live.run(chain("chat")))["error"]
    assert len(model.requests) == 1


async def test_a_retry_takes_the_same_way_and_pays_for_nothing_twice(tmp_path):
    script = [call("shop__buy", item="hat", then="refuse"), call("shop__look", item="cap")]
    busy = refusal(429, {"error": {"message": "Later"}}, retry_after="999")
    replies = iter([*script, busy, "Done."])
    tools = {"shop": {**SHOP, "approve": "never"}}
    async with (
        scripted(lambda _: next(replies)) as model,
        thinking(tmp_path, model, tools, react(retries=1)) as live,
    ):
        assert contents(await live.run(chain("agent"))) == {"agent": "Done."}
    assert (shop_calls(tmp_path), len(model.requests)) == (["buy hat", "look cap"], 4)


async def test_a_model_gets_handles_which_only_a_secret_argument_expands(tmp_path):
    def script(request):
        if not request.results:
            return call("shop__issue")
        handle = re.search(r"\[secret-\w+]", request.results[0])[0]
        forged = handle.replace("-", ":")
        return [
            call("shop__unlock", pin=handle, memo=forged),
            call("shop__look", item=forged, hold=True),
            f"It is {forged}",
        ][request.replies - 1]

    def after(ctx):
        return ctx.inputs["chat"].upper()

    tools = {"shop": SHOP, "samples": SAMPLES}
    async with scripted(script) as model:
        async with thinking(tmp_path, model, tools, after=after) as live:
            mission = await live.begin(chain("chat", "after"))
            await eventually(lambda: len(shop_calls(tmp_path)) == 2)
        (tmp_path / "shop.go").touch()
        async with thinking(tmp_path, model, tools, after=after) as live:
            assert contents(await live.rest(mission))["after"].startswith("IT IS [SECRET:")
            assert b"correct-horse" not in await everything(live)
    assert [one.count("correct-horse") for one in shop_calls(tmp_path)] == [1, 0, 0]
    assert [("correct-horse" in one.text) for one in model.requests] == [False] * 4
