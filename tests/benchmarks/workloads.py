"""The work that every system does in the throughput benchmark, and Missionlog's agents for it."""

import itertools
import random

STEPS = [f"s{number}" for number in range(10)]
SIZES = {"chain": 400, "fanout": 400, "conditions": 400, "large": 100_000, "calls": 400}

_random = random.Random(0)
_WORDS = [
    "".join(_random.choices("etaoinshrdlucmfw", k=_random.randint(2, 9))) for _ in range(9000)
]
_PROSE = " ".join(_random.choices(_WORDS, k=400_000))
_counter = itertools.count(random.getrandbits(48))


def text(size):
    """Prose that is never the same twice, so that storing content once gains nothing."""
    start = random.randrange(len(_PROSE) - size)
    return f"{next(_counter)} {_PROSE[start : start + size]}"[:size]


def prose(seed, words):
    """Words at random, so no passage repeats."""
    return " ".join(random.Random(seed).choices(_WORDS, k=words))


def edges(workload):
    if workload == "fanout":
        first, *middle, last = STEPS
        pairs = [("start", first), (last, "end")]
        return pairs + [(first, step) for step in middle] + [(step, last) for step in middle]
    return list(itertools.pairwise(["start", *STEPS, "end"]))


def mission(workload):
    when = {"when": {"contains": " "}} if workload == "conditions" else {}
    return {
        "mission": "A benchmark",
        "workflow": [{"from": source, "to": target, **when} for source, target in edges(workload)],
        "steps": {step: {"agent": workload} for step in STEPS},
    }


async def fetch():
    return text(SIZES["calls"])


async def chain(ctx):
    return text(SIZES["chain"])


fanout = conditions = chain


async def large(ctx):
    return text(SIZES["large"])


async def calls(ctx):
    return await ctx.call("fetch", fetch, effect="write")


async def slow(ctx):
    await ctx.sleep(3_600)
