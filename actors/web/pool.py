"""An agent's connections to the recorder, which all of its steps share."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

import aiohttp
import httpx
from yarl import URL

from ...events.error_evidence import UNSENT_HEADER
from ...events.masking import Masker
from ..settings import Site
from .tickets import HEADER, UNSENT, Ticket

_PATIENCE = 600  # tenths of a second that a request waits for a recorder that is restarting


class Pool:
    """Requests go to the recorder in plain HTTP, each with its own ticket."""

    def __init__(self, site: Site, masker: Masker) -> None:
        self._run, self._masker = site.run, masker
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            proxy=f"http://127.0.0.1:{site.recorder}",
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            max_field_size=1 << 20,
        )
        self._session._retry_connection = False  # pyright: ignore[reportPrivateUsage]
        self.close = self._session.close

    async def _open(
        self, request: httpx.Request, ticket: Ticket, seconds: float | None
    ) -> aiohttp.ClientResponse:
        # Plain even for HTTPS, as the ticket says: the recorder makes the TLS connection.
        if request.url.scheme == "https":
            ticket = ticket._replace(tls_port=request.url.port or 443)
        target = request.url.copy_with(userinfo=b"", fragment=None)
        url = URL(f"http:{str(target).partition(':')[2]}", encoded=True)
        fields = [(name.decode(), value.decode()) for name, value in request.headers.raw]
        fields = [field for field in fields if field[0].lower() != "transfer-encoding"]
        for _ in range(_PATIENCE):
            try:
                return await self._session.request(
                    request.method,
                    url,
                    headers=[*fields, (HEADER, ticket.signed(self._masker, self._run))],
                    data=request.content or None,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(sock_read=seconds),
                )
            except aiohttp.ClientProxyConnectionError:
                await asyncio.sleep(0.1)
        raise httpx.ConnectError(f"{UNSENT}: the recorder is down.")

    @asynccontextmanager
    async def send(
        self, request: httpx.Request, ticket: Ticket
    ) -> AsyncGenerator[aiohttp.ClientResponse]:
        """Raises the errors of httpx. `ConnectError` means that nothing was sent."""
        seconds = request.extensions.get("timeout", {}).get("read")
        try:
            async with await self._open(request, ticket, seconds) as response:
                if UNSENT_HEADER in response.headers:
                    page = (await response.content.read(1 << 16)).decode(errors="replace")
                    raise httpx.ConnectError(UNSENT + page.partition(UNSENT)[2].partition("<")[0])
                from_proxy = response.headers.get("Server", "").startswith("mitmproxy")
                if from_proxy and response.status in (413, 502, 503):
                    raise httpx.ReadError("A proxy lost the answer.")
                yield response
        except TimeoutError:
            raise httpx.ReadTimeout(f"No answer came within {seconds} s.") from None
        except aiohttp.ClientError as error:
            raise httpx.ReadError(f"The connection broke: {error}") from None
