"""Signing out revokes one session: after a restart, on other gateways, and on open requests."""

import asyncio
from dataclasses import replace

import httpx
import pytest
from missionlog.actors.settings import Site
from missionlog.gateway.app import build_branch
from missionlog.gateway.operations import Operations
from rig import TOKEN, chain, rig


class ForwardingTransport(httpx.ASGITransport):
    async def handle_async_request(self, request):
        request.url = request.url.copy_with(raw_path=request.extensions["target"])
        return await super().handle_async_request(request)


def create_browser(app):
    return httpx.AsyncClient(base_url="http://localhost", transport=httpx.ASGITransport(app))


def build_headers(token):
    return {"Authorization": f"Bearer {token}"}


async def sign_in(browser):
    """Return the session token, and a copy of the cookie as request headers."""
    response = await browser.post("/api/auth/login", json={"username": "admin", "password": TOKEN})
    token = response.json()["token"]
    response = await browser.post("/ui/session", headers=build_headers(token))
    return token, {"Cookie": response.headers["set-cookie"].partition(";")[0]}


async def check_access(app, token, cookie):
    """The rig has no pages, so a request that passes the guard gets 404 from `/ui/`."""
    api = await create_browser(app).get("/api/missions", headers=build_headers(token))
    pages = await create_browser(app).get("/ui/", headers=cookie)
    return api.status_code, pages.status_code


async def test_signing_out_revokes_only_that_session_also_after_a_restart(tmp_path):
    async with rig(tmp_path) as live:
        browser = create_browser(live.app)
        revoked, other = await sign_in(browser), await sign_in(create_browser(live.app))
        assert await check_access(live.app, *revoked) == (200, 404)
        name, _, cookie_value = revoked[1]["Cookie"].partition("=")
        swapped = cookie_value, {"Cookie": f"{name}={revoked[0]}"}
        assert await check_access(live.app, *swapped) == (401, 401)
        assert (await browser.post("/ui/signout")).status_code == 303
        assert await check_access(live.app, *revoked) == (401, 401)
    async with rig(tmp_path) as live:
        assert await check_access(live.app, *revoked) == (401, 401)
        assert await check_access(live.app, *other) == (200, 404)
        response = await live.http.post("/api/auth/logout", headers=build_headers(other[0]))
        assert response.json() == {"revoked": True}
        assert await check_access(live.app, *other) == (401, 401)


async def test_a_gateway_on_another_node_refuses_a_revoked_session(tmp_path, monkeypatch):
    async with rig(tmp_path) as live:
        transport = ForwardingTransport(live.app)
        monkeypatch.setattr(httpx, "AsyncHTTPTransport", lambda **_: transport)
        settings = replace(live.settings, site=Site(inner="http://localhost"))
        branch = build_branch(Operations(settings, live.link), TOKEN)
        browser = create_browser(live.app)
        credentials = await sign_in(browser)
        assert await check_access(branch, *credentials) == (200, 404)
        await browser.post("/ui/signout")
        assert await check_access(branch, *credentials) == (401, 401)


@pytest.mark.parametrize(
    ("route", "expected_status"), [("progress", 200), ("results?wait=60", 401)]
)
async def test_signing_out_ends_an_open_request(tmp_path, route, expected_status):
    async def block(ctx):
        await asyncio.Future()

    async with rig(tmp_path, block=block) as live:
        browser, mission = create_browser(live.app), await live.begin(chain("block"))
        token, _ = await sign_in(browser)
        url = f"/api/mission/{mission}/{route}"
        request = asyncio.create_task(live.http.get(url, headers=build_headers(token)))
        assert not (await asyncio.wait([request], timeout=0.2))[0]
        await browser.post("/ui/signout")
        assert (await asyncio.wait_for(request, 10)).status_code == expected_status
