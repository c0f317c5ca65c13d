"""The A2A face, on the wire and through the official JavaScript SDK."""

import asyncio
import base64
import json
import subprocess
import sys
import uuid
from contextlib import asynccontextmanager

import httpx
import pytest
from missionlog.gateway import wire
from missionlog.gateway.a2a import tasks
from rig import TOKEN, chain, rig
from thinkers import HERE, node_program
from wired import wired

VERSION = {"A2A-Version": "1.0"}
CARD = "/.well-known/agent-card.json"


async def shout(ctx):
    for name, data in ctx.files.items():
        await ctx.save(f"copy/{name}", data)
    return ctx.mission.upper()


async def slow(ctx):
    await ctx.sleep(0.5)
    return {"n": 1}


async def endless(ctx):
    await asyncio.Future()


def envelope(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def message(*parts, **more):
    parts = [{"text": part} if type(part) is str else part for part in parts]
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts, **more}


async def rpc(live, method, **params):
    """The result, or the error's code."""
    body = (await live.http.post("/a2a", json=envelope(method, **params), headers=VERSION)).json()
    return body["error"]["code"] if "error" in body else body["result"]


async def send(live, *parts, wait=True, **more):
    options = {"returnImmediately": not wait}
    result = await rpc(live, "SendMessage", message=message(*parts, **more), configuration=options)
    return result if type(result) is int else result["task"]


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def parts(task):
    return {one["artifactId"]: one["parts"][0] for one in task.get("artifacts", ())}


def answer(task):
    part = parts(task)["answer"]
    return part.get("text", part.get("data"))


@pytest.mark.vendor_cli
async def test_the_javascript_sdk_sends_streams_gets_and_cancels(tmp_path):
    node_program("../@a2a-js/sdk")
    async with wired(tmp_path, default=shout, slow=slow, endless=endless) as live:
        script, url = HERE / "node/a2a-client.mjs", live.settings.site.gateway
        child = await asyncio.create_subprocess_exec("node", script, url, TOKEN, stdout=-1)
        seen = json.loads((await child.communicate())[0])
        assert (await live.rest(seen["cancelled"]["id"]))["status"] == "cancelled"
    assert {"default", "slow"} < {skill["id"] for skill in seen["card"]["skills"]}
    assert (state(seen["sent"]), answer(seen["sent"])) == ("COMPLETED", "HELLO")
    assert parts(seen["sent"])["answer/copy/a.bin"]["raw"] == "AP8="
    assert seen["got"] == seen["sent"]
    first, output, last = seen["streamed"]
    assert (state(first["task"]), state(last["statusUpdate"])) == ("WORKING", "COMPLETED")
    assert output["artifactUpdate"]["artifact"]["parts"][0]["data"] == {"n": 1}
    assert [state(*one.values()) for one in seen["followed"]] == ["WORKING", "CANCELED"]
    assert seen["listed"] == 3
    assert ["NotFound" in seen["refusals"][0], "NotCancelable" in seen["refusals"][1]] == [True] * 2


async def test_the_card_needs_the_token_and_names_the_callers_address(tmp_path):
    async with rig(tmp_path) as live:
        for method, path in (("GET", CARD), ("POST", "/a2a")):
            refused = await live.http.request(method, path, headers={"Authorization": "Bearer no"})
            assert refused.status_code == 401
        proxied = {"Host": "agents.example:8443", "X-Forwarded-Proto": "https"}
        plain, card = [(await live.http.get(CARD, headers=h)).json() for h in ({}, proxied)]
    assert plain["supportedInterfaces"][0]["url"] == "http://localhost/a2a"
    assert card["supportedInterfaces"][0]["url"] == "https://agents.example:8443/a2a"
    assert card["securitySchemes"] == {"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
    assert list(card["securityRequirements"][0]["schemes"]) == ["token"]


async def test_a_context_keeps_its_agent_and_its_history(tmp_path):
    async def recall(ctx):
        return [one["content"] for one in ctx.chat.history if one["role"] == "user"]

    async with rig(tmp_path, default=shout, recall=recall) as live:
        assert answer(await send(live, "@nobody hi")) == "@NOBODY HI"
        first = await send(live, "one", contextId="mine", metadata={"agent": "recall"})
        assert (first["contextId"], answer(first)) == ("mine", [])
        assert answer(await send(live, "two", contextId="mine")) == ["one"]
        whole = await send(live, {"data": chain("default", "recall")}, contextId="mine")
        assert parts(whole)["default"]["text"] == "GO"
        assert parts(whole)["recall"]["data"] == ["one", "two"]
        assert answer(await send(live, "a", {"data": [1]}, contextId="mine")) == "A\n\n[1]"
        page = await rpc(live, "ListTasks", contextId="mine", pageSize=3)
        rest = await rpc(live, "ListTasks", contextId="mine", pageToken=page["nextPageToken"])
    assert (len(page["tasks"]), page["totalSize"], rest["nextPageToken"]) == (3, 4, "")
    assert [task["id"] for task in rest["tasks"]] == [first["id"]]


async def test_a_repeat_with_another_budget_is_refused(tmp_path):
    first, other = ({"data": chain("default") | {"budget": {"usd": usd}}} for usd in (1, 99))
    async with rig(tmp_path, default=shout) as live:
        assert await send(live, first, messageId="m") == await send(live, first, messageId="m")
        assert await send(live, other, messageId="m") == -32602


async def test_a_repeated_message_starts_no_second_mission_even_after_a_restart(tmp_path):
    async with rig(tmp_path, default=shout) as live:
        tasks = await asyncio.gather(*(send(live, "pay", messageId="m") for _ in range(4)))
        other = (await live.run(chain("default")))["missionId"]
    async with rig(tmp_path, default=shout) as live:
        tasks += [await send(live, "pay", messageId="m")]
        tasks += [await rpc(live, "GetTask", id=tasks[0]["id"])]
        assert tasks == [tasks[0]] * 6
        for changed in (["pay more"], ["@agent_a pay"], ["pay", {"raw": "YQ==", "filename": "a"}]):
            assert await send(live, *changed, messageId="m") == -32602
        listed = await rpc(live, "ListTasks", status="TASK_STATE_COMPLETED", includeArtifacts=True)
        assert [task["id"] for task in listed["tasks"]] == [other, tasks[0]["id"]]
        assert parts(listed["tasks"][0])["default"]["text"] == "GO"
        assert (await rpc(live, "ListTasks", status="TASK_STATE_REJECTED"))["tasks"] == []
        await live.app.state.archive.erase([tasks[0]["id"]])
        assert "PAY" not in json.dumps(erased := await rpc(live, "GetTask", id=tasks[0]["id"]))
        assert state(erased) == "COMPLETED"


async def test_only_a_person_answers_a_mission_that_waits(tmp_path):
    async def charge(ctx):
        def lost():
            raise TimeoutError

        return await ctx.call("charge", lost)

    async with wired(tmp_path, default=charge) as live:
        task = await send(live, "pay")
        assert state(task) == "AUTH_REQUIRED"
        assert "A person must settle" in task["status"]["message"]["parts"][0]["text"]
        assert await send(live, "approve", taskId=task["id"]) == -32004
        assert await send(live, "approve", contextId=task["contextId"]) == -32004
        updates = []
        async with streamed(live, envelope("SubscribeToTask", id=task["id"])) as response:
            async for line in response.aiter_lines():
                if line.startswith("data:"):
                    updates += json.loads(line[5:])["result"].values()
                    if len(updates) == 1:
                        await live.settle("result", "paid")
    assert (state(updates[0]), state(updates[-1])) == ("AUTH_REQUIRED", "COMPLETED")
    assert updates[-2]["artifact"]["parts"][0]["text"] == "paid"


@asynccontextmanager
async def streamed(live, body):
    headers = VERSION | {"Authorization": f"Bearer {TOKEN}"}
    async with (
        httpx.AsyncClient(base_url=live.settings.site.gateway, trust_env=False) as http,
        http.stream("POST", "/a2a", json=body, headers=headers) as response,
    ):
        yield response


async def test_a_client_that_leaves_cancels_nothing(tmp_path):
    async with wired(tmp_path, default=slow) as live:
        async with streamed(live, envelope("SendStreamingMessage", message=message("a"))) as left:
            assert left.status_code == 200
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.3):
                async with streamed(live, envelope("SendMessage", message=message("b"))):
                    pass
        found = (await rpc(live, "ListTasks"))["tasks"]
        assert [(await live.rest(one["id"]))["status"] for one in found] == ["completed"] * 2


async def test_failures_large_numbers_large_files_and_secrets(tmp_path):
    async def broken(ctx):
        raise ValueError("no luck")

    async def large(ctx):
        await ctx.save("large.bin", bytes(tasks.INLINE + 1))
        return {"id": 2**60 + 1}

    async with rig(tmp_path, default=shout, broken=broken, large=large) as live:
        failed = await send(live, "@broken go")
        assert state(failed) == "FAILED"
        assert "no luck" in failed["status"]["message"]["parts"][0]["text"]
        task = await send(live, "@large go")
        assert json.loads(answer(task)) == {"id": 2**60 + 1}
        linked = await live.http.get(parts(task)["answer/large.bin"]["url"])
        assert len(linked.content) == tasks.INLINE + 1
        task = await send(live, {"text": '{"password": "hunter2hunter2"}', "filename": "a.json"})
        assert b"hunter2hunter2" in base64.b64decode(parts(task)["answer/copy/a.json"]["raw"])


async def test_bad_input_gets_the_protocols_errors(tmp_path, monkeypatch, caplog):
    sends = [
        (-32602, message()),
        (-32602, message("")),
        (-32602, message({})),
        (-32602, message("a", messageId="")),
        (-32602, message("a", metadata={"agent": "missionlog.record"})),
        (-32602, message("a", role="ROLE_AGENT")),
        (-32602, message("a", contextId="a/b")),
        (-32602, message("a", metadata={"agent": "nobody"})),
        (-32602, message("a", metadata={"agent": [1]})),
        (-32602, message({"raw": "AA==", "filename": "../a"})),
        (-32602, message({"data": {"mission": "a", "workflow": 3}})),
        (-32602, message({"data": chain("nobody")})),
        (-32602, message("a", {"data": chain("default")})),
        (-32700, message("\ud800")),
        (-32700, message({"data": float("nan")})),
        (-32602, "text"),
        (-32005, message({"url": "http://127.0.0.1:1/a"})),
        (-32001, message("a", taskId="nothing")),
    ]
    calls = [(code, envelope("SendMessage", message=one)) for code, one in sends]
    calls += [(code, envelope("SendStreamingMessage", message=one)) for code, one in sends]
    calls += [(-32001, envelope(m, id="x")) for m in ("GetTask", "CancelTask", "SubscribeToTask")]
    calls += [
        (-32602, envelope("GetTask")),
        (-32602, envelope("ListTasks", pageSize=101)),
        (-32602, envelope("ListTasks", pageToken="-1")),
        (-32003, envelope("GetTaskPushNotificationConfig")),
        (-32004, envelope("GetExtendedAgentCard")),
        (-32601, envelope("message/send")),
        (-32600, [envelope("ListTasks")]),
        (-32600, {}),
    ]
    async with rig(tmp_path, default=shout) as live:

        async def code_of(content, headers=VERSION):
            answer = await live.http.post("/a2a", content=content, headers=headers)
            return answer.json()["error"]["code"]

        for code, body in calls:
            assert await code_of(json.dumps(body)) == code, body
        assert await code_of("{") == -32700
        assert await code_of(json.dumps(envelope("ListTasks")), {}) == -32009
        assert (await live.http.get("/a2a")).status_code == 405
        assert (await live.client.missions())["total"] == 0
        assert await rpc(live, "SubscribeToTask", id=(await send(live, "a"))["id"]) == -32004
        monkeypatch.setattr(wire, "MAX_BODY", 10)
        assert await code_of(json.dumps(envelope("ListTasks"))) == -32600
    assert not [record for record in caplog.records if record.exc_info]


def test_the_sdk_is_not_imported_at_start():
    code = (
        "import sys, missionlog.gateway.app, missionlog.actors.agent; print('a2a' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
