"""A real HTTP server for the recorder to talk to. It keeps what it received."""

import asyncio
import gzip
import json
import zlib
from compression import zstd
from contextlib import asynccontextmanager

import brotli
from aiohttp import web

ENCODERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": brotli.compress,
    "zstd": zstd.compress,
    "identity": bytes,
}


def sse(*events):
    return [b"data: %s\n\n" % (e if type(e) is bytes else json.dumps(e).encode()) for e in events]


def chat_stream(pieces, model="gpt-4o"):
    """As OpenAI sends it: a long envelope around each few letters, and the usage last."""
    envelope = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": model}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    choices = ([{"index": 0, "delta": {"content": p}, "finish_reason": None}] for p in pieces)
    chunks = [{**envelope, "choices": choice, "usage": None} for choice in choices]
    return sse(*chunks, {**envelope, "choices": [], "usage": usage}, b"[DONE]")


class Upstream:
    """`/stream` and the model route send `chunks`. A None among them waits for `proceed`."""

    def __init__(self):
        self.received, self.chunks, self.statuses = [], chat_stream(["Hello", " there"]), []
        self.arrived, self.proceed = asyncio.Semaphore(0), asyncio.Event()
        self.routes = {}

    async def handle(self, request):
        body = await request.read()
        self.received.append((request, body))
        self.arrived.release()
        name = request.path.rpartition("/")[2]
        if name in self.routes:
            return await self.routes[name](request, body)
        if name == "socket":
            socket = web.WebSocketResponse()
            await socket.prepare(request)
            async for message in socket:
                await (socket.send_str if type(message.data) is str else socket.send_bytes)(
                    message.data
                )
            return socket
        if name in ("stream", "completions", "broken"):
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            for chunk in self.chunks:
                await (self.proceed.wait() if chunk is None else response.write(chunk))
                await asyncio.sleep(0.002)
            if name != "broken":
                return response
        if name in ("drop", "broken"):
            request.transport.abort()
        encoding = request.query.get("encoding", "identity")
        headers = {"Content-Encoding": encoding, "Set-Cookie": request.query.get("cookie", "a=b")}
        status = self.statuses.pop(0) if self.statuses else 200
        return web.Response(body=ENCODERS[encoding](body), headers=headers, status=status)


@asynccontextmanager
async def upstream(tls=None):
    server = Upstream()
    app = web.Application(client_max_size=1 << 30)
    app.router.add_route("*", "/{path:.*}", server.handle)
    runner = web.AppRunner(app, shutdown_timeout=0.01, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    server.url = f"http{'s' if tls else ''}://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield server
    finally:
        await runner.cleanup()
