"""The time that a resumed step takes to match its recorded calls, at two sizes."""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from rig import chain, rig

CALL_COUNTS = (5_000, 50_000)
BATCH_SIZE = 500  # of the calls that run at once


async def echo_value(value):
    return value


async def call_distinct(ctx, index):
    return await ctx.call("echo", echo_value, index)


async def call_equal(ctx, index):
    await ctx.call("echo", echo_value, 0)
    return index


async def call_closure(ctx, index):
    async def echo_index():
        return index

    return await ctx.call("echo", echo_index)


async def measure_resume(directory, call, call_count):
    """Return the seconds of the live run and of the resume, which starts the tasks in reverse."""
    durations, finished = [], asyncio.Event()

    async def run_calls(ctx):
        for start in range(0, call_count, BATCH_SIZE):
            indexes = list(range(start, start + BATCH_SIZE))[:: -1 if durations else 1]
            assert await asyncio.gather(*(call(ctx, index) for index in indexes)) == indexes
        finished.set()
        await asyncio.Future()

    for _ in range(2):
        finished.clear()
        start_time = time.perf_counter()
        async with rig(directory, agent=(run_calls, {"timeout": 3600})) as live:
            if not durations:
                await live.begin(chain("agent"))
            await finished.wait()
            durations.append(time.perf_counter() - start_time)
    return durations


def main():
    for call in (call_distinct, call_equal, call_closure):
        resume_seconds = []
        for call_count in CALL_COUNTS:
            with tempfile.TemporaryDirectory() as directory:
                live, resumed = asyncio.run(measure_resume(Path(directory), call, call_count))
            resume_seconds.append(resumed)
            print(f"{call.__name__}, {call_count:,}: live {live:.1f} s, resume {resumed:.1f} s")
        print(f"{call.__name__}: {resume_seconds[1] / resume_seconds[0]:.1f}x", flush=True)


if __name__ == "__main__":
    main()
