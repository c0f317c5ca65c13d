"""A model server that follows a script, in the protocols of OpenAI, Anthropic and Gemini.

A script is a list of replies, or a function of the `Request` that gives one. In a list, the reply
is chosen by how many the conversation already has, so a request that is made again gets the same.
"""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web
from upstream import sse, upstream

SIGNATURE = "c2lnbmVk"


@dataclass
class Reply:
    text: str = ""
    calls: tuple = ()  # of a name and its arguments, which may be broken JSON as text
    ending: str = ""  # `length`, `none` for a stream that stops short, or the provider's own reason
    pause: asyncio.Event | None = None  # waited for after the first piece
    signature: str = ""  # of a thinking block, which only Anthropic's protocol sends


def call(name, text="", /, **arguments):
    return Reply(text, ((name, arguments),))


def refusal(status, body, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda: web.json_response(body, status=status, headers=named)


def raw(*events):
    return lambda: web.Response(body=b"".join(sse(*events)), content_type="text/event-stream")


@dataclass
class Request:
    api: str
    body: dict
    headers: dict
    size: int
    tools: list = field(default_factory=list)
    results: list = field(default_factory=list)  # the text of each tool result
    replies: int = 0

    def __post_init__(self):
        body, tools = self.body, self.body.get("tools", [])
        if self.api == "chat":
            self.tools = [tool["function"]["name"] for tool in tools]
            self.results = [m["content"] for m in body["messages"] if m["role"] == "tool"]
            self.replies = sum(m["role"] == "assistant" for m in body["messages"])
        elif self.api == "responses":
            self.tools = [tool["name"] for tool in tools]
            self.results = [item["output"] for item in body["input"] if "output" in item]
            self.replies = (
                sum(item.get("call_id", "").endswith("_0") for item in body["input"]) // 2
            )
        elif self.api == "messages":
            self.tools = [tool["name"] for tool in tools]
            blocks = [
                b for m in body["messages"] if type(m["content"]) is list for b in m["content"]
            ]
            self.results = [b["content"] for b in blocks if b["type"] == "tool_result"]
            self.replies = sum(m["role"] == "assistant" for m in body["messages"])
        else:
            self.tools = [f["name"] for tool in tools for f in tool["functionDeclarations"]]
            parts = [part for content in body["contents"] for part in content["parts"]]
            answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
            self.results = [str(*answer["response"].values()) for answer in answers]
            self.replies = sum(content["role"] == "model" for content in body["contents"])

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)


def _pieces(text):
    return [text[start : start + 8] for start in range(0, len(text), 8)]


def _json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _halves(arguments):
    text = _json(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def _translate_ending(reply, length_reason):
    return length_reason if reply.ending == "length" else reply.ending


def _chat(reply, request):
    envelope = {"id": "c", "object": "chat.completion.chunk", "model": request.body["model"]}
    deltas = [
        {"role": "assistant", "content": None},
        *({"content": p} for p in _pieces(reply.text)),
    ]
    for index, (name, arguments) in enumerate(reply.calls):
        head = {"id": f"call_{request.replies}_{index}", "type": "function"}
        deltas.append({"tool_calls": [{"index": index, **head, "function": {"name": name}}]})
        for half in _halves(arguments):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    chunks = [{**envelope, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    if reply.ending == "none":
        return sse(*chunks)
    ending = reply.ending or ("tool_calls" if reply.calls else "stop")
    last = {**envelope, "choices": [{"index": 0, "delta": {}, "finish_reason": ending}]}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    return sse(*chunks, last, {**envelope, "choices": [], "usage": usage}, b"[DONE]")


def _named(events):
    return [b"event: %s\n%s" % (event["type"].encode(), *sse(event)) for event in events]


def _responses(reply, request):
    whole = {"id": "resp_1", "object": "response", "created_at": 1, "model": request.body["model"]}
    events, output = [{"type": "response.created", "response": {**whole, "output": []}}], []
    if reply.text:
        item = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
        events.append({"type": "response.output_item.added", "output_index": 0, "item": item})
        place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
        delta = {"type": "response.output_text.delta", **place}
        events += [{**delta, "delta": piece} for piece in _pieces(reply.text)]
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        output.append({**item, "content": [part], "status": "completed"})
    for index, (name, arguments) in enumerate(reply.calls):
        ids = {"id": f"fc_{request.replies}{index}", "call_id": f"call_{request.replies}_{index}"}
        item, place = {"type": "function_call", **ids, "name": name}, {"output_index": len(output)}
        added = {"type": "response.output_item.added", **place, "item": {**item, "arguments": ""}}
        delta = {"type": "response.function_call_arguments.delta", "item_id": ids["id"], **place}
        events += [added, *({**delta, "delta": half} for half in _halves(arguments))]
        output.append({**item, "arguments": _json(arguments)})
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    done = {**whole, "status": "completed", "output": output, "usage": usage}
    if reply.ending:
        reason = _translate_ending(reply, "max_output_tokens")
        done |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    end = {"type": f"response.{done['status']}", "response": done}
    return _named(events + [end] * (reply.ending != "none"))


def _messages(reply, request):
    usage = {"input_tokens": 1000, "output_tokens": 1}
    start = {"type": "message", "role": "assistant", "content": [], "usage": usage}
    start["id"] = f"msg_{request.replies}"  # Claude Code joins messages that share an id
    events = [{"type": "message_start", "message": {**start, "model": request.body["model"]}}]
    said = [{"type": "text_delta", "text": piece} for piece in _pieces(reply.text)]
    blocks = [({"type": "text", "text": ""}, said)] * bool(said)
    if reply.signature:
        thinking = [
            {"type": "thinking_delta", "thinking": "Hmm."},
            {"type": "signature_delta", "signature": reply.signature},
        ]
        blocks.insert(0, ({"type": "thinking", "thinking": "", "signature": ""}, thinking))
    for index, (name, arguments) in enumerate(reply.calls):
        use = {"type": "tool_use", "id": f"toolu_{request.replies}_{index}", "name": name}
        halves = [{"type": "input_json_delta", "partial_json": h} for h in _halves(arguments)]
        blocks.append(({**use, "input": {}}, halves))
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events += [{"type": "content_block_stop", "index": index}, {"type": "ping"}]
    ending = _translate_ending(reply, "max_tokens") or ("tool_use" if reply.calls else "end_turn")
    last = {"type": "message_delta", "delta": {"stop_reason": ending, "stop_sequence": None}}
    end = [{**last, "usage": {**usage, "output_tokens": 100}}, {"type": "message_stop"}]
    return _named(events + end * (reply.ending != "none"))


def _gemini(reply, request):
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in reply.calls]
    for first in calls[:1]:
        first["thoughtSignature"] = SIGNATURE
    contents = [[{"text": piece}] for piece in _pieces(reply.text)] + [calls or [{"text": ""}]]
    candidates = [{"content": {"role": "model", "parts": parts}} for parts in contents]
    if reply.ending != "none":
        candidates[-1]["finishReason"] = _translate_ending(reply, "MAX_TOKENS") or "STOP"
    chunks = [{"candidates": [one], "modelVersion": "gemini-3.8-flash"} for one in candidates]
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 100, "totalTokenCount": 1100}
    chunks[-1]["usageMetadata"] = usage
    return sse(*chunks)


_APIS = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}
_ROUTES = {
    "completions": "chat",
    "responses": "responses",
    "messages": "messages",
    "gemini-3.8-flash:streamGenerateContent": "gemini",
}
PROVIDERS = {
    "chat": {"provider": "openai", "model": "gpt-4o"},
    "responses": {"provider": "openai", "model": "gpt-6-luna"},
    "messages": {"provider": "anthropic", "model": "claude-sonnet-5"},
    "gemini": {"provider": "gemini", "model": "gemini-3.8-flash"},
}


class Scripted:
    def __init__(self, script):
        self.script, self.requests, self.pauses = script, [], []
        self.first = []  # answers that come before the script's, such as refusals

    def settings(self, api="chat", **more):
        path = "/v1" if api in ("chat", "responses") else ""
        return {**PROVIDERS[api], "base_url": self.url + path, **more}

    async def answer(self, http, body):
        api = _ROUTES[http.path.rpartition("/")[2]]
        self.requests.append(request := Request(api, json.loads(body), http.headers, len(body)))
        if self.first:
            reply = self.first.pop(0)
        elif callable(self.script):
            reply = self.script(request)
        else:
            reply = self.script[min(request.replies, len(self.script) - 1)]
        if callable(reply):
            return reply()
        reply = Reply(reply) if isinstance(reply, str) else reply
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        for number, chunk in enumerate(_APIS[api](reply, request)):
            await response.write(chunk)
            if reply.pause and number == 1:
                self.pauses.append(reply.pause)
                await reply.pause.wait()
        return response


@asynccontextmanager
async def scripted(script=("Done.",)):
    model = Scripted(script)
    async with upstream() as server:
        model.url, server.routes = server.url, dict.fromkeys(_ROUTES, model.answer)
        yield model
        for pause in model.pauses:
            pause.set()
