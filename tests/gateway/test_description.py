"""Schemathesis against the OpenAPI description: no 500, and nothing is open but the way in."""

import asyncio
import re

import httpx
import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from rig import TOKEN, chain
from wired import wired

OPEN = {"/health", "/api/auth/login"}
RELAY = {"/process", "/tool/{name}"}
COSTLY = ("/api/verify", "/api/seal", "/api/sql", "/api/backup", "/replay")  # each has a process
schemathesis.serializer.alias("application/zip", "application/octet-stream")


def fuzz(url, mission):
    signed = {"Authorization": f"Bearer {TOKEN}"}
    schema, faults = schemathesis.openapi.from_url(f"{url}/openapi.json", headers=signed), {}
    operations = [found.ok() for found in schema.get_all_operations()]
    for operation in operations:
        modes = (operation.as_strategy(generation_mode=m) for m in schemathesis.GenerationMode)

        @settings(
            max_examples=4 if operation.path.endswith(COSTLY) else 25, phases=[Phase.generate]
        )
        @given(st.one_of(*modes), st.booleans())
        def check(case, known):
            if known and "mission" in (case.path_parameters or ()):
                case.path_parameters["mission"] = mission
            if isinstance(case.query, dict):
                case.query.pop("wait", None)
            answer = case.call(headers=signed, timeout=60)
            # The relay keeps the shape of its original, which refuses bad input with a 500.
            refused = case.path in RELAY and '"status":"error"' in answer.text
            if answer.status_code == 500 and not refused:
                faults[case.operation.label] = case.path_parameters, case.query, case.body

        check()
    return operations, faults


async def test_every_reference_in_the_description_resolves(tmp_path):
    async with wired(tmp_path) as live:
        described = await live.http.get("/openapi.json")
    named = set(re.findall(r'"#/components/schemas/([^"]+)"', described.text))
    assert {"ToolCall", "RelayCall"} <= named <= described.json()["components"]["schemas"].keys()


@pytest.mark.timeout(600)
@pytest.mark.fuzz
async def test_no_request_gives_500_and_none_passes_without_a_token(tmp_path):
    async with wired(tmp_path) as live:
        url = live.settings.site.gateway
        mission = (await live.run(chain("agent_a")))["missionId"]
        operations, faults = await asyncio.to_thread(fuzz, url, mission)
        async with httpx.AsyncClient(base_url=url, trust_env=False) as stranger:
            statuses = {
                one.path: (await stranger.request(one.method, one.path, json={})).status_code
                for one in operations
            }
    assert faults == {}
    assert {path for path, status in statuses.items() if status != 401} == OPEN
