"""Agents for the pages' tests."""

import asyncio
from pathlib import Path


async def researcher(ctx):
    await ctx.sleep(0.2)
    return await ctx.ask("agent_a", "Please read the file")


async def writer(ctx):
    await ctx.save("notes.md", "# Notes\n")
    return f"## Draft {ctx.visit}\n\n{ctx.instructions or 'Two releases went out this week.'}"


async def critic(ctx):
    await ctx.call("spell check", asyncio.sleep, 0.15, effect="read")
    return "REVISE" if ctx.visit == 1 else "Good to go."


async def gate(ctx):
    while not Path(f"{ctx.mission_id}.go").exists():
        await asyncio.sleep(0.02)
    return f"Opened, with {', '.join(ctx.files)}"


async def parrot(ctx):
    await ctx.save(ctx.mission.replace("/", "_")[:200], ctx.mission)
    await ctx.call(ctx.mission, str, ctx.mission)
    return ctx.mission


async def grump(ctx):
    raise ValueError(ctx.mission)


async def payer(ctx):
    def lost():
        raise TimeoutError

    return await ctx.call("pay", lost)


def append_line(path, line):
    with Path(path).open("a") as file:
        print(line, file=file)
    return line


async def drifter(ctx):
    """Its second attempt makes another write than its first, and so diverges."""
    ledger = Path(f"{ctx.mission_id}.ledger")
    is_retry = ledger.exists()
    receipt = await ctx.call("charge", append_line, str(ledger), "new" if is_retry else "old")
    if not is_retry:
        raise ValueError("The first attempt fails.")
    return receipt


async def reader(ctx):
    """Reads, and then fails until a file named after the mission's text exists."""
    await ctx.call("read", append_line, f"{ctx.mission}.reads", "read", effect="read")
    return Path(ctx.mission).read_text()
