"""A model that calls `echo` for as many rounds as its URL says: `model.py PORT`."""

import sys
import time

import orjson
import uvloop
from aiohttp import web
from workloads import prose

USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
arrivals = []


async def complete(request):
    body = await request.read()
    arrivals.append(time.perf_counter())
    rounds = int(request.match_info["rounds"])
    number = body.count(b'"tool_call_id"') + 1
    words = [f"{word} " for word in prose(len(arrivals), 8).split()]
    arguments = orjson.dumps({"message": prose(len(arrivals), 80)}).decode()
    function = {"name": "samples__echo", "arguments": arguments}
    calls = [{"index": 0, "id": f"call_{number}", "type": "function", "function": function}]
    more = {"tool_calls": calls} if number < rounds else {}
    envelope = {"id": f"{time.time_ns()}", "created": 1, "model": "gpt-4o"}
    last = {"index": 0, "finish_reason": "tool_calls" if more else "stop"}
    if b'"stream":true' not in body:
        message = {"role": "assistant", "content": "".join(words), **more}
        answer = {**envelope, "choices": [{**last, "message": message}], "usage": USAGE}
        return web.Response(body=orjson.dumps(answer), content_type="application/json")
    deltas = [{"role": "assistant"}, *({"content": word} for word in words), more]
    choices = [*({"index": 0, "delta": delta} for delta in deltas), {**last, "delta": {}}]
    chunks = [{**envelope, "choices": [choice]} for choice in choices]
    chunks.append({**envelope, "choices": [], "usage": USAGE})
    stream = b"".join(b"data: %s\n\n" % orjson.dumps(chunk) for chunk in chunks)
    return web.Response(body=stream + b"data: [DONE]\n\n", content_type="text/event-stream")


async def times(request):
    return web.json_response(arrivals[-11:])


app = web.Application(client_max_size=1 << 30)
app.add_routes([web.post("/{rounds}/chat/completions", complete), web.get("/{any}", times)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, loop=uvloop.new_event_loop())
