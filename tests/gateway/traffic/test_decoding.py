"""Model and tool traffic in each provider's wire format, streamed and whole."""

import json
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from missionlog.gateway.traffic import kinds, models
from missionlog.gateway.traffic.usage import compute_usage
from upstream import sse

CHAT_USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}
USAGE = {"input_tokens": 1000, "output_tokens": 100}
FUNCTION = {"name": "add", "arguments": '{"a": 1}'}
TEXT_ITEM = {"type": "message", "content": [{"type": "output_text", "text": "Hi there"}]}
RESPONSE = {"output": [TEXT_ITEM, {"type": "function_call", **FUNCTION}], "usage": USAGE}
GEMINI_USAGE = {"promptTokenCount": 1000, "candidatesTokenCount": 60, "thoughtsTokenCount": 40}


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


def block(index, kind, **fields):
    return {
        "type": f"content_block_{kind}",
        "index": index,
        "delta" if kind == "delta" else "content_block": fields,
    }


def parts(*given, **more):
    return {"candidates": [{"content": {"parts": given}}], **more}


GEMINI = [
    parts({"text": "Hmm", "thought": True}, {"text": "Hi"}),
    parts(
        {"text": " there"},
        {"functionCall": {"name": "add", "args": {"a": 1}}},
        usageMetadata=GEMINI_USAGE,
    ),
]
# The route, the key of its messages, a model, its price for these tokens, and the two forms.
CASES = {
    "chat": (
        "/v1/chat/completions",
        "messages",
        "gpt-4o",
        0.0035,
        {
            "choices": [
                {"message": {"content": "Hi there", "tool_calls": [{"function": FUNCTION}]}}
            ],
            "usage": CHAT_USAGE,
        },
        [
            delta(content="Hi"),
            delta(content=" there"),
            delta(
                tool_calls=[
                    {"index": 0, "id": "c", "function": {"name": "add", "arguments": '{"a"'}}
                ]
            ),
            delta(tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}]),
            {"choices": [], "usage": CHAT_USAGE},
            b"[DONE]",
        ],
    ),
    "responses": (
        "/v1/responses",
        "input",
        "gpt-4o",
        0.0035,
        RESPONSE,
        [
            {"type": "response.created", "response": {"output": [], "usage": None}},
            {"type": "response.output_text.delta", "delta": "Hi"},
            {"type": "response.completed", "response": RESPONSE},
        ],
    ),
    "anthropic": (
        "/v1/messages?beta=true",
        "messages",
        "claude-haiku-4-5",
        0.0015,
        {
            "content": [
                {"text": "Hi there"},
                {"type": "tool_use", "name": "add", "input": {"a": 1}},
            ],
            "usage": USAGE,
        },
        [
            {
                "type": "message_start",
                "message": {"content": [], "usage": USAGE | {"output_tokens": 1}},
            },
            block(0, "start", text=""),
            block(0, "delta", text="Hi there"),
            block(1, "start", type="tool_use", id="c", name="add", input={}),
            block(1, "delta", partial_json='{"a"'),
            block(1, "delta", partial_json=": 1}"),
            {
                "type": "message_delta",
                "delta": {"stop_reason": "tool_use"},
                "usage": {"output_tokens": 100},
            },
            {"type": "message_stop"},
        ],
    ),
    "gemini": (
        "/v1beta/models/gemini-2.5-flash:streamGenerateContent",
        "contents",
        "gemini-2.5-flash",
        0.00055,
        GEMINI,
        GEMINI,
    ),
}


@pytest.mark.parametrize("form", ["whole", "stream", "stream with CRLF"])
@pytest.mark.parametrize("api", CASES)
def test_a_model_call(api, form):
    route, key, model, usd, whole, events = CASES[api]
    response = (
        json.dumps(whole).encode() if form == "whole" else b": hello\n\n" + b"".join(sse(*events))
    )
    response = response.replace(b"\n", b"\r\n") if "CRLF" in form else response
    url, messages = f"http://127.0.0.1{route}", [{"role": "user", "content": "Hello"}]
    request = json.dumps({"model": model, key: messages}).encode()
    assert (kinds.kind_of("POST", url, request), kinds.api_of(url)) == ("model", api)
    call = models.model_call(api, url, request, response)
    assert (call["model"], call["messages"], call["text"]) == (model, messages, "Hi there")
    assert [(one["name"], one["arguments"]) for one in call["tool_calls"]] == [("add", {"a": 1})]
    usage = compute_usage(api, url, model, request, response)
    assert (usage.input_tokens, usage.output_tokens, usage.usd) == (1000, 100, pytest.approx(usd))


def test_what_is_not_known_is_not_zero():
    unpriced = compute_usage(
        "chat", "http://h/", "my-own", b"", json.dumps({"usage": CHAT_USAGE}).encode()
    )
    assert (unpriced.input_tokens, unpriced.usd) == (1000, None)


def test_an_mcp_call():
    params = {"name": "add", "arguments": {"a": 1}}
    request = json.dumps(
        {"jsonrpc": "2.0", "id": 3, "method": "tools/call", "params": params}
    ).encode()
    response = b"".join(sse({"id": 3, "method": "ping"}, {"id": 3, "result": {"content": []}}))
    assert kinds.kind_of("POST", "http://h/mcp", request) == "tool-call"
    assert kinds.kind_of("POST", "http://h/mcp", request.replace(b"/call", b"/list")) == "other"
    assert kinds.tool_call("", request, response) == {
        **params,
        "result": {"content": []},
        "error": None,
    }


KEYS = "choices delta message content tool_calls function usage model output response"
KEYS += " candidates parts name"
KEYS += " index arguments prompt_tokens input_tokens"
KEYS += " output_tokens method params"


@given(
    st.sampled_from(get_args(kinds.Api.__value__)),
    st.recursive(
        st.none() | st.integers(-9, 9) | st.sampled_from(["x", "tools/call", 1.5]),
        lambda inner: (
            st.lists(inner, max_size=2)
            | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
        ),
    ),
)
def test_any_shape_is_decoded_without_an_error(api, value):
    body = json.dumps(value).encode()
    assert json.dumps([models.model_call(api, "", body, body), kinds.tool_call("", body, body)])
    assert type(compute_usage(api, "", "m", body, body).model) is str
