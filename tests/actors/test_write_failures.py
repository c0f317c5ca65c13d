"""Failure kinds by transport: a write's arrivals and its mission's status, with `retries: 2`."""

import asyncio
import uuid

import httpx
import openai
import pytest
from faulty_service import serve_faults
from missionlog.actors import a2a_agent
from rig import chain
from thinkers import thinking

OUTCOMES = {
    "unsent": (0, "failed"),  # each attempt tried to send it, with no person
    "resent": (2, "completed"),
    "held": (1, "waiting"),
    "failed": (1, "failed"),
    "done": (1, "completed"),
}
# `cloud` is a CloudHawk tool with no check, and `checked` is one whose check finds the write.
TABLE = """
fault              | call  | http  | openai| mcp   | by_hand| a2a   | command| cloud | checked
refused            | unsent| unsent| unsent| unsent| -      | unsent| unsent | unsent| unsent
DNS failure        | unsent| unsent| unsent| unsent| -      | unsent| unsent | unsent| unsent
400                | resent| failed| failed| resent| -      | failed| failed | resent| resent
408                | resent| resent| resent| resent| failed | resent| resent | resent| resent
429                | resent| resent| resent| resent| failed | resent| resent | resent| resent
500                | held  | held  | held  | held  | held   | held  | held   | held  | done
502                | held  | held  | held  | held  | held   | held  | held   | held  | done
503                | held  | held  | held  | held  | held   | held  | held   | held  | done
504                | held  | held  | held  | held  | held   | held  | held   | held  | done
dropped before head| held  | held  | held  | held  | held   | held  | held   | held  | done
dropped within body| held  | held  | held  | held  | held   | held  | held   | held  | done
timeout            | held  | held  | held  | held  | held   | held  | held   | held  | done
malformed          | held  | failed| failed| held  | held   | held  | done   | held  | done
same key           | resent| resent| resent| -     | -      | -     | -      | -     | -
different key      | held  | held  | held  | -     | -      | -     | -      | -     | -
stream, then restart| -     | -     | -     | held  | held   | -     | -      | -     | -
stream, then 503   | -     | -     | -     | held  | held   | -     | -      | -     | -
stream, then refused| -     | -     | -     | held  | held   | -     | -      | -     | -
202                | done  | done  | done  | held  | held   | held  | done   | done  | done
-32602             | -     | -     | -     | resent| failed | failed| -      | -     | -
-32603             | -     | -     | -     | held  | held   | held  | -      | -     | -
custom code        | -     | -     | -     | held  | held   | held  | -      | -     | -
isError            | -     | -     | -     | held  | failed | -     | -      | -     | -
"""
HEADER, *ROWS = ([cell.strip() for cell in line.split("|")] for line in TABLE.strip().splitlines())
TIMEOUT_SECONDS = 2


def get_timeout(fault):
    return TIMEOUT_SECONDS if fault == "timeout" else 60


def build_headers(fault):
    keys = {"same key": "order-7", "different key": uuid.uuid4().hex}
    return {"Idempotency-Key": keys[fault]} if fault in keys else {}


async def post_charge(client, service):
    headers, timeout = build_headers(service.fault), get_timeout(service.fault)
    response = await client.post(service.url, json={"cents": 42}, headers=headers, timeout=timeout)
    return response.raise_for_status().json()


async def send_by_call(ctx, service, name):
    async def charge():
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            return await post_charge(client, service)

    return await ctx.call("charge", charge)


async def send_by_http(ctx, service, name):
    return await post_charge(ctx.http, service)


async def send_by_openai(ctx, service, name):
    client = openai.AsyncOpenAI(
        base_url=service.url,
        api_key="dummy",
        http_client=ctx.http,
        timeout=get_timeout(service.fault),
        default_headers=build_headers(service.fault),
        max_retries=0 if service.fault == "different key" else 2,  # its own retries keep the key
    )
    await client.vector_stores.create(name="orders")


async def send_by_mcp(ctx, service, name):
    return await ctx.tool(f"{name}.charge")


async def send_by_cloud(ctx, service, name):
    arguments = {"connection_name": "c", "name": "k", "action": "reboot"}
    return await ctx.tool(f"{name}.control_vm", arguments)


async def send_by_checked(ctx, service, name):
    return await ctx.tool(f"{name}.create_key", {"connection_name": "c", "name": "k"})


SENDERS = {
    "call": send_by_call,
    "http": send_by_http,
    "openai": send_by_openai,
    "mcp": send_by_mcp,
    "cloud": send_by_cloud,
    "checked": send_by_checked,
}


def build_settings(transport, services):
    """Return the tool servers and the agents that lead to `services`, which is keyed by name."""
    tools, agents = {}, {}
    for name, service in services.items():
        shared = {"url": service.url, "timeout": get_timeout(service.fault)}
        if transport in ("mcp", "by_hand"):
            tools[name] = shared | {"url": f"{service.url}/mcp", "approve": "never"}
        elif transport in ("cloud", "checked"):
            tools[name] = shared | {"builtin": "cloudhawk", "approve": "never"}
        elif transport in ("a2a", "command"):
            agents[name] = shared | {"kind": "a2a" if transport == "a2a" else "http", "retries": 2}
    return tools, agents


@pytest.mark.parametrize("transport", HEADER[1:])
@pytest.mark.fuzz
async def test_a_write_is_resent_only_on_evidence(tmp_path, monkeypatch, transport):
    monkeypatch.setattr(a2a_agent, "FAREWELL", 0.1)
    column = HEADER.index(transport)
    expected = {row[0]: OUTCOMES[row[column]] for row in ROWS if row[column] != "-"}

    async def sender(ctx):
        return await SENDERS[transport](ctx, services[ctx.mission], ctx.mission)

    async def run_case(name, service):
        if transport not in ("mcp", "a2a", "checked", "by_hand"):  # these begin with a read
            service.disconnect()
        if transport == "by_hand":
            body = await live.client.call(f"{name}.charge")
        else:
            body = await live.run(chain(name if name in agents else "sender", text=name))
        errors[service.fault] = body["error"]
        return body["status"]

    async with serve_faults(expected) as by_fault:
        services = {f"service{index}": one for index, one in enumerate(by_fault.values())}
        (tools, agents), errors = build_settings(transport, services), {}
        sender_settings = {"retries": 2, "tools": ["*"]}
        async with thinking(
            tmp_path, None, tools, agents, sender=(sender, sender_settings)
        ) as live:
            # A timeout runs alone, so that the other cases cannot delay its handshake.
            others = {name: one for name, one in services.items() if one.fault != "timeout"}
            statuses = await asyncio.gather(*map(run_case, others, others.values(), strict=True))
            status_by_name = dict(zip(others, statuses, strict=True))
            for name in services.keys() - others.keys():
                status_by_name[name] = await run_case(name, services[name])
    actual = {one.fault: (one.write_count, status_by_name[name]) for name, one in services.items()}
    assert actual == expected, {f: errors[f] for f in expected if actual[f] != expected[f]}
