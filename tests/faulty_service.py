"""A service on loopback that fails the first write it receives, and counts the writes.

It speaks plain JSON, MCP, A2A, the protocol of `kind: http`, and CB-Spider's routes for key pairs.
"""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from unittest.mock import patch

import aiohttp
from aiohttp import web

HOST = "faulty-service.test"
RPC_ERRORS = {"-32602": -32602, "-32603": -32603, "custom code": -32099}
_TOOL = {"name": "charge", "inputSchema": {"type": "object"}}
_INITIALIZED = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "faulty", "version": "1"},
}


class FaultyService:
    """`fault` is a status as text, a key of `RPC_ERRORS`, or a name that `_fail` matches."""

    def __init__(self, fault):
        self.fault, self.write_count = fault, 0
        self.is_applied, self.is_resolvable = False, True

    def disconnect(self):
        """Begin the faults that precede a connection. A protocol's handshake is over by now."""
        if self.fault == "refused":
            self.listener.close()
        self.is_resolvable = self.fault != "DNS failure"

    async def handle(self, request):
        body = json.loads(await request.read() or "{}")
        if request.path == "/mcp":
            response = await self._handle_mcp(request, body)
        elif request.method == "GET":
            response = self._handle_get(request)
        elif request.path == "/a2a":
            message = {"messageId": "1", "role": "ROLE_AGENT", "parts": [{"text": "done"}]}
            response = await self._write(request, body, _wrap_result(body, {"message": message}))
        else:
            response = await self._write(request, body, {"id": "1"})
        response.force_close()  # so that each request needs a look-up and a connection
        return response

    def _handle_get(self, request):
        self.disconnect()
        if request.path.endswith("agent-card.json"):
            interface = {"url": f"{self.url}/a2a", "protocolBinding": "JSONRPC"}
            card = {
                "name": "faulty",
                "supportedInterfaces": [interface | {"protocolVersion": "1.0"}],
            }
            return web.json_response(card)
        if self.is_applied:
            return web.json_response({"IId": {"NameId": "k"}})
        return web.json_response({"message": "'k' does not exist in connection 'c'"}, status=500)

    async def _handle_mcp(self, request, body):
        match body.get("method"):
            case "initialize":
                reply = _wrap_result(body, _INITIALIZED)
                return web.json_response(reply, headers={"Mcp-Session-Id": "1"})
            case "tools/list":
                self.disconnect()
                return web.json_response(_wrap_result(body, {"tools": [_TOOL]}))
            case "tools/call":
                return await self._write(request, body, _wrap_result(body, {"content": []}))
            case None if request.method == "GET":  # it resumes a stream
                return web.Response(status=503 if self.fault == "stream, then 503" else 404)
            case _:
                return web.Response(status=400 if "id" in body else 202)

    async def _write(self, request, body, reply):
        self.write_count += 1
        is_faulty = self.write_count == 1
        self.is_applied = not (is_faulty and self.fault in ("400", "408", "429"))
        if "callbackUrl" in body and (not is_faulty or self.fault in ("malformed", "202")):
            async with aiohttp.ClientSession() as session:
                await session.post(body["callbackUrl"], json={"status": "success", "content": "1"})
        return await self._fail(request, body) if is_faulty else web.json_response(reply)

    async def _fail(self, request, body):
        match self.fault:
            case "same key" | "different key":
                return web.Response(status=503)
            case "timeout":
                await asyncio.Future()
            case "malformed":
                return web.Response(text='{"id": ', content_type="application/json")
            case "isError":
                return web.json_response(_wrap_result(body, {"content": [], "isError": True}))
            case "dropped before head":
                response = web.Response()
            case "dropped within body":
                headers = {"Content-Type": "application/json", "Content-Length": "100"}
                response = await _start_stream(request, headers, b'{"id": ')
            case "stream, then restart" | "stream, then 503" | "stream, then refused":
                headers = {"Content-Type": "text/event-stream"}
                response = await _start_stream(request, headers, b"id: 1\nretry: 10\ndata: \n\n")
                if self.fault == "stream, then refused":
                    self.listener.close()
            case name if name in RPC_ERRORS:
                error = {"code": RPC_ERRORS[name], "message": "It failed"}
                return web.json_response({"jsonrpc": "2.0", "id": body["id"], "error": error})
            case status:
                return web.json_response({"message": "It failed"}, status=int(status))
        request.transport.close()
        return response


def _wrap_result(request_body, result):
    return {"jsonrpc": "2.0", "id": request_body["id"], "result": result}


async def _start_stream(request, headers, first_chunk):
    response = web.StreamResponse(headers=headers)
    await response.prepare(request)
    await response.write(first_chunk)
    return response


@asynccontextmanager
async def serve_faults(faults):
    """Yield a service for each fault. `HOST` is resolved here, so no DNS query leaves."""
    services, servers, by_port = {}, [], {}
    for fault in faults:
        service = services[fault] = FaultyService(fault)
        servers.append(server := web.Server(service.handle, access_log=None))
        service.listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", 0)
        by_port[port := service.listener.sockets[0].getsockname()[1]] = service
        service.url = f"http://{HOST if fault == 'DNS failure' else '127.0.0.1'}:{port}"
    get_addresses = socket.getaddrinfo

    def resolve(host, port, *args, **kwargs):
        if host not in (HOST, HOST.encode()):
            return get_addresses(host, port, *args, **kwargs)
        if not by_port[port].is_resolvable:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return get_addresses("127.0.0.1", port, *args, **kwargs)

    try:
        with patch("socket.getaddrinfo", resolve):
            yield services
    finally:
        for service in services.values():
            service.listener.close()
        await asyncio.gather(*(server.shutdown(0.01) for server in servers))
