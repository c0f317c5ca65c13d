"""What the spans of a mission say, and what they leave out."""

import asyncio
import json

import pytest
from clis import agent, job
from receiving import lineage, spans_of
from rig import chain, rig
from scripted import call, refusal, scripted
from thinkers import SHOP, thinking, waiting

STEP = "invoke_workflow > invoke_agent"
HELPER = {"helper": {"kind": "react", "tools": ["samples"], "instructions": "PRIVATE orders"}}
SECRET = "correct-horse-battery"


def only(spans, name):
    [span] = [span for span in spans if span.name == name]
    return span


async def asker(ctx):
    return await ctx.ask("answerer", "PRIVATE question")


async def answerer(ctx):
    return await ctx.call("look", lambda _: {"password": SECRET}, "PRIVATE argument", effect="read")


async def failer(ctx):
    await ctx.call("log in", lambda: {"password": SECRET})
    raise ValueError(f"PRIVATE trouble with {SECRET}")


async def test_asks_nest_under_their_call_and_a_second_export_is_the_same(tmp_path):
    async with rig(tmp_path, asker=asker, answerer=answerer) as live:
        mission = (await live.run(chain("asker")))["missionId"]
        spans = await spans_of(live, mission)
        live.restart_scribe()
        assert await spans_of(live, mission) == spans
        fork = (await live.client.fork(mission, 60, at="asker"))["missionId"]
        [link] = only(await spans_of(live, fork), "invoke_workflow").raw.links
        assert (await live.http.get("/api/mission/none/trace")).status_code == 404
    ask = f"{STEP} asker > call ask"
    assert lineage(spans) == [
        "invoke_workflow",
        f"{STEP} asker",
        ask,
        f"{ask} > invoke_agent answerer",
        f"{ask} > invoke_agent answerer > call look",
    ]
    root = only(spans, "invoke_workflow").raw
    assert (link.trace_id, link.span_id) == (root.trace_id, root.span_id)
    for span in spans:
        times = [span.raw.start_time_unix_nano, span.raw.end_time_unix_nano]
        times = [root.start_time_unix_nano, *times, root.end_time_unix_nano]
        assert (times, span.raw.trace_id, span.raw.status.code) == (sorted(times), root.trace_id, 0)
    assert only(spans, "invoke_agent asker").has == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "asker",
        "missionlog.step": "asker",
        "missionlog.visit": 1,
        "missionlog.mission.id": mission,
    }


async def test_content_comes_only_when_asked_for_and_secrets_never(tmp_path):
    async with rig(tmp_path, asker=asker, answerer=answerer, failer=failer) as live:
        mission = (await live.run(chain("asker", "failer", text="PRIVATE " * 5_000)))["missionId"]
        bare, full = await spans_of(live, mission), await spans_of(live, mission, content=True)
        await live.client.erase(mission)
        erased = await spans_of(live, mission, content=True)
    assert "PRIVATE" not in repr(bare) + repr(erased)
    assert SECRET not in repr(full)
    assert [span.raw.span_id for span in erased] == [span.raw.span_id for span in bare]
    failed = only(bare, "invoke_agent failer")
    assert (failed.raw.status.code, failed.has["error.type"]) == (2, "error")
    assert "PRIVATE trouble with [secret:" in only(full, "invoke_agent failer").raw.status.message
    assert "PRIVATE argument" in only(full, "call look").has["missionlog.call.arguments"]
    [message] = json.loads(only(full, "invoke_workflow").has["gen_ai.input.messages"])
    assert message["parts"] == [{"type": "text", "content": "PRIVATE " * 1_000 + "…"}]


@pytest.mark.parametrize(
    ("api", "operation", "provider", "reasons"),
    [
        ("chat", "chat", "openai", ["tool_calls", "stop"]),
        ("responses", "chat", "openai", ["completed", "completed"]),
        ("messages", "chat", "anthropic", ["tool_use", "end_turn"]),
        ("gemini", "generate_content", "gcp.gemini", ["STOP", "STOP"]),
    ],
)
async def test_model_and_tool_calls(tmp_path, api, operation, provider, reasons):
    script = [call("samples__echo", message="PRIVATE echo"), "PRIVATE answer"]
    async with scripted(script) as model:
        model.first = [refusal(429, {"error": {"message": "PRIVATE"}}, retry_after="0")]
        async with thinking(tmp_path, own := model.settings(api), agents=HELPER) as live:
            mission = (await live.run(chain("helper", text="PRIVATE " * 500)))["missionId"]
            bare, full = await spans_of(live, mission), await spans_of(live, mission, content=True)
    name = f"{operation} {own['model']}"
    assert lineage(bare).count(f"{STEP} helper > call model > {name}") == 3
    assert "PRIVATE" not in repr(bare) and "127.0.0.1" not in repr(bare)
    refused, *answered = (span.has for span in bare if span.name == name)
    assert refused["error.type"] == "429"
    for has, reason in zip(answered, reasons, strict=True):
        assert (
            has.items()
            >= {
                "gen_ai.operation.name": operation,
                "gen_ai.provider.name": provider,
                "gen_ai.request.model": own["model"],
                "gen_ai.response.model": own["model"],
                "gen_ai.usage.input_tokens": 1000,
                "gen_ai.usage.output_tokens": 100,
                "gen_ai.response.finish_reasons": [reason],
            }.items()
        )
    tool = only(full, "execute_tool samples.echo").has
    assert tool["gen_ai.tool.name"] == "samples.echo"
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"message": "PRIVATE echo"}
    last = [span.has for span in full if span.name == name][-1]
    parts = [part for one in json.loads(last["gen_ai.input.messages"]) for part in one["parts"]]
    assert [part["type"] for part in parts[-3:]] == ["text", "tool_call", "tool_call_response"]
    assert all("PRIVATE echo" in json.dumps(part) for part in parts[-2:])
    assert "PRIVATE orders" in json.dumps(parts) + last.get("gen_ai.system_instructions", "")
    [answer] = json.loads(last["gen_ai.output.messages"])
    assert answer["parts"] == [{"type": "text", "content": "PRIVATE answer"}]


@pytest.mark.vendor_cli
async def test_the_model_requests_of_a_cli(tmp_path):
    async with (
        scripted(job("claude")) as model,
        thinking(tmp_path, agents={"coder": agent("claude", model)}) as live,
    ):
        spans = await spans_of(live, (await live.run(chain("coder")))["missionId"])
    assert sum(span.has.get("gen_ai.usage.output_tokens", 0) for span in spans) == 300
    chats = [line for line in lineage(spans) if line.endswith("chat claude-sonnet-5")]
    assert len(chats) == 3 and all(line.startswith(f"{STEP} coder > call ") for line in chats)


async def test_approvals_and_doubts_are_events_of_their_step(tmp_path):
    async def buyer(ctx):
        return await ctx.tool("shop.buy", {"item": "tea", "then": "die"})

    async with thinking(tmp_path, tools={"shop": SHOP}, buyer=buyer) as live:
        mission = await live.begin(chain("buyer"))
        await live.client.approve((await waiting(live))[0]["id"])
        await waiting(live)
        assert "invoke_workflow" not in [span.name for span in await spans_of(live, mission)]
        await live.settle("fail")
        spans = await spans_of(live, mission)
    assert only(spans, "execute_tool shop.buy").has["error.type"] == "in_doubt"
    assert [event.name for event in only(spans, "invoke_agent buyer").raw.events] == [
        "ApprovalRequested",
        "ApprovalDecided",
        "StepRetried",
        "CallDoubted",
        "CallSettled",
    ]


async def test_a_try_that_a_crash_cut_short_is_a_span(tmp_path):
    begun = asyncio.Event()

    async def look():
        if not begun.is_set():
            begun.set()
            await asyncio.Future()

    async def looker(ctx):
        return await ctx.call("look", look, effect="read")

    async with rig(tmp_path, looker=looker) as live:
        mission = await live.begin(chain("looker"))
        await begun.wait()
    async with rig(tmp_path, looker=looker) as live:
        await live.rest(mission)
        tries = [span.has for span in await spans_of(live, mission) if span.name == "call look"]
    found = [(has["missionlog.call.try"], has.get("error.type")) for has in tries]
    assert found == [(1, "interrupted"), (2, None)]
