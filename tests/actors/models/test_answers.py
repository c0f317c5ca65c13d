"""A whole answer is read in full and paid for once. No other reply completes a step."""

import json

import pytest
from aiohttp import web
from langchain_core.messages import AIMessage
from missionlog.actors.models.finish_reasons import classify_reply, get_finish_status
from missionlog.events.errors import IncompleteAnswerError
from rig import chain, contents
from scripted import Reply, call, raw, refusal, scripted
from thinkers import thinking
from upstream import sse

PARTIAL = "I will now delete the VM."
USAGE = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}}


def build_delta(reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": reason}]}


def build_error(message, **fields):
    return {"error": {"message": message, **fields}}


def build_failed_response(code, message):
    response = {"id": "r", "object": "response", "created_at": 1, "model": "m", "output": []}
    response |= {"status": "failed", "error": {"code": code, "message": message}}
    return raw({"type": "response.failed", "response": response})


async def ask_model(ctx):
    return (await ctx.model().ainvoke("Is it safe?")).text


async def test_a_whole_answer_is_read_in_full_from_one_request(tmp_path):
    text, thought = {"type": "text", "text": "Not"}, {"type": "thinking", "thinking": [{}]}
    whole = build_delta(content="Not safe.")
    message = {"index": 0, "delta": {}, "message": {"content": "Not safe."}}
    cut_usage = b"".join(sse(whole, build_delta("stop"))) + b'data: {"usa\n\n'
    replies = [
        raw(build_delta(content=[thought, text]), build_delta("stop", content=" safe.")),
        raw(build_delta(content=text), build_delta("eos", content=[" safe."], refusal="")),
        raw(whole, USAGE, b"[DONE]"),
        raw(whole, b"[DONE]"),
        raw(whole, USAGE),
        raw(whole, {"choices": [message | {"finish_reason": "end_turn"}]}),
        lambda: web.json_response({"choices": [{"message": {"content": [text, " safe."]}}]}),
        lambda: web.Response(body=cut_usage, content_type="text/event-stream"),
    ]
    async with scripted() as model, thinking(tmp_path, model) as live:
        for index, reply in enumerate(replies):
            model.script = [reply]
            assert contents(await live.run(chain("chat"))) == {"chat": "Not safe."}, index
            assert len(model.requests) == index + 1


async def test_output_that_only_the_final_responses_event_has_is_read(tmp_path):
    def build_reply(item):
        response = {"id": "r", "object": "response", "created_at": 1, "model": "m"}
        response |= {"status": "completed", "output": [item]}
        return raw({"type": "response.completed", "response": response})

    function = {"type": "function_call", "call_id": "c", "name": "samples__add"}
    content = [{"type": "output_text", "text": "Not safe.", "annotations": []}]
    async with scripted() as model, thinking(tmp_path, model.settings("responses")) as live:
        model.first = [
            build_reply(function | {"id": "f", "arguments": '{"a": 1, "b": 2}'}),
            build_reply({"type": "message", "id": "m", "role": "assistant", "content": content}),
        ]
        assert contents(await live.run(chain("chat"))) == {"chat": "Not safe."}
    assert [request.results for request in model.requests] == [[], ["3"]]


INCOMPLETE_REPLIES = {
    "chat": [
        (Reply(PARTIAL, ending="length"), "output limit"),
        (Reply(PARTIAL, ending="a_new_reason"), "a_new_reason"),
        (raw(build_delta(refusal=PARTIAL), build_delta("stop")), "refused"),
        (raw(build_delta("length", content=PARTIAL), build_delta("stop")), "output limit"),
        (raw(build_delta(content=PARTIAL), USAGE, b"[DONE]"), "output limit"),
    ],
    "responses": [
        (Reply(PARTIAL, ending="length"), "output limit"),
        (Reply(PARTIAL, ending="content_filter"), "refused"),
    ],
    "messages": [
        (Reply(PARTIAL, ending="length"), "output limit"),
        (Reply(PARTIAL, ending="refusal"), "refused"),
        (Reply(PARTIAL, ending="pause_turn"), "pause_turn"),
    ],
    "gemini": [
        (Reply(PARTIAL, ending="length"), "output limit"),
        (Reply(PARTIAL, ending="RECITATION"), "refused"),
        (Reply(PARTIAL, ending="OTHER"), "OTHER"),
    ],
}


@pytest.mark.parametrize("api", INCOMPLETE_REPLIES)
async def test_an_incomplete_answer_fails_the_step_and_keeps_its_text(tmp_path, api):
    async with (
        scripted() as model,
        thinking(tmp_path, model.settings(api, max_tokens=2), python=ask_model) as live,
    ):
        for reply, cause in INCOMPLETE_REPLIES[api]:
            for agent in ("chat", "python"):
                model.script, model.requests = [reply], []
                error = (await live.run(chain(agent)))["error"]
                assert (cause in error, PARTIAL in error, len(model.requests)) == (True, True, 1)


def test_only_stop_is_complete_among_geminis_finish_reasons():
    from google.genai.types import FinishReason
    from langchain_google_genai.chat_models import _finish_reason_fields

    for reason in FinishReason:
        metadata = _finish_reason_fields(reason.name, has_tool_calls=False)
        status = classify_reply(metadata | {"finish_reason": reason.name}, has_tool_calls=False)
        assert (status == "complete") == (reason.name == "STOP")


def test_a_reply_of_an_earlier_release_leads_to_the_same_next_call():
    metadata = {"finish_reason": "sensitive", "normalized_finish_reason": "other"}
    calls = [{"id": "1", "name": "buy", "args": {}}]
    for reply in (AIMessage(""), AIMessage("Buying.", tool_calls=calls)):
        reply.response_metadata = metadata
        assert get_finish_status(reply) == "complete"


@pytest.mark.parametrize(
    ("api", "reason"),
    [
        ("gemini", "MALFORMED_FUNCTION_CALL"),
        ("gemini", "UNEXPECTED_TOOL_CALL"),
        ("chat", "tool_calls"),
    ],
)
async def test_a_malformed_call_is_corrected_or_raised(tmp_path, api, reason):
    async def catch_error(ctx):
        with pytest.raises(IncompleteAnswerError, match="malformed") as caught:
            await ask_model(ctx)
        return caught.value.text

    async with (
        scripted() as model,
        thinking(tmp_path, model.settings(api), python=catch_error) as live,
    ):
        for agent, expected in (("chat", "Done."), ("python", PARTIAL)):
            model.first = [Reply(PARTIAL, ending=reason)]
            assert contents(await live.run(chain(agent))) == {agent: expected}
    assert "malformed" in model.requests[1].text


async def test_a_call_with_cut_arguments_does_not_run(tmp_path):
    async with scripted() as model, thinking(tmp_path, model, python=ask_model) as live:
        model.first = [Reply(calls=(("samples__show_calculator", ""),), ending="length")]
        await live.run(chain("chat"))
        assert "ended before them" in model.requests[1].results[0]
        model.first = [Reply(PARTIAL, (("delete", '{"name": '),))]
        assert "malformed" in (await live.run(chain("python")))["error"]


async def test_transient_errors_are_retried_and_a_spend_limit_is_not(tmp_path):
    async with scripted() as model:
        async with thinking(tmp_path, model.settings("responses")) as live:
            model.first = [
                build_failed_response("rate_limit_exceeded", "Please try again in 0.01s."),
                refusal(402, build_error("Requests in flight"), retry_after="0.01"),
            ]
            assert contents(await live.run(chain("chat"))) == {"chat": "Done."}
            spent = build_error("Limit", details={"error_code": "enforced_spend_limit_reached"})
            for reply, cause in (
                (build_failed_response("context_length_exceeded", "Too long"), "does not fit"),
                (build_failed_response("invalid_prompt", "No"), "invalid_prompt"),
                (refusal(429, spent), "429: Limit"),
            ):
                model.first, model.requests = [reply], []
                assert cause in (await live.run(chain("chat")))["error"]
                assert len(model.requests) == 1
        async with thinking(tmp_path, model) as live:
            model.first = [Reply(PARTIAL, ending="insufficient_system_resource")]
            assert contents(await live.run(chain("chat"))) == {"chat": "Done."}


async def test_the_route_and_the_token_limit_fit_the_model(tmp_path):
    def answer_as_alias(request):
        if "max_tokens" in request.body:
            return refusal(400, build_error("No 'max_tokens'. Use 'max_completion_tokens'."))
        if request.api == "chat":
            return refusal(400, build_error("Function tools: please use /v1/responses instead."))
        return "Done."

    async with scripted(answer_as_alias) as model:
        for settings, expected in (
            ({"model": "gpt-5.4", "reasoning_effort": "high"}, ["responses"]),
            ({"model": "alias", "api": "responses"}, ["responses"]),
            ({"model": "alias", "max_tokens": 50}, ["chat", "chat", "responses"]),
        ):
            model.requests = []
            async with thinking(tmp_path, model.settings() | settings) as live:
                assert contents(await live.run(chain("chat"))) == {"chat": "Done."}
            assert [request.api for request in model.requests] == expected


@pytest.mark.parametrize("agent", ["chat", "python"])
async def test_a_changed_prefix_invalidates_no_thinking_signature(tmp_path, agent):
    rejections = []

    def sign_prefix(messages):
        text = json.dumps(messages, sort_keys=True)
        return str(hash(text.replace(', "cache_control": {"type": "ephemeral"}', "")))

    def check_signatures(request):
        messages = request.body["messages"]
        for index, message in enumerate(messages):
            block = message["content"][0]
            if "signature" in block and block["signature"] != sign_prefix(messages[:index]):
                rejections.append(index)
                return refusal(400, build_error("Invalid `signature` in `thinking` block"))
        reply = call("samples__greet", name="x" * 2_000) if request.replies < 6 else Reply("Done.")
        reply.signature = sign_prefix(messages)
        return reply

    async def rewrite_history(ctx):
        reply = await ctx.model().ainvoke("First question")
        result = {"role": "tool", "content": "Hello", "tool_call_id": reply.tool_calls[0]["id"]}
        await ctx.model().ainvoke(["A summary", reply, result])
        assert "signature" in str(reply.content)  # the caller's message is unchanged
        return "Done."

    async with (
        scripted(check_signatures) as model,
        thinking(
            tmp_path, model.settings("messages", context=6_000), python=rewrite_history
        ) as live,
    ):
        assert (await live.run(chain(agent)))["error"] is None
    assert len(rejections) == (agent == "python")
    assert any('"signature"' in request.text for request in model.requests)
    assert ("Cut here" in model.requests[-1].text) == (agent == "chat")
