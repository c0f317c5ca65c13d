"""Sessions, the reasoning stream, tool calls by hand, and signing in."""

import asyncio
import json

import httpx
from rig import TOKEN, rig
from scripted import call, refusal, scripted
from thinkers import SAMPLES, SHOP, free_port, listening, shop_calls, thinking
from wired import everything

ASKING = {"s": {**SAMPLES, "approve": "always"}}


def said(request):
    return [message["content"] for message in request.body["messages"][1:]]


async def test_history_and_preferences_outlast_a_restart(tmp_path):
    async with scripted(lambda request: f"Answer {request.replies + 1}") as model:
        async with thinking(tmp_path, model) as live:
            await live.client.preferences({"language": "한국어", "tone": "dry"})
            await live.client.preferences({"tone": None})
            session = (await live.client.chat("One", connection="aws-seoul"))["session_id"]
            other = (await live.client.chat("Another"))["session_id"]
        async with thinking(tmp_path, model) as live:
            for _ in range(2):
                assert (await live.client.chat("Two", session, key="k"))["response"] == "Answer 2"
            messages = (await live.client.session(session))["messages"]
            listed = (await live.client.sessions())["sessions"]
            memory = (await live.http.get("/api/memory/stats")).json()
            await live.client.delete_session(session)
        async with thinking(tmp_path, model) as live:
            left = (await live.client.sessions())["sessions"]
            gone = await live.http.post("/api/chat", json={"message": "m", "session_id": session})
    last = model.requests[-1]
    assert (said(last), len(model.requests)) == (["One", "Answer 1", "Two"], 3)
    assert [word in last.text for word in ("한국어", "aws-seoul", "dry")] == [True, True, False]
    assert [one["content"] for one in messages] == ["One", "Answer 1", "Two", "Answer 2"]
    assert [(one["title"], one["turns"]) for one in listed] == [("One", 2), ("Another", 1)]
    assert memory == {"sessions": 2, "messages": 6, "preferences": 1}
    assert ([one["session_id"] for one in left], gone.status_code) == ([other], 404)


async def test_a_tool_is_allowed_for_one_session_whose_turns_do_not_overlap(tmp_path):
    def script(request):
        return "Done." if request.results else call("s__echo", message="m")

    async with scripted(script) as model, thinking(tmp_path, model, ASKING) as live:
        first = await live.client.chat("One")
        session = first["session_id"]
        early = await live.http.post("/api/chat", json={"message": "m", "session_id": session})
        assert (first["status"], early.status_code) == ("waiting", 409)
        await live.client.approve(first["approvals"][0]["id"], "session")
        await live.rest(first["missionId"])
        for _ in range(2):
            assert (await live.client.chat("More", session))["response"] == "Done."
        assert (await live.client.chat("Another"))["status"] == "waiting"


async def test_long_history_is_cut_to_whole_turns(tmp_path, monkeypatch):
    monkeypatch.setattr("missionlog.gateway.chat.HISTORY", 20)
    async with scripted() as model, thinking(tmp_path, model) as live:
        session = None
        for turn in range(5):
            session = (await live.client.chat(f"Ask {turn}", session))["session_id"]
        assert len((await live.client.session(session))["messages"]) == 10
    assert said(model.requests[-1]) == ["Ask 2", "Done.", "Ask 3", "Done.", "Ask 4"]


async def test_servers_that_come_with_the_request(tmp_path):
    port = free_port()
    async with listening(tmp_path, port, *SHOP["command"], str(port)) as base:
        url = f"{base}/mcp"
        code = f"print(mcp_call({url!r}, 'look', {{'item': 'hat'}}))\nmcp_call('samples', 'add')"
        async with (
            scripted([call("run_python", code=code), "Done."]) as model,
            thinking(tmp_path, model) as live,
        ):
            listed = (await live.http.get("/api/mcp/tools", params={"url": url})).json()["tools"]
            stream = await live.http.post(
                "/api/react/stream", json={"message": "Go", "mcp_urls": [url]}
            )
            bought = {"url": url, "tool": "buy", "arguments": {"item": "car"}}
            waits = (await live.http.post("/api/mcp/call", json=bought)).json()
            added = {"url": "samples", "tool": "add", "arguments": {"a": 1, "b": 2}}
            three = (await live.http.post("/api/mcp/call", json=added)).json()
            bad = await live.http.post("/api/mcp/tools", json={"mcp_urls": ["file:///etc/passwd"]})
    lines = [json.loads(line[6:]) for line in stream.text.splitlines() if line.startswith("data: ")]
    [seen] = [one["text"] for one in lines if one["type"] == "observation"]
    assert seen.startswith("hat is in stock") and "No server 'samples' is granted" in seen
    assert (listed[0]["name"], lines[-1]["response"]) == (f"127-0-0-1-{port}.look", "Done.")
    assert (waits["status"], shop_calls(tmp_path), bad.status_code) == (
        "waiting",
        ["look hat"],
        400,
    )
    assert three["result"]["content"][0]["text"] == "3"


async def test_a_call_by_hand_can_bring_its_approval_and_is_made_once_for_a_key(tmp_path):
    async with thinking(tmp_path, tools={"shop": SHOP}) as live:
        buying = (live.client.call("shop.buy", {"item": "hat"}, True, "k") for _ in range(3))
        results = [one["result"]["structuredContent"] for one in await asyncio.gather(*buying)]
        unknown = await live.http.post("/api/tool/call", json={"tool": "sell"})
    assert (results, shop_calls(tmp_path)) == ([{"receipt": "hat"}] * 3, ["buy hat"])
    assert unknown.status_code == 404


async def test_a_tool_needs_no_server_in_its_name_if_only_one_can_be_meant(tmp_path):
    async def ask(live):
        body = {"tool": "add", "arguments": {"a": 42, "b": 58}}
        answer = await live.http.post("/api/tool/call", json=body)
        return answer.status_code, answer.json()

    async with thinking(tmp_path) as live:
        assert (await ask(live))[1]["result"]["content"][0]["text"] == "100"
    async with thinking(tmp_path, tools={"one": SAMPLES, "two": SAMPLES}) as live:
        status, body = await ask(live)
        assert status == 400 and "one.add, two.add" in body["detail"]
    away = {"url": f"http://127.0.0.1:{free_port()}/mcp"}
    async with thinking(tmp_path, tools={"one": SAMPLES, "two": away}) as live:
        assert (await ask(live))[0] == 502
        assert "one.add" not in str(await live.client.missions())


async def test_signing_in_gives_a_token_that_expires_and_guesses_are_throttled(
    tmp_path, monkeypatch
):
    async with rig(tmp_path) as live:
        http = httpx.AsyncClient(
            base_url="http://localhost", transport=httpx.ASGITransport(live.app)
        )

        async def login(password):
            return await http.post(
                "/api/auth/login", json={"username": "admin", "password": password}
            )

        async def check(token):
            headers = {"Authorization": f"Bearer {token}"}
            return (await http.get("/api/auth/check", headers=headers)).status_code

        good = (await login(TOKEN)).json()["token"]
        monkeypatch.setattr("missionlog.gateway.signin.LIFETIME", -1)
        stale = (await login(TOKEN)).json()["token"]
        assert [await check(one) for one in (good, TOKEN, stale, f"9{good}")] == [
            200,
            200,
            401,
            401,
        ]
        guesses = [(await login(one)).status_code for one in (*"abcde", "f", TOKEN)]
        assert guesses == [401] * 5 + [429] * 2
        assert {await check("the same stale token") for _ in range(150)} == {401}
        assert {await check(f"guess {number}") for number in range(150)} == {401, 429}
        assert [await check(TOKEN), await check(good)] == [429, 200]


async def test_a_secret_argument_of_a_call_by_hand_stays_out_of_the_log(tmp_path):
    tools = {"shop": {**SHOP, "secret_arguments": ["memo"]}}
    async with thinking(tmp_path, tools=tools) as live:
        await live.client.call("shop.unlock", {"pin": "a-plain-pin", "memo": 'x"y!z'})
        stored = await everything(live)
    assert shop_calls(tmp_path) == ['unlock a-plain-pin x"y!z']
    assert b"a-plain-pin" not in stored and b"y!z" not in stored


async def test_the_turn_after_a_failed_one_is_told_what_that_one_did(tmp_path):
    script = [call("shop__buy", item="hat"), refusal(400, {})]
    tools = {"shop": {**SHOP, "approve": "never"}}
    async with scripted(script) as model, thinking(tmp_path, model, tools) as live:
        await live.client.chat("Try again", (await live.client.chat("Buy"))["session_id"])
    assert 'It had run shop.buy {"item": "hat"}' in said(model.requests[-1])[1]
