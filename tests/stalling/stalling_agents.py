"""Agents that block their worker or fork it. The mission's text selects the behavior."""

import asyncio
import multiprocessing
import os
import re
import signal
import sys
import time
from pathlib import Path


def write_marker(ctx):
    with Path(f"{ctx.mission_id}.acts").open("a") as markers:
        print("started", file=markers)


def spin_regex():
    re.match(r"(a+)+$", "a" * 80 + "b")


def hold_gil(cpu_seconds):
    start_time = time.thread_time()
    sum(range(5_000_000))
    sum(range(int(5_000_000 * cpu_seconds / (time.thread_time() - start_time))))


async def wait_for_release(ctx):
    while not Path(f"{ctx.mission_id}.go").exists():
        await asyncio.sleep(0.05)


async def spin_in_task():
    spin_regex()


async def run_blocker(ctx):
    write_marker(ctx)
    match ctx.mission:
        case "wait":
            await wait_for_release(ctx)
        case "wait in thread":
            while not Path(f"{ctx.mission_id}.go").exists():
                await asyncio.to_thread(time.sleep, 1)
        case "regex":
            spin_regex()
        case "regex in task":
            await asyncio.gather(spin_in_task())
        case "regex in write":
            await ctx.call("spin", spin_regex)
        case "regex after read":
            await ctx.call("read", str, effect="read")
            spin_regex()
        case "regex in cleanup":
            try:
                await asyncio.Future()
            finally:
                spin_regex()
        case "stop":
            signal.raise_signal(signal.SIGSTOP)  # stops this thread before it leaves the step
        case "slow":
            time.sleep(8)
        case "slow with the GIL":
            await ctx.call("sum", hold_gil, 6, effect="read")
        case "calls":
            while not Path(f"{ctx.mission_id}.go").exists():
                await ctx.call("read", str, effect="read")
    return os.getpid()


def run_plain_blocker(ctx):
    write_marker(ctx)
    spin_regex()


def fork_child(ending):
    """Returns the child's exit status in the parent."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if ending == "raise":
        raise ValueError("raised in the child")
    if ending != "return":
        sys.exit({"0": 0, "3": 3, "text": "a message"}[ending])
    return "returned in the child"


async def fork_in_coroutine(ending):
    return fork_child(ending)


async def fork_and_await():
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    await asyncio.sleep(0)
    sys.exit(99)


def map_in_pool(start_method):
    with multiprocessing.get_context(start_method).Pool(2) as pool:
        return pool.map(abs, [-1, -2])


async def run_forker(ctx):
    location, _, argument = ctx.mission.partition(" ")
    match location:
        case "async":
            return fork_child(argument)
        case "task":
            return await asyncio.create_task(fork_in_coroutine(argument))
        case "thread":
            return await asyncio.to_thread(fork_child, argument)
        case "call":
            return await ctx.call("fork", fork_child, argument)
        case "async-call":
            return await ctx.call("fork", fork_in_coroutine, argument)
        case "await":
            return await fork_and_await()
        case "pool":
            return await ctx.call("pool", map_in_pool, argument)
        case "daemon":
            if not (pid := os.fork()):
                time.sleep(170)
            return pid


def run_plain_forker(ctx):
    return fork_child(ctx.mission)
