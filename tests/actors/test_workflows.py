"""Random workflows against reference interpreters, and the log's folds against the live state."""

import asyncio
import itertools
import tempfile
from collections import Counter
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from missionlog.events.folds import Mission
from missionlog.events.heads import Head
from missionlog.events.log import Log
from missionlog.events.rows import decode
from rig import contents, edges, rig


def output(step, visit, inputs):
    return sha256(repr((step, visit, sorted(inputs.items()))).encode()).hexdigest()[:12]


async def worker(ctx):
    text = output(ctx.step, ctx.visit, ctx.inputs)
    await asyncio.sleep(int(text[0], 16) / 4000)  # so that branches overtake each other
    return text


def when(condition):
    if condition in (None, "otherwise"):
        return {"when": condition} if condition else {}
    return {"when": {"contains": condition}}


def taken(conditions, text):
    matches = [c not in (None, "otherwise") and c in text for c in conditions]
    return [
        c is None or match or (c == "otherwise" and not any(matches))
        for c, match in zip(conditions, matches, strict=True)
    ]


class Reference:
    """Runs steps one after another. Inputs of None mean that no edge to a step was taken."""

    def __init__(self):
        self.visits, self.results = Counter(), {}

    def step(self, name, inputs):
        if inputs is None:
            return None
        self.visits[name] += 1
        self.results[name] = output(name, self.visits[name], inputs)
        return {name: self.results[name]}


def merged(outputs):
    ran = [output for output in outputs if output is not None]
    return {name: text for output in ran for name, text in output.items()} if ran else None


def build(shape, names, links, reference):
    """Adds a block's edges. Returns its first and last step, and a function that interprets it."""
    kind, *parts = shape
    first, step = next(names), reference.step
    if kind == "step":
        return first, first, lambda inputs: step(first, inputs)
    last = next(names)
    conditions, limit = [condition for condition, _ in parts[0]], parts[1]
    blocks = [build(inner, names, links, reference) for _, inner in parts[0]]
    for condition, (entry, leave, _) in zip(conditions, blocks, strict=True):
        links.append((f"{first}>{entry}", when(condition)))
        links.append(
            (f"{leave}>{first}", {"max_visits": limit}) if kind == "team" else f"{leave}>{last}"
        )

    def branches(inputs):
        if (out := step(first, inputs)) is None:
            return None
        chosen = taken(conditions, out[first])
        return merged(
            run(out if on else None) for on, (*_, run) in zip(chosen, blocks, strict=True)
        )

    if kind == "split":
        return first, last, lambda inputs: step(last, branches(inputs))
    if kind == "team":  # a supervisor whose workers report back to it
        links.append(f"{first}>{last}")

        def team(inputs):
            back = branches(inputs)
            while back and reference.visits[first] < limit:
                back = branches(inputs := inputs | back)
            return step(last, None if inputs is None else {first: reference.results[first]})

        return first, last, team
    after = next(names)
    links.append((f"{last}>{first}", {"max_visits": limit, **when(parts[2])}))
    links.append((f"{last}>{after}", when("otherwise")))

    def loop(inputs):
        out = step(last, branches(inputs))
        while out and reference.visits[first] < limit and parts[2] in out[last]:
            out = step(last, branches(inputs | out))
        return step(after, out)

    return first, after, loop


digits = st.sampled_from("0123")
conditions = st.none() | digits | st.just("otherwise")
shapes = st.recursive(
    st.just(("step",)),
    lambda inner: st.tuples(
        st.sampled_from(["loop", "team", "split"]),
        st.lists(st.tuples(conditions, inner), min_size=1, max_size=3),
        st.integers(1, 4),
        digits,
    ),
    max_leaves=8,
)


async def check(links, reference, reaches_end):
    workflow = edges(*links)
    steps = {edge["to"]: {"agent": "worker"} for edge in workflow if edge["to"] != "end"}
    with tempfile.TemporaryDirectory() as folder:
        async with rig(Path(folder), worker=worker) as live:
            body = await live.run({"mission": "", "workflow": workflow, "steps": steps})
            listed = await live.client.missions()
        assert contents(body) == reference.results
        assert body["status"] == ("completed" if reaches_end else "failed")
        async with rig(Path(folder)) as reopened:
            assert await reopened.client.results(body["missionId"]) == body
            assert await reopened.client.missions() == listed
        log = Log(Path(folder, ".missionlog"))
        first, *rows = log.read(body["missionId"])
        log.close()
    head, fold = Head(first), Mission([decode(first)])
    for row in rows:
        head.apply(row)
        fold.apply(decode(row))
        assert head.status == fold.status
        assert head.open.keys() == {path for path, step in fold.steps.items() if not step.outcome}
    assert Counter(path.partition("#")[0] for path in fold.steps) == reference.visits


@pytest.mark.fuzz
@settings(max_examples=60)
@given(shapes)
def test_nested_splits_and_cycles(shape):
    links, reference = [], Reference()
    first, last, run = build(shape, (f"s{n}" for n in itertools.count()), links, reference)
    reaches_end = run({}) is not None
    asyncio.run(check([f"start>{first}", *links, f"{last}>end"], reference, reaches_end))


@settings(max_examples=30)
@given(st.data())
def test_any_graph_without_cycles(data):
    nodes = ["start", *(f"s{n}" for n in range(data.draw(st.integers(1, 9)))), "end"]
    out = {node: {} for node in nodes}
    for number, node in enumerate(nodes[1:], 1):
        for source in data.draw(st.lists(st.sampled_from(nodes[:number]), min_size=1, max_size=3)):
            out[source][node] = data.draw(conditions)
    reference, arrived = Reference(), {"start": {}}
    for node in nodes[:-1]:
        if node in arrived:
            given = {} if node == "start" else reference.step(node, arrived[node])
            chosen = taken(list(out[node].values()), given.get(node, ""))
            for target in itertools.compress(out[node], chosen):
                arrived[target] = arrived.get(target, {}) | given
    links = [(f"{a}>{b}", when(condition)) for a in out for b, condition in out[a].items()]
    asyncio.run(check(links, reference, "end" in arrived))
