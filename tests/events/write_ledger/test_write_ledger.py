"""Generated programs crash at random event boundaries, and half are edited before the resume.

LEDGER_CASES sets the number of programs.
"""

import asyncio
import os
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest
from missionlog.actors import work
from missionlog.actors.threads import Threads
from missionlog.events.call_sender import derive_idempotency_key
from missionlog.events.writer import Writer
from rig import chain, rig

from .programs import Interpreter, Ledger, edit_program, generate_program, list_writes

BATCH_SIZE = 50
CASE_COUNT = int(os.environ.get("LEDGER_CASES", BATCH_SIZE))


@dataclass
class Case:
    generator: random.Random
    program: object
    is_edited: bool
    ledger: Ledger = field(default_factory=Ledger)
    mission: str = ""
    appends_left: float = 0
    is_crashed: bool = False


def generate_case(seed):
    generator = random.Random(seed)
    return Case(generator, generate_program(generator), is_edited=seed % 2 == 1)


def plan_crash(case):
    case.is_crashed = False
    case.appends_left = case.generator.randint(1, 3 * len(list_writes(case.program)))


def install_crashes(monkeypatch, cases):
    """From its boundary on, no event of a step is acknowledged. The first may reach the disk."""
    append = Writer.append

    def append_until_crash(writer, *events, **options):
        case = next((one for one in cases if one.mission == writer.mission), None)
        if case and writer.lease:
            case.appends_left -= 1
            if case.appends_left < 0:
                if not case.is_crashed and case.generator.random() < 0.5:
                    append(writer, *events, **options)
                case.is_crashed = True
                return asyncio.Future()
        return append(writer, *events, **options)

    monkeypatch.setattr(Writer, "append", append_until_crash)


async def wait_for_crash_or_rest(live, case):
    while not case.is_crashed:
        if (await live.client.results(case.mission, wait=0.2))["status"] != "running":
            return


async def settle_until_end(live, case):
    """Settle each doubt truthfully and fail each divergence. Return the status and the reasons."""
    reasons = Counter()
    while (status := (await live.client.results(case.mission, wait=150))["status"]) == "waiting":
        entries = (await live.client.approvals(case.mission))["approvals"]
        for entry in entries[:1]:
            seq = int(entry["id"].partition("-")[2])
            [doubt] = (await live.client.events(case.mission, seq - 1, limit=1))["events"]
            receipt = case.ledger.receipts_by_key.get(derive_idempotency_key(doubt["key"]))
            body = {"decision": "result", "result": receipt} if receipt else {"decision": "retry"}
            body = {"decision": "fail"} if entry["reason"] == "diverged" else body
            reasons[entry["reason"]] += 1
            await live.http.post(f"/api/approvals/{entry['id']}", json=body)
    return status, reasons


def count_unknown_outcomes(events):
    """Count the tries of writes that were in flight or raised an unknown error."""
    tries = {
        (e["key"], e["ordinal"]) for e in events if e.get("effect") == "write" and not e.get("held")
    }
    ended = (e for e in events if e["type"] in ("CallCompleted", "CallFailed"))
    return len(tries - {(e["key"], e["ordinal"]) for e in ended if e.get("evidence") != "unknown"})


def format_event(event):
    names = (
        "seq",
        "type",
        "key",
        "label",
        "evidence",
        "decision",
        "held",
        "cleanup",
        "failed_calls",
    )
    details = [event[name] for name in names if event.get(name)]
    return f"{details} {event.get('request', {}).get('inline', '')}"


def check_case(case, status, reasons, events):
    receipts = case.ledger.receipts
    assert max(map(len, receipts.values()), default=0) <= 1
    assert case.ledger.wrong_results == []
    if not case.is_edited:
        assert (status, reasons["diverged"]) == ("completed", 0)
        assert reasons["in-doubt"] <= count_unknown_outcomes(events)
        writes = list_writes(case.program)
        assert all(receipts[one.item] for one in writes if one.fault != "refused_and_caught")


@pytest.mark.parametrize("first_seed", range(0, CASE_COUNT, BATCH_SIZE))
@pytest.mark.fuzz
async def test_each_write_happens_at_most_once(tmp_path, monkeypatch, first_seed):
    cases = {seed: generate_case(seed) for seed in range(first_seed, first_seed + BATCH_SIZE)}
    install_crashes(monkeypatch, cases.values())
    monkeypatch.setattr(work, "FIRST_RETRY_DELAY_SECONDS", 0.001)
    asyncio.get_running_loop().set_default_executor(Threads())

    async def run_program(ctx):
        case = cases[int(ctx.mission)]
        case.mission, own_epoch = ctx.mission_id, epoch
        interpreter = Interpreter(ctx, case.ledger, lambda: case.is_crashed or epoch != own_epoch)
        await interpreter.run_node(case.program)

    agent = run_program, {"retries": 12}
    for epoch in range(2):
        for case in cases.values():
            plan_crash(case)
            if epoch and case.is_edited:
                case.program = edit_program(case.program, case.generator)
        async with rig(tmp_path, agent=agent) as live:
            for seed, case in cases.items() if epoch == 0 else ():
                case.mission = await live.begin(chain("agent", text=str(seed)))
            await asyncio.gather(*(wait_for_crash_or_rest(live, case) for case in cases.values()))
            for case in cases.values():
                case.is_crashed, case.appends_left = True, 0

    epoch = 2
    for case in cases.values():
        case.is_crashed, case.appends_left = False, float("inf")
    async with rig(tmp_path, agent=agent) as live:
        ends = await asyncio.gather(*(settle_until_end(live, case) for case in cases.values()))
        errors = []
        for (seed, case), (status, reasons) in zip(cases.items(), ends, strict=True):
            events = (await live.client.events(case.mission, limit=10_000))["events"]
            try:
                check_case(case, status, reasons, events)
            except AssertionError as error:
                error.add_note(
                    "\n".join([f"Seed {seed}: {case.program}", *map(format_event, events)])
                )
                errors.append(error)
    if errors:
        raise ExceptionGroup("Generated programs failed", errors)
