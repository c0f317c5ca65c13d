"""Generates agent programs as data, edits them, and runs them against a ledger."""

import asyncio
import itertools
import random
from collections import defaultdict
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field

from missionlog.actors import NotAppliedError, get_idempotency_key

GROUP_KINDS = ("sequence", "gather", "as_completed", "limited", "wait", "task_group", "set")
GROUP_KINDS += ("queue", "threads")
STYLES = ("arguments", "own_name", "closure", "object", "after_read")
FAULTS = (None,) * 9 + ("refused", "refused_and_caught", "unknown", "unknown_and_caught")
EDITS = ("wrap", "rename", "amount", "insert", "remove", "reverse", "regroup")


@dataclass
class Write:
    item: int
    style: str
    fault: str | None = None
    name: str = "charge"
    amount: int = 100


@dataclass
class Group:
    kind: str
    children: list


@dataclass(frozen=True)
class Order:
    item: int


class Wrapper:
    """Hashed by its address, so a set of these has no fixed order."""

    def __init__(self, node):
        self.node = node


@dataclass
class Ledger:
    """The outside world of one program."""

    receipts: dict = field(default_factory=lambda: defaultdict(list))  # by item
    receipts_by_key: dict = field(default_factory=dict)
    refused_items: set = field(default_factory=set)
    wrong_results: list = field(default_factory=list)


def generate_program(generator):
    items = itertools.count()

    def generate_write():
        return Write(next(items), generator.choice(STYLES), generator.choice(FAULTS))

    def generate_node(depth):
        if depth == 0 or (depth < 2 and generator.random() < 0.4):
            return generate_write()
        kind, count = generator.choice(GROUP_KINDS), generator.randint(2, 4)
        return Group(
            kind, [generate_node(0 if kind == "threads" else depth - 1) for _ in range(count)]
        )

    return generate_node(2)


def list_nodes(node):
    return [node, *(one for child in getattr(node, "children", ()) for one in list_nodes(child))]


def list_writes(node):
    return [one for one in list_nodes(node) if isinstance(one, Write)]


def edit_program(program, generator):
    program = deepcopy(program)
    group = generator.choice([one for one in list_nodes(program) if isinstance(one, Group)])
    index, write = generator.randrange(len(group.children)), generator.choice(list_writes(program))
    match generator.choice(EDITS):
        case "wrap":
            return Group("gather", [program])
        case "rename":
            write.name = "pay"
        case "amount":
            write.amount += 1
        case "insert":
            group.children.insert(index, Write(1000, generator.choice(STYLES)))
        case "remove" if len(group.children) > 1:
            del group.children[index]
        case "reverse":
            group.children.reverse()
        case _:
            group.kind = generator.choice(GROUP_KINDS[:-1])
    return program


class Interpreter:
    def __init__(self, ctx, ledger, is_crashed):
        self.ctx, self.ledger, self.is_crashed = ctx, ledger, is_crashed
        self.faults = {}

    async def apply_write(self, item, *details):
        item = getattr(item, "item", item)
        await asyncio.sleep(random.random() / 200)
        if self.is_crashed():
            await asyncio.Future()
        fault, ledger = self.faults[item] or "", self.ledger
        if fault.startswith("refused") and item not in ledger.refused_items:
            ledger.refused_items.add(item)
            raise NotAppliedError("refused")
        receipt = f"{item}:{random.getrandbits(32)}"
        ledger.receipts[item].append(receipt)
        ledger.receipts_by_key[get_idempotency_key()] = receipt
        if fault.startswith("unknown"):
            raise ValueError("The response cannot be parsed.")
        return receipt

    async def call_write(self, write):
        ctx, item, amount, name, apply = (
            self.ctx,
            write.item,
            write.amount,
            write.name,
            self.apply_write,
        )
        match write.style:
            case "arguments":
                return await ctx.call(name, apply, item, amount)
            case "own_name":
                return await ctx.call(f"{name} {item}", apply, item, amount)
            case "closure":
                return await ctx.call(name, lambda: apply(item, amount))
            case "object":
                return await ctx.call(name, apply, Order(item), amount)
            case _:
                quote = await ctx.call("quote", lambda: f"{item} {random.random()}", effect="read")
                return await ctx.call(name, apply, item, amount, quote)

    async def run_write(self, write):
        self.faults[write.item] = write.fault
        caught = (NotAppliedError, ValueError) if "caught" in (write.fault or "") else ()
        await asyncio.sleep(random.random() / 200)
        with suppress(*caught):
            receipt = await self.call_write(write)
            if [receipt] != self.ledger.receipts[write.item]:
                self.ledger.wrong_results.append((write.item, receipt))

    async def run_node(self, node):
        if isinstance(node, Write):
            return await self.run_write(node)
        run, children, semaphore = self.run_node, node.children, asyncio.Semaphore(2)

        async def run_limited(child):
            async with semaphore:
                await run(child)

        async def run_worker(queue):
            while queue:
                await run(queue.pop(0))

        match node.kind:
            case "sequence":
                for child in children:
                    await run(child)
            case "gather":
                await asyncio.gather(*map(run, children))
            case "as_completed" | "limited":
                start = run if node.kind == "as_completed" else run_limited
                for future in asyncio.as_completed([start(child) for child in children]):
                    await future
            case "wait":
                tasks, _ = await asyncio.wait([asyncio.create_task(run(one)) for one in children])
                await asyncio.gather(*tasks)
            case "task_group":
                async with asyncio.TaskGroup() as group:
                    for child in children:
                        group.create_task(run(child))
            case "set":
                await asyncio.gather(*(run(one.node) for one in set(map(Wrapper, children))))
            case "queue":
                queue = list(children)
                await asyncio.gather(run_worker(queue), run_worker(queue))
            case _:
                await asyncio.gather(
                    *(asyncio.to_thread(asyncio.run, run(one)) for one in children)
                )
