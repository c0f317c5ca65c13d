"""Code that changes between two starts: what still matches, what is held, and how it is settled."""

import asyncio
import json
import runpy
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.message import EmailMessage
from typing import TypedDict
from uuid import UUID, uuid4

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt
from missionlog.actors import NotAppliedError, get_idempotency_key
from rig import chain, contents, rig

charges = []


@pytest.fixture(autouse=True)
def clear_charges():
    charges.clear()


def charge(cents):
    charges.append(cents)
    return f"receipt {cents}"


async def run_until_crash(directory, body):
    """Run `body(ctx)`, and crash before its step ends. Return the mission's id."""
    finished = asyncio.Event()

    async def run_and_block(ctx):
        await body(ctx)
        finished.set()
        await asyncio.Future()

    async with rig(directory, agent=run_and_block) as live:
        mission = await live.begin(chain("agent"))
        await finished.wait()
    return mission


async def list_entries(live):
    return (await live.client.approvals())["approvals"]


async def wait_for_end(live, mission):
    await live.events(mission)
    return await live.rest(mission)


async def call_original(ctx):
    return await ctx.call("charge", charge, 4200)


async def call_in_gather(ctx):
    return (await asyncio.gather(ctx.call("charge", charge, 4200)))[0]


async def call_with_key(ctx):
    return await ctx.call("charge", charge, 4200, key="order-7")


async def call_after_new_read(ctx):
    await ctx.now()
    return await call_original(ctx)


async def call_renamed(ctx):
    return await ctx.call("pay", charge, 4200)


async def call_with_other_amount(ctx):
    return await ctx.call("charge", charge, 4300)


async def skip_call(ctx):
    return "nothing"


async def raise_error(ctx):
    raise NameError("typo")


@pytest.mark.parametrize("edited", [call_in_gather, call_with_key, call_after_new_read])
async def test_an_equal_call_matches_wherever_it_is_made(tmp_path, edited):
    mission = await run_until_crash(tmp_path, call_original)
    async with rig(tmp_path, agent=edited) as live:
        assert contents(await live.rest(mission)) == {"agent": "receipt 4200"}
    assert charges == [4200]


@pytest.mark.parametrize(
    ("edited", "diff_line"),
    [
        (call_renamed, "+pay"),
        (call_with_other_amount, "+  4300"),
        (skip_call, "-charge"),
        (raise_error, "NameError: typo"),
    ],
)
async def test_a_divergence_is_held_until_the_code_is_restored(tmp_path, edited, diff_line):
    mission = await run_until_crash(tmp_path, call_original)
    async with rig(tmp_path, agent=edited) as live:
        assert (await live.rest(mission))["status"] == "waiting"
        [entry] = await list_entries(live)
    assert (entry["reason"], entry["recorded"]["request"]["args"]) == ("diverged", [4200])
    assert diff_line in entry["diff"]
    async with rig(tmp_path, agent=call_original) as live:
        assert contents(await wait_for_end(live, mission)) == {"agent": "receipt 4200"}
        assert await list_entries(live) == []
    assert charges == [4200]


@pytest.mark.parametrize(
    ("decision", "status", "expected_charges"),
    [
        ("recorded", "completed", [4200, 1]),
        ("retry", "completed", [4200, 4300, 1]),
        ("fail", "failed", [4200]),
    ],
)
async def test_a_divergence_can_be_settled_across_a_restart(
    tmp_path, decision, status, expected_charges
):
    async def call_twice(ctx):
        with suppress(Exception):
            await call_with_other_amount(ctx)
        return await ctx.call("fee", charge, 1)

    mission = await run_until_crash(tmp_path, call_original)
    async with rig(tmp_path, agent=call_twice) as live:
        await live.rest(mission)
        [entry] = await list_entries(live)
    async with rig(tmp_path, agent=call_twice) as live:
        await live.client.settle(entry["id"], decision)
        assert (await wait_for_end(live, mission))["status"] == status
        assert await list_entries(live) == []
    assert charges == expected_charges


@pytest.mark.parametrize(("name", "currency"), [("pay", "usd"), ("charge", "eur")])
async def test_each_changed_call_is_paired_with_its_own_recorded_call(tmp_path, name, currency):
    def charge_in(cents, currency):
        return charge(cents)

    def build_agent(name, amounts, currency="usd"):
        async def charge_all(ctx):
            return await asyncio.gather(
                *(ctx.call(name, charge_in, one, currency) for one in amounts)
            )

        return charge_all

    mission = await run_until_crash(tmp_path, build_agent("charge", [1, 2, 3]))
    async with rig(tmp_path, agent=build_agent(name, [4, 3, 2, 1], currency)) as live:
        while len(entries := await list_entries(live)) < 3:
            await live.rest(mission)
        for entry in entries:
            await live.client.settle(entry["id"], "recorded")
        output = contents(await wait_for_end(live, mission))["agent"]
    assert json.loads(output) == [f"receipt {cents}" for cents in (4, 3, 2, 1)]
    assert sorted(charges) == [1, 2, 3, 4]


async def test_a_closure_over_other_data_is_another_call(tmp_path):
    def build_agent(cents):
        return lambda ctx: ctx.call("charge", lambda: charge(cents))

    mission = await run_until_crash(tmp_path, build_agent(4200))
    async with rig(tmp_path, agent=build_agent(4300)) as live:
        await live.rest(mission)
        assert "captured values differ: cents" in (await list_entries(live))[0]["diff"]


async def test_a_slow_task_is_no_divergence(tmp_path):
    async def charge_late(ctx):
        await asyncio.sleep(2)
        await call_original(ctx)

    async def charge_both(ctx):
        await asyncio.gather(charge_late(ctx), ctx.call("fee", charge, 1))

    mission = await run_until_crash(tmp_path, charge_late)
    async with rig(tmp_path, agent=charge_both) as live:
        assert "CallDoubted" not in [event["type"] for event in await live.events(mission)]
    assert charges == [4200, 1]


async def test_a_retry_need_not_repeat_the_clean_up_of_a_failed_attempt(tmp_path):
    def fail_once():
        if not charges:
            raise NotAppliedError("busy")

    async def run_saga(ctx):
        try:
            await ctx.call("reserve", fail_once)
        except NotAppliedError:
            await asyncio.gather(ctx.call("compensate", charge, -1))
            raise
        await call_original(ctx)

    async with rig(tmp_path, agent=(run_saga, {"retries": 1})) as live:
        assert (await live.run(chain("agent")))["status"] == "completed"
    assert charges == [-1, 4200]


@pytest.mark.parametrize("error", [ValueError, TimeoutError])
async def test_code_that_catches_a_failed_write_goes_on_but_cannot_repeat_it(tmp_path, error):
    def charge_and_fail(cents):
        charge(cents)
        raise error

    async def charge_each(ctx):
        for cents in json.loads(ctx.mission):
            with suppress(error):
                await ctx.call("charge", lambda: charge_and_fail(cents))  # noqa: B023

    async with rig(tmp_path, agent=charge_each) as live:
        body = await live.run(chain("agent", text="[1, 2]"))
        assert (body["status"], body["in_doubt"]) == ("completed", 2 * (error is TimeoutError))
        assert (await live.run(chain("agent", text="[3, 3]")))["status"] == "waiting"
    assert charges == [1, 2, 3]


async def test_the_idempotency_key_is_the_same_in_retries_and_forks(tmp_path):
    def record_key(item):
        charges.append((item, get_idempotency_key()))
        if item == "b":
            raise ValueError("down")

    async def call_both(ctx):
        for item in "ab":
            await ctx.call("put", record_key, item, effect="idempotent")

    async with rig(tmp_path, agent=(call_both, {"retries": 1})) as live:
        mission = (await live.run(chain("agent")))["missionId"]
        await live.client.fork(mission, 60, at="agent")
        await live.run(chain("agent"))
    counts = Counter(charges)
    assert list(counts.values()) == [2, 4, 1, 2]
    assert len({UUID(key) for _, key in counts}) == 4


async def test_a_fork_asks_before_a_renamed_write(tmp_path):
    async def charge_and_fail(ctx):
        await call_original(ctx)
        raise ValueError("a bug")

    async with rig(tmp_path, agent=charge_and_fail) as live:
        mission = (await live.run(chain("agent")))["missionId"]
    async with rig(tmp_path, agent=call_renamed) as live:
        assert (await live.client.fork(mission, 60))["status"] == "waiting"
    async with rig(tmp_path, agent=call_in_gather) as live:
        assert contents(await live.client.fork(mission, 60)) == {"agent": "receipt 4200"}
    assert charges == [4200]


async def test_a_retry_takes_the_result_of_a_thread_that_outlived_its_timeout(tmp_path):
    retried = threading.Event()

    def charge_slowly(ctx):
        charge(4200)
        retried.wait()
        return "done"

    async with rig(tmp_path, agent=(charge_slowly, {"retries": 2, "timeout": 1})) as live:
        mission = await live.begin(chain("agent"))
        async for event in poll_events(live, mission):
            if event["type"] == "StepRetried":
                break
        retried.set()
        assert contents(await live.rest(mission)) == {"agent": "done"}
    assert charges == [4200]


async def poll_events(live, mission):
    while True:
        yield (await live.client.events(mission))["events"][-1]
        await asyncio.sleep(0.05)


async def test_calls_from_the_threads_of_a_plain_function_are_journaled(tmp_path):
    def charge_in_threads(ctx):
        def call_charge(cents):
            return asyncio.run(ctx.call("charge", lambda: charge(cents)))

        with ThreadPoolExecutor(3) as pool:
            return [call_charge(0), *pool.map(call_charge, range(1, 6))]

    mission = await run_until_crash(tmp_path, lambda ctx: asyncio.to_thread(charge_in_threads, ctx))
    async with rig(tmp_path, agent=charge_in_threads) as live:
        output = contents(await live.rest(mission))["agent"]
    assert json.loads(output) == [f"receipt {cents}" for cents in range(6)]
    assert sorted(charges) == list(range(6))


class State(TypedDict, total=False):
    receipts: list


@pytest.mark.parametrize("rerun", ["interrupt", "retry", "changed"])
async def test_a_node_that_runs_again_repeats_no_write(tmp_path, rerun):
    async def run_graph(ctx):
        executions = []

        async def pay(state):
            executions.append(uuid4().int if rerun == "changed" else 7)
            receipts = [await ctx.call("charge", charge, executions[-1]) for _ in range(2)]
            if rerun != "retry":
                interrupt("Ship it?")
            elif len(executions) == 1:
                raise ConnectionError
            return {"receipts": receipts}

        builder = StateGraph(State).add_node(pay, retry_policy=RetryPolicy(0.01))
        graph = builder.add_edge(START, "pay").compile(InMemorySaver())
        config = {"configurable": {"thread_id": "1"}}
        await graph.ainvoke({}, config)
        return (await graph.ainvoke(Command(resume="yes"), config))["receipts"]

    async with rig(tmp_path, agent=run_graph) as live:
        body = await live.run(chain("agent"))
    assert (body["status"], len(charges)) == ("waiting" if rerun == "changed" else "completed", 2)


@pytest.mark.parametrize("checkpointer", [None, False])
@pytest.mark.parametrize("rerun", ["interrupt", "retry"])
async def test_a_subgraph_of_a_node_that_runs_again_repeats_no_write(tmp_path, rerun, checkpointer):
    async def run_graph(ctx):
        executions = []

        async def pay(state):
            return {"receipts": [await ctx.call("charge", charge, 7)]}

        subgraph = StateGraph(State).add_node(pay).add_edge(START, "pay").compile(checkpointer)

        async def pay_twice(state):
            executions.append(await subgraph.ainvoke(state))
            if rerun == "interrupt":
                interrupt("Again?")
            elif len(executions) == 1:
                raise ConnectionError
            return await subgraph.ainvoke(state)

        builder = StateGraph(State).add_node(pay_twice, retry_policy=RetryPolicy(0.01))
        graph = builder.add_edge(START, "pay_twice").compile(InMemorySaver())
        config = {"configurable": {"thread_id": "1"}}
        await graph.ainvoke({}, config)
        await graph.ainvoke(Command(resume="yes"), config)

    async with rig(tmp_path, agent=run_graph) as live:
        assert ((await live.run(chain("agent")))["status"], charges) == ("completed", [7, 7])


async def test_threads_get_their_own_times_and_results(tmp_path):
    def send_message(message, sent_at):
        return charge(message["To"])

    def send_in_threads(ctx, order):
        def send_one(recipient):
            time.sleep(order.index(recipient) / 20)
            (message := EmailMessage())["To"] = recipient
            now = asyncio.run(ctx.now())
            return asyncio.run(ctx.call("send", send_message, message, now))

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(send_one, "abcd"))

    mission = await run_until_crash(
        tmp_path, lambda ctx: asyncio.to_thread(send_in_threads, ctx, "abcd")
    )
    async with rig(tmp_path, agent=lambda ctx: send_in_threads(ctx, "dcba")) as live:
        output = contents(await live.rest(mission))["agent"]
    assert json.loads(output) == [f"receipt {one}" for one in "abcd"]
    assert sorted(charges) == [*"abcd"]


async def test_captured_state_of_a_process_is_no_divergence(tmp_path):
    async def charge_with_session(ctx):
        session = {"id": uuid4().hex}
        return [
            await ctx.call(f"charge {n}", lambda n: session and charge(n), n) for n in range(40)
        ]

    mission = await run_until_crash(tmp_path, charge_with_session)
    async with rig(tmp_path, agent=(charge_with_session, {"timeout": 20})) as live:
        assert ((await live.rest(mission))["status"], len(charges)) == ("completed", 40)


@pytest.mark.parametrize(
    ("statement", "status"),
    [
        ("amount = 99.5; return await ctx.call('pay', lambda: str(amount))", "waiting"),
        (
            "amount = 1; total = 42.0; return await ctx.call('pay', lambda: amount + total)",
            "waiting",
        ),
        ("total = 'new'; return await ctx.call('pay', lambda: str(total))", "waiting"),
        ("total = 42.0; return await ctx.call('pay', lambda: str(total))", "completed"),
    ],
)
async def test_edited_code_must_capture_the_same_values(tmp_path, statement, status):
    def load_agent(name, statement):
        (path := tmp_path / name).write_text(f"async def agent(ctx): {statement}")
        return runpy.run_path(str(path))["agent"]

    original = "amount = 42.0; return await ctx.call('pay', lambda: str(amount))"
    mission = await run_until_crash(tmp_path, load_agent("old.py", original))
    async with rig(tmp_path, agent=load_agent("new.py", statement)) as live:
        assert (await live.rest(mission))["status"] == status


async def test_a_retry_loop_that_captures_its_counter_repeats_no_write(tmp_path):
    async def charge_with_retries(ctx):
        for attempt in range(3):
            with suppress(ZeroDivisionError):
                await ctx.call("charge", lambda: len(charge(attempt)) / 0)  # noqa: B023

    async with rig(tmp_path, agent=charge_with_retries) as live:
        assert ((await live.run(chain("agent")))["status"], charges) == ("waiting", [0])


class Payment:
    def __init__(self, amount):
        self.amount, self.created = amount, time.time()

    def send(self):
        return charge(self.amount)


async def test_objects_that_differ_in_a_float_are_told_apart(tmp_path):
    def build_agent(amounts):
        return lambda ctx: gather_calls(ctx.call("pay", Payment(one).send) for one in amounts)

    async def gather_calls(calls):
        return await asyncio.gather(*calls)

    mission = await run_until_crash(tmp_path, build_agent([42.0]))
    async with rig(tmp_path, agent=build_agent([99.5, 42.0])) as live:
        output = contents(await live.rest(mission))["agent"]
    assert (json.loads(output), charges) == (["receipt 99.5", "receipt 42.0"], [42.0, 99.5])


@pytest.mark.parametrize("rerun", ["interrupt", "retry"])
async def test_parallel_subgraphs_that_run_again_in_another_order(tmp_path, rerun):
    async def run_graph(ctx):
        orders = [[3, 2, 1], [1, 2, 3]]

        async def pay(state):
            return {"receipts": [await ctx.call("charge", charge, *state["receipts"])]}

        subgraph = StateGraph(State).add_node(pay).add_edge(START, "pay").compile(False)

        async def pay_all(state):
            await asyncio.gather(*(subgraph.ainvoke({"receipts": [n]}) for n in orders.pop()))
            if rerun == "interrupt":
                interrupt("Done?")
            elif orders:
                raise ConnectionError

        builder = StateGraph(State).add_node(pay_all, retry_policy=RetryPolicy(0.01))
        graph = builder.add_edge(START, "pay_all").compile(InMemorySaver())
        config = {"configurable": {"thread_id": "1"}}
        await graph.ainvoke({}, config)
        await graph.ainvoke(Command(resume="yes"), config)

    async with rig(tmp_path, agent=run_graph) as live:
        assert (await live.run(chain("agent")))["status"] == "completed"
    assert sorted(charges) == [1, 2, 3]


async def test_a_retried_graph_whose_write_captures_its_config(tmp_path):
    failures = [ConnectionError()]

    async def run_graph(ctx):
        async def pay(state, config):
            await ctx.call("charge", lambda: config and charge(7))

        await StateGraph(State).add_node(pay).add_edge(START, "pay").compile().ainvoke({})
        if failures:
            raise failures.pop()

    async with rig(tmp_path, agent=(run_graph, {"retries": 1})) as live:
        assert ((await live.run(chain("agent")))["status"], charges) == ("completed", [7])
