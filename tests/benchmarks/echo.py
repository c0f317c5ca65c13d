"""The server behind the proxies: a quick answer, and a model that streams prose."""

import asyncio
import secrets
import sys

import orjson
from aiohttp import web
from workloads import prose

ANSWER = orjson.dumps({"text": "an answer " * 50})


async def answer(request):
    await request.read()
    return web.Response(body=ANSWER, content_type="application/json")


async def stream(request):
    """An event for each word of the prose that `seed` names, in OpenAI's envelope."""
    await request.read()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    envelope = {
        "id": f"chatcmpl-{secrets.token_hex(14)}",
        "object": "chat.completion.chunk",
        "created": 1_800_000_000,
        "model": "gpt-4o-2024-08-06",
        "system_fingerprint": "fp_0123456789",
    }
    for number, word in enumerate(
        prose(request.query["seed"], int(request.query["words"])).split()
    ):
        choice = {
            "index": 0,
            "delta": {"content": " " * bool(number) + word},
            "finish_reason": None,
        }
        await response.write(b"data: %s\n\n" % orjson.dumps({**envelope, "choices": [choice]}))
        await asyncio.sleep(float(request.query.get("pause", 0)))
    usage = {"prompt_tokens": 1000, "completion_tokens": 400}
    await response.write(
        b"data: %s\n\n" % orjson.dumps({**envelope, "choices": [], "usage": usage})
    )
    await response.write(b"data: [DONE]\n\n")
    return response


app = web.Application(client_max_size=1 << 30)
app.add_routes([web.route("*", "/v1/chat/completions", stream), web.route("*", "/{any}", answer)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None)
