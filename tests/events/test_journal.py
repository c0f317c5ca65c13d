"""Calls across crashes: what is answered, what runs again, and what waits for a person."""

import asyncio
import itertools
import json
from contextlib import suppress

import httpx
import pytest
from missionlog.actors import NotAppliedError
from rig import chain, contents, rig


async def across_a_crash(folder, body, **settings):
    """Runs `body(ctx, crash)`. The first `await crash()` ends all, and the mission is resumed."""
    reached = asyncio.Event()

    async def crash():
        if not reached.is_set():
            reached.set()
            await asyncio.Future()

    async def agent(ctx):
        return await body(ctx, crash)

    async with rig(folder, agent=(agent, settings)) as live:
        mission = await live.begin(chain("agent"))
        await reached.wait()
    async with rig(folder, agent=(agent, settings)) as live:
        return await live.rest(mission)


async def test_time_chance_and_exceptions_come_back_as_they_were(tmp_path):
    seen = []

    async def body(ctx, crash):
        try:
            await ctx.call("open", open, "/no/such/file", effect="read")
        except FileNotFoundError as error:
            pair = await ctx.call("pair", lambda: (1, 2))
            seen.append((await ctx.now(), await ctx.random(), error.errno, str(error), pair))
        await crash()

    assert (await across_a_crash(tmp_path, body))["status"] == "completed"
    assert seen == [seen[0]] * 2


async def test_a_race_has_the_same_winner_after_a_crash(tmp_path):
    orders = []

    async def body(ctx, crash):
        calls = [
            ctx.call("wait", asyncio.sleep, seconds, seconds, effect="read")
            for seconds in (0.15, 0.0, 0.07)
        ]
        orders.append(
            [await call for call in asyncio.as_completed(map(asyncio.create_task, calls))]
        )
        await crash()

    assert (await across_a_crash(tmp_path, body))["status"] == "completed"
    assert orders == [orders[0]] * 2


@pytest.mark.parametrize(
    ("effect", "status", "tries"),
    [("read", "completed", 2), ("idempotent", "completed", 2), ("write", "waiting", 1)],
)
async def test_an_unfinished_call_runs_again_unless_it_writes(tmp_path, effect, status, tries):
    made = []

    async def body(ctx, crash):
        async def act():
            made.append(effect)
            await crash()

        await ctx.call("act", act, effect=effect)

    assert (await across_a_crash(tmp_path, body))["status"] == status
    assert len(made) == tries


@pytest.mark.parametrize(
    ("decision", "result", "status", "content", "tries"),
    [
        ("retry", None, "completed", "paid", 2),
        ("result", {"id": 7}, "completed", '{"id": 7}', 1),
        ("fail", None, "failed", "No content available", 1),
    ],
)
async def test_a_write_with_no_answer_waits_to_be_settled(
    tmp_path, decision, result, status, content, tries
):
    made = []

    def pay(amount):
        made.append(amount)
        if len(made) == 1:
            raise ConnectionResetError
        return "paid"

    agent = (lambda ctx: ctx.call("pay", pay, 42)), {"retries": 1, "timeout": 1}
    async with rig(tmp_path, agent=agent) as live:
        assert (await live.run(chain("agent")))["status"] == "waiting"
        [approval] = (await live.client.approvals())["approvals"]
        assert (approval["reason"], approval["request"]["args"]) == ("in-doubt", [42])
        await asyncio.sleep(1.1)  # longer than the timeout, which leaves out waiting for people
        body = await live.settle(decision, result)
        again = await live.http.post(f"/api/approvals/{approval['id']}", json={"decision": "retry"})
    assert (body["status"], contents(body)["agent"], len(made)) == (status, content, tries)
    assert again.status_code == 409


async def test_a_write_cut_by_a_timeout_is_not_retried(tmp_path):
    made = []

    async def pay():
        made.append(1)
        await asyncio.Future()

    agent = (lambda ctx: ctx.call("pay", pay)), {"retries": 2, "timeout": 1}
    async with rig(tmp_path, agent=agent) as live:
        body = await live.run(chain("agent"))
        assert (body["status"], made) == ("waiting", [1])
        await live.client.cancel(body["missionId"])
        await live.events(body["missionId"])
        assert len((await live.client.approvals())["approvals"]) == 1


async def test_a_refused_connection_leaves_no_doubt(tmp_path):
    def pay():
        raise ConnectionRefusedError

    async with rig(tmp_path, agent=lambda ctx: ctx.call("pay", pay)) as live:
        assert (await live.run(chain("agent")))["status"] == "failed"
        assert (await live.client.approvals())["approvals"] == []


async def test_calls_with_one_key_run_once(tmp_path):
    counter = itertools.count()

    async def agent(ctx):
        return await asyncio.gather(*(ctx.call("n", counter.__next__, key=k) for k in "aaa"))

    async with rig(tmp_path, agent=agent) as live:
        assert json.loads(contents(await live.run(chain("agent")))["agent"]) == [0, 0, 0]


async def test_secrets_reach_the_code_but_never_the_log(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "from-the-environment")
    secrets = ["from-the-environment", 'pass "word" 비밀', "sk-ant-" + "x" * 30]
    seen = []

    async def body(ctx, crash):
        def login(key):
            return {"password": secrets[1], "log": f"{key} {secrets[2]} " * 200}

        seen.append(await ctx.call("login", login, secrets[0]))
        await ctx.save("dump.txt", seen[-1]["password"])
        await crash()
        raise ValueError(f"bad {seen[-1]['password']}")

    body = await across_a_crash(tmp_path, body)
    assert seen == [seen[0]] * 2 and seen[0]["password"] == secrets[1]
    async with rig(tmp_path) as live:
        stored = json.dumps(await live.events(body["missionId"]), ensure_ascii=False)
        for (blob,) in live.scribe._log.store._all("SELECT hash FROM content"):
            stored += (await live.client.content(blob)).decode()
    assert stored.count("[secret:") > 400
    assert not [word for word in ("from-the-env", "비밀", "sk-ant") if word in stored]


async def test_a_retry_keeps_a_caught_failure_that_a_write_followed(tmp_path):
    made = []

    def act(name):
        made.append(name)
        if made.count(name) == 1:
            raise NotAppliedError("busy")

    async def agent(ctx):
        for _ in range(3):
            with suppress(NotAppliedError):
                await ctx.call("charge", act, "charge")
                break
        try:
            await ctx.call("ship", act, "ship")
        finally:
            await ctx.call("log", lambda: None)

    async with rig(tmp_path, agent=(agent, {"retries": 1})) as live:
        assert (await live.run(chain("agent")))["status"] == "completed"
    assert made == ["charge", "charge", "ship", "ship"]


async def test_code_that_gives_up_on_a_write_cannot_send_it_again(tmp_path):
    made = []

    async def pay():
        made.append(1)
        await asyncio.Future()

    async def agent(ctx):
        for _ in range(3):
            with suppress(TimeoutError):
                return await asyncio.wait_for(ctx.call("pay", pay), 1)

    async with rig(tmp_path, agent=agent) as live:
        body = await live.run(chain("agent"))
    assert ("not sent again" in body["error"], body["in_doubt"], made) == (True, 1, [1])


async def test_a_keyed_read_can_be_tried_again_after_its_own_timeout(tmp_path):
    pauses = iter([60, 0])

    async def look():
        return await asyncio.sleep(next(pauses), "seen")

    async def agent(ctx):
        for _ in range(2):
            with suppress(TimeoutError):
                return await asyncio.wait_for(ctx.call("look", look, effect="read", key="k"), 1)

    async with rig(tmp_path, agent=agent) as live:
        assert contents(await live.run(chain("agent"))) == {"agent": "seen"}


async def test_an_http_error_keeps_its_status_across_a_crash(tmp_path):
    def get():
        httpx.Response(404, request=httpx.Request("GET", "http://localhost")).raise_for_status()

    async def body(ctx, crash):
        try:
            await ctx.call("get", get)
        except httpx.HTTPStatusError as error:
            await crash()
            return error.response.status_code

    assert contents(await across_a_crash(tmp_path, body)) == {"agent": "404"}
