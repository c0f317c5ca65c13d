"""Which requests are model calls, and their tokens and cost."""

import base64
import json
import struct

import pytest
from missionlog.actors.web.tickets import Ticket
from missionlog.events.masking import Masker
from missionlog.gateway.recorder.veil import veiled
from missionlog.gateway.traffic import kinds, models
from missionlog.gateway.traffic.usage import compute_usage
from upstream import sse

BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model"
CLAUDE = f"{BEDROCK}/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0"
VERTEX = "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/l/publishers"
GEMINI = "https://generativelanguage.googleapis.com/v1beta"
USAGE = {"input_tokens": 1000, "output_tokens": 100}
CHAT_USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}
MESSAGE = {"model": "claude-sonnet-4-5", "usage": USAGE, "content": [{"text": "Hi"}]}
EVENTS = [
    {"type": "message_start", "message": {"usage": USAGE | {"output_tokens": 1}}},
    {"type": "content_block_delta", "index": 0, "delta": {"text": "Hi"}},
    {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 100}},
]
INTERACTION = {
    "usage": {"total_input_tokens": 1000, "total_output_tokens": 30, "total_thought_tokens": 70}
}


def encode(value):
    return json.dumps(value).encode()


def encode_frames(*events):
    header = b"\x0d:message-type\x07\x00\x05event"
    return b"".join(
        struct.pack(">III", len(header + payload) + 16, len(header), 0) + header + payload + b"CRC!"
        for payload in map(encode, events)
    )


CASES = [
    (f"{CLAUDE}/invoke", "", encode(MESSAGE)),
    (
        f"{CLAUDE}/invoke-with-response-stream",
        "",
        encode_frames(*({"bytes": base64.b64encode(encode(one)).decode()} for one in EVENTS)),
    ),
    (
        f"{CLAUDE}/converse-stream",
        "",
        encode_frames(
            {"contentBlockIndex": 0, "delta": {"text": "Hi"}},
            {"usage": {"inputTokens": 1000, "outputTokens": 100}},
        ),
    ),
    (f"{VERTEX}/anthropic/models/claude-sonnet-4-5:rawPredict", "", encode(MESSAGE)),
    (f"{VERTEX}/anthropic/models/claude-sonnet-4-5:streamRawPredict", "", b"".join(sse(*EVENTS))),
    (
        f"{GEMINI}/interactions",
        "gemini-2.5-flash",
        encode(INTERACTION | {"steps": [{"type": "model_output", "content": [{"text": "Hi"}]}]}),
    ),
    (
        f"{GEMINI}/interactions?alt=sse",
        "gemini-2.5-flash",
        b"".join(sse({"delta": {"type": "text", "text": "Hi"}}, {"interaction": INTERACTION})),
    ),
    (
        "http://gateway/responses",
        "gpt-4o",
        encode({"usage": USAGE, "output": [{"type": "message", "content": [{"text": "Hi"}]}]}),
    ),
]


@pytest.mark.parametrize(("url", "model", "response"), CASES, ids=range(len(CASES)))
def test_each_route_is_decoded_counted_and_priced(url, model, response):
    request = encode({"model": model, "input": "Hello"})
    api = kinds.api_of(url, request)
    assert (kinds.kind_of("POST", url, request), kinds.api_of(url)) == ("model", api)
    assert models.model_call(api, url, request, response)["text"] == "Hi"
    usage = compute_usage(api, url, model, request, response)
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (1000, 100, None)
    assert 0.0005 < usage.usd < 0.006


@pytest.mark.parametrize("path", ["forms/7/responses", "interactions", "embed", "messages"])
@pytest.mark.parametrize("request_body", [b"a=1", b'{"input": "yes"}', b'{"model": "T"}'])
def test_another_services_route_is_no_model_call(path, request_body):
    assert kinds.kind_of("POST", f"https://crm.example/{path}", request_body) == "other"


@pytest.mark.parametrize(
    ("url", "model", "response"),
    [
        ("http://h/v1/embeddings", "text-embedding-3-small", {"usage": {"prompt_tokens": 1000}}),
        (f"{BEDROCK}/amazon.titan-embed-text-v1/invoke", "", {"inputTextTokenCount": 1000}),
        (
            f"{VERTEX}/google/models/gemini-embedding-001:predict",
            "",
            {"predictions": [{"embeddings": {"statistics": {"token_count": 500}}}] * 2},
        ),
    ],
)
def test_embeddings_are_counted(url, model, response):
    request = encode({"model": model, "input": ["Hello"]})
    usage = compute_usage(kinds.api_of(url, request), url, model, request, encode(response))
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (1000, 0, None)
    assert usage.usd > 0


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"total_tokens": 6100, "completion_tokens_details": {"reasoning_tokens": 5000}}, 5100),
        ({"completion_tokens_details": {"reasoning_tokens": 5000}}, 5100),
        ({"total_tokens": 1150, "completion_tokens_details": {"reasoning_tokens": 50}}, 150),
        ({"total_tokens": 1100, "completion_tokens_details": {"reasoning_tokens": 50}}, 100),
    ],
)
def test_reasoning_tokens_count_once(fields, expected):
    response = encode({"usage": CHAT_USAGE | fields})
    usage = compute_usage("chat", "https://api.x.ai/v1/chat/completions", "grok-4", b"", response)
    assert (usage.output_tokens, usage.usd > 0) == (expected, True)


def test_openrouters_charge_replaces_the_list_price():
    url = "https://openrouter.ai/api/v1/chat/completions"
    response = encode({"usage": CHAT_USAGE | {"cost": 0.5}})
    assert compute_usage("chat", url, "openai/gpt-4o", b"", response).usd == 0.5


@pytest.mark.parametrize(
    ("api", "model", "events"),
    [
        ("chat", "gpt-4o", [{"choices": [{"delta": {"content": "x" * 400}}]}]),
        ("responses", "gpt-4o", [{"type": "response.output_text.delta", "delta": "x" * 400}]),
        ("anthropic", "claude-sonnet-4-5", [EVENTS[0], {"delta": {"thinking": "x" * 400}}]),
        (
            "gemini",
            "gemini-2.5-pro",
            [{"candidates": [{"content": {"parts": [{"text": "x" * 400}]}}]}],
        ),
    ],
)
def test_a_broken_stream_is_estimated(api, model, events):
    usage = compute_usage(api, "http://h/", model, b"abc " * 1000, b"".join(sse(*events)))
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (1000, 100, True)
    assert usage.usd > 0


def test_a_secret_is_masked_in_each_apis_request_fields():
    secret = "ghp_" + "a1B2c3D4e5F6" * 3
    request = {
        "system_instruction": secret,
        "inputText": secret,
        "input": [{"type": "function_result", "result": {"stdout": secret}}],
        "messages": [{"content": [{"toolResult": {"content": [{"json": {"a": [secret]}}]}}]}],
    }
    assert secret not in json.dumps(veiled(request, Masker(b"key"), Ticket("cli")))
