"""Each provider's protocol, its quirks and its errors, against the scripted server."""

import json
import time

import pytest
from aiohttp import web
from rig import chain, contents
from scripted import PROVIDERS, SIGNATURE, Reply, call, raw, refusal, scripted
from thinkers import free_port, thinking
from wired import everything, exchanges

KEY = "a-key-of-no-known-form"
TWO = Reply(
    "I will add.", (("samples__add", {"a": 42, "b": 58}), ("samples__greet", {"name": "민"}))
)


@pytest.mark.parametrize("api", PROVIDERS)
async def test_a_round_of_tools_in_each_protocol(tmp_path, monkeypatch, api):
    monkeypatch.setenv("THE_KEY", KEY)
    async with (
        scripted([TWO, "It is 100."]) as model,
        thinking(tmp_path, model.settings(api, api_key_env="THE_KEY")) as live,
    ):
        body = await live.run(chain("chat"))
        assert contents(body) == {"chat": "It is 100."}, body
        recorded, stored = await exchanges(live, body["missionId"]), await everything(live)
    first, second = model.requests
    assert (first.api, len(first.tools), second.results) == (api, 7, ["100", "Hello, 민!"])
    assert KEY in str(dict(first.headers)) and KEY.encode() not in stored
    assert [(one["kind"], one["error"]) for one in recorded] == [("model", None)] * 2
    assert (body["spent"]["tokens"], body["spent"]["calls"]) == (2200, 4)
    assert (SIGNATURE in second.text) == (api == "gemini")


@pytest.mark.parametrize("api", PROVIDERS)
async def test_passing_errors_and_a_broken_stream_are_tried_again(tmp_path, api):
    async with scripted() as model, thinking(tmp_path, model.settings(api)) as live:
        error = {"error": {"message": "busy"}}
        model.first = [
            refusal(429, error, retry_after_ms="10"),
            refusal(529, error, retry_after="0.01"),
            Reply("Half of an ans", ending="none"),
        ]
        assert contents(await live.run(chain("chat"))) == {"chat": "Done."}
    assert len(model.requests) == 4


async def test_geminis_wait_is_read_from_its_body(tmp_path):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1.2s"}]
    times = []
    async with (
        scripted(lambda _: times.append(time.monotonic()) or next(replies)) as model,
        thinking(tmp_path, model) as live,
    ):
        replies = iter([refusal(429, [{"error": {"code": 429, "details": details}}]), "Done."])
        assert (await live.run(chain("chat")))["status"] == "completed"
    assert times[1] - times[0] >= 1.2


def error(message, **more):
    return {"error": {"message": message, **more}}


DAILY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}]
LASTING = [
    ("chat", refusal(401, error("Bad key")), "401: Bad key No key was sent"),
    ("chat", refusal(404, error("Retired", code="model_not_found")), "404: Retired"),
    ("chat", refusal(429, error("Pay up", code="insufficient_quota")), "429: Pay up"),
    ("chat", refusal(429, error("Later"), retry_after="3600"), "a wait of 3,600 s"),
    ("chat", refusal(200, error("No credit", code=402)), "402: No credit"),
    ("chat", raw(error("No credit", code=402)), "402: No credit"),
    ("chat", lambda: web.Response(text="<p>", content_type="text/html"), "Check its base_url"),
    ("chat", Reply(ending="length"), "Raise max_tokens"),
    ("messages", refusal(400, {"type": "error", **error("No temperature")}), "400: No temperature"),
    ("gemini", refusal(429, error("Quota", code=429, details=DAILY)), "429: Quota"),
]


async def test_lasting_errors_fail_at_once_with_their_cause(tmp_path):
    async with scripted() as model:
        for api, answer, cause in LASTING:
            model.script, model.requests = [answer], []
            async with thinking(tmp_path, model.settings(api)) as live:
                body = await live.run(chain("chat"))
            assert (cause in body["error"], len(model.requests)) == (True, 1), body["error"]


async def test_a_server_that_is_away_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr("missionlog.actors.models.calls.TRIES", 2)
    away = {"model": "m", "base_url": f"http://127.0.0.1:{free_port()}/v1"}
    async with thinking(tmp_path, away) as live:
        assert "was tried 2 times" in (await live.run(chain("chat")))["error"]


def delta(ending=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": ending}]}


def whole(name, **more):
    return {"id": "", "function": {"name": name, "arguments": '{"name": "A"}'}, **more}


@pytest.mark.parametrize("index", [{}, {"index": 0}])
async def test_whole_calls_with_no_id_or_index_and_what_must_be_sent_back(tmp_path, index):
    extra = {"google": {"thought_signature": SIGNATURE}}
    details = [{"type": "reasoning.encrypted", "data": "abc", "index": 0}]
    ids = ["one", "two"] if index else ["", ""]
    calls = [whole("samples__greet", **index) | {"id": given} for given in ids]
    odd = raw(
        delta(reasoning="Groq's", reasoning_content="Kimi"),
        delta(reasoning_content="'s", reasoning_details=details),
        delta(tool_calls=[calls[0] | {"extra_content": extra}]),
        delta("stop", tool_calls=[calls[1]]),
    )
    async with (
        scripted([odd, "Done."]) as model,
        thinking(tmp_path, model.settings(model="qwen", max_tokens=50)) as live,
    ):
        assert contents(await live.run(chain("chat"))) == {"chat": "Done."}
    body = model.requests[1].body
    said, *results = body["messages"][2:]
    assert [one["id"] for one in said["tool_calls"]] == [one["tool_call_id"] for one in results]
    assert len({one["tool_call_id"] for one in results} - {""}) == 2
    assert [one.get("extra_content") for one in said["tool_calls"]] == [extra, None]
    assert (said["reasoning_content"], said["reasoning_details"]) == ("Kimi's", details)
    assert ("reasoning" in said, body["max_tokens"]) == (False, 50)


async def test_a_server_that_does_not_stream(tmp_path):
    choice = {"index": 0, "message": {"content": "All\nat once"}, "finish_reason": "stop"}
    answer = json.dumps({"choices": [choice]}, indent=1)
    async with (
        scripted([lambda: web.Response(text=answer, content_type="application/json")]) as model,
        thinking(tmp_path, model) as live,
    ):
        assert contents(await live.run(chain("chat"))) == {"chat": "All\nat once"}


async def test_groqs_refusal_of_a_malformed_call_goes_back_to_the_model(tmp_path):
    failed = error("Failed to call", code="tool_use_failed", failed_generation="<add 1 2>")
    async with scripted([call("samples__add", a=1, b=2), "3"]) as model:
        model.first = [refusal(400, failed), raw(failed)]
        async with thinking(tmp_path, model) as live:
            assert contents(await live.run(chain("chat"))) == {"chat": "3"}
    assert model.requests[2].text.count("<add 1 2>") == 2


async def test_the_variables_set_the_model_and_a_key_goes_only_where_it_belongs(
    tmp_path, monkeypatch
):
    async with scripted() as model:
        async with thinking(tmp_path) as live:
            refused = await live.http.post("/api/chat", json={"message": "Hi"})
        assert (refused.status_code, refused.json()["detail"][:15]) == (400, "No model is set")
        monkeypatch.setenv("LLM_MODEL", "m")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        for variable in ("LLM_BASE_URL", "OPENAI_BASE_URL"):
            with monkeypatch.context() as patch:
                patch.setenv(variable, model.url)
                async with thinking(tmp_path) as live:
                    assert (await live.client.chat("Hi"))["response"] == "Done."
    assert [KEY in one.headers["authorization"] for one in model.requests] == [False, True]
