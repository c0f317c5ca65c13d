"""HTTP for a tool server that runs alone, and so has no recorder to guard its requests."""

import httpx2

from .reach import OutOfReach, is_allowed, public_addresses
from .tickets import UNSENT


class Direct(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        # Clients, since only they follow the environment's proxy settings.
        self._open = httpx2.AsyncClient()
        # Connections are pooled by address, and one that was verified for a name fits no other.
        self._guarded = httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=0))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, allow = request.url, request.extensions.get("ticket", {}).get("guard")
        host, port = url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
        if allow is None or is_allowed(host, port, allow):
            return await self._open.send(request, stream=True)
        try:
            *others, last = await public_addresses(host, port)
        except OutOfReach as error:
            raise httpx2.ConnectError(f"{UNSENT}: {error}") from None
        for address in others:
            try:
                return await self._pinned(request, address)
            except httpx2.ConnectError:
                continue
        return await self._pinned(request, last)

    async def _pinned(self, request: httpx2.Request, address: str) -> httpx2.Response:
        pinned = httpx2.Request(
            request.method,
            request.url.copy_with(host=address),
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": request.url.raw_host.decode()},
        )
        try:
            return await self._guarded.send(pinned, stream=True)
        finally:
            self._guarded.cookies.clear()

    async def aclose(self) -> None:
        await self._open.aclose()
        await self._guarded.aclose()
