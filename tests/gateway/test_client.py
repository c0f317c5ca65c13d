"""The client by itself."""

import subprocess
import sys

import httpx
import pytest
from missionlog.gateway import ApiError, AsyncClient


def test_it_is_imported_without_the_settings():
    code = "import sys, missionlog.gateway; print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


async def test_a_failure_without_a_message_is_named():
    def fail(request):
        raise httpx.ReadError("")

    async with AsyncClient("http://localhost", transport=httpx.MockTransport(fail)) as client:
        with pytest.raises(ApiError, match="/health: ReadError"):
            await client.health()


async def test_a_stream_goes_on_where_it_broke_and_ends_at_a_refusal():
    async def broken():
        yield b'id: 7\ndata: {"seq": 7}\n\n'
        raise httpx.ReadError("")

    def answer(request):
        if request.url.params["after"] == "7":
            return httpx.Response(404, json={"detail": "It is gone."})
        return httpx.Response(200, headers={"content-type": "text/event-stream"}, content=broken())

    async with AsyncClient("http://localhost", transport=httpx.MockTransport(answer)) as client:
        events = client.follow("m")
        assert await anext(events) == {"seq": 7}
        with pytest.raises(ApiError, match="It is gone"):
            await anext(events)
