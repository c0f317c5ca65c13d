"""What a step gets, and how it ends: results, failures, retries, timeouts, asks and cancels."""

import asyncio
import base64
import json
import sys
import threading

import pytest
from missionlog.actors import CallError, NotAppliedError
from rig import chain, contents, edges, rig


async def echo(ctx):
    return ctx.mission


async def test_a_step_gets_text_files_and_inputs_and_saves_files(tmp_path):
    async def count(ctx):
        return {"bytes": len(ctx.files["a/한글.bin"])}

    async def note(ctx):
        await ctx.save("notes.md", b"first")
        await ctx.save("notes.md", b"\xff" * 5000)
        return [ctx.mission, ctx.instructions, ctx.inputs]

    files = [{"name": "a/한글.bin", "base64": base64.b64encode(bytes(range(256))).decode()}]
    steps = {"note": {"instructions": "짧게"}}
    async with rig(tmp_path, count=count, note=note) as live:
        body = await live.run(chain("count", "note", text="검토\r\n", files=files, steps=steps))
        assert json.loads(contents(body)["note"]) == ["검토\r\n", "짧게", {"count": {"bytes": 256}}]
        [file] = (await live.client.files(body["missionId"]))["files"]
        assert await live.client.content(file["blob"]) == b"\xff" * 5000


@pytest.mark.parametrize("condition", [{}, {"when": {"contains": "go"}}])
async def test_a_slow_branch_holds_back_no_other(tmp_path, condition):
    reached = asyncio.Event()

    async def slow(ctx):
        await reached.wait()
        return "go"

    async def far(ctx):
        reached.set()

    links = ["start>slow", "start>a", *((e, condition) for e in ("slow>end", "a>b", "b>far"))]
    mission = {"mission": "go", "workflow": edges(*links, "far>end")}
    async with rig(tmp_path, slow=slow, a=echo, b=echo, far=far) as live:
        assert (await live.run(mission))["status"] == "completed"


async def test_a_failed_step_fails_the_mission_and_stops_the_rest(tmp_path):
    async def broken(ctx):
        raise KeyError("price")

    async def endless(ctx):
        await asyncio.Future()

    workflow = edges("start>broken", "start>endless", "broken>next", "next>end", "endless>end")
    async with rig(tmp_path, broken=broken, endless=endless, next=echo) as live:
        body = await live.run({"mission": "", "workflow": workflow})
        assert body["error"] == "Step 'broken' failed: KeyError: 'price'"
        await live.events(body["missionId"])
        results = (await live.client.status(body["missionId"]))["results"]
        states = {step: result["status"] for step, result in results.items()}
        assert states == {"broken": "failed", "endless": "cancelled"}
        await live.run(chain("next"))
        assert body["missionId"] not in live.actors["conductor"]._runs
        assert not live.scribe._intake._held


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda ctx: sys.exit(3), "SystemExit(3)"),
        (lambda ctx: next(iter(())), "StopIteration"),
        (lambda ctx: object(), "output cannot be recorded"),
        (lambda ctx: "\ud800", "output cannot be recorded"),
        (lambda ctx: ctx.save("../up", b""), "is no file name"),
        (lambda ctx: ctx.ask("nobody", ""), "Unknown agent 'nobody'"),
        (lambda ctx: ctx.call("x", print, effect="maybe"), "effect is one of"),
    ],
)
async def test_faulty_code_fails_its_step_with_the_cause(tmp_path, function, words):
    async with rig(tmp_path, faulty=function, echo=echo) as live:
        assert words in (await live.run(chain("faulty")))["error"]
        assert (await live.run(chain("echo")))["status"] == "completed"


async def test_a_retry_backs_off_and_repeats_only_the_call_that_failed(tmp_path):
    made = []

    def act(name):
        made.append(name)
        if name == "flaky" and len(made) < 4:
            raise NotAppliedError("not yet")
        return name

    async def agent(ctx):
        return [await ctx.call(name, act, name) for name in ("pay", "flaky")]

    async with rig(tmp_path, agent=(agent, {"retries": 2})) as live:
        body = await live.run(chain("agent"))
        events = await live.events(body["missionId"])
    assert (body["status"], made) == ("completed", ["pay", "flaky", "flaky", "flaky"])
    first, second = (event["delay"] for event in events if event["type"] == "StepRetried")
    assert 0.4 <= first < second


async def test_a_timeout_ends_a_step_whose_thread_blocks(tmp_path):
    release = threading.Event()
    async with rig(tmp_path, stuck=lambda ctx: release.wait()) as live:
        body = await live.run(chain("stuck", steps={"stuck": {"timeout": 0.05}}))
        release.set()
    assert body["results"]["stuck"]["status"] == "timeout"
    assert "timeout of 0.05 s" in body["error"]


async def test_cancel_reaches_asked_agents_and_their_clean_up_is_journaled(tmp_path):
    began = asyncio.Event()

    async def inner(ctx):
        try:
            began.set()
            await asyncio.Future()
        finally:
            await ctx.call("release", lambda: "released")

    async with rig(tmp_path, outer=lambda ctx: ctx.ask("inner", ""), inner=inner) as live:
        mission = await live.begin(chain("outer"))
        await began.wait()
        await live.client.cancel(mission)
        assert (await live.client.cancel(mission))["status"] == "cancelled"
        events = await live.events(mission)
    assert {e["agent"] for e in events if e["type"] == "StepCancelled"} == {"outer", "inner"}
    assert [e["result"]["inline"] for e in events if e["type"] == "CallCompleted"] == ["released"]


async def test_agents_that_ask_in_a_circle_hit_the_depth_limit(tmp_path):
    ping = (lambda ctx: ctx.ask("pong", "")), {"concurrency": 1}
    pong = (lambda ctx: ctx.ask("ping", "")), {"concurrency": 1, "retries": 3}
    async with rig(tmp_path, ping=ping, pong=pong) as live:
        assert "depth limit" in (await live.run(chain("ping")))["error"]


async def test_an_asker_can_catch_a_failure_and_give_up_on_a_slow_agent(tmp_path):
    async def asker(ctx):
        try:
            await ctx.ask("broken", "")
        except CallError as error:
            try:
                await asyncio.wait_for(ctx.ask("endless", ""), 1)
            except TimeoutError:
                return str(error)

    agents = {"asker": asker, "broken": lambda ctx: 1 / 0, "endless": lambda ctx: ctx.sleep(200)}
    async with rig(tmp_path, **agents) as live:
        body = await live.run(chain("asker"))
        events = await live.events(body["missionId"])
    assert "ZeroDivisionError" in contents(body)["asker"]
    assert [event["agent"] for event in events if event["type"] == "StepCancelled"] == ["endless"]


async def test_concurrency_bounds_the_steps_of_an_agent(tmp_path):
    inside = []

    async def agent(ctx):
        inside.append(ctx)
        await asyncio.sleep(0.01)
        seen = len(inside)
        inside.remove(ctx)
        return seen

    async with rig(tmp_path, agent=(agent, {"concurrency": 2})) as live:
        bodies = await asyncio.gather(*(live.run(chain("agent")) for _ in range(12)))
    assert max(contents(body)["agent"] for body in bodies) == "2"
