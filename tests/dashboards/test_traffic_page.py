"""The Traffic page's HTML and its HAR link, without a browser."""

import re

import pytest
from missionlog.dashboards import downloads
from missionlog.dashboards.source import Source
from missionlog.dashboards.view import View, scene
from missionlog.events.errors import InputError
from upstream import upstream
from wired import caller, wired


async def render_page(source, view):
    values = await scene(source, view, await source.timeline(view.mission))
    return await source.render("traffic", **values)


async def test_earlier_and_erased_traffic(tmp_path):
    async with upstream() as server, wired(tmp_path) as live, caller(live) as http:
        for _ in range(31):
            await http.get(server.url)
        source, view = Source(live.client), View(http.mission)
        [arrow] = re.findall(r'data-arrow="(\d+)">↑ Earlier', await render_page(source, view))
        view.change({"arrow": arrow})
        view.change({"pick": str(int(arrow) + 1)})  # a request whose response is on the next page
        assert "Response 200" in await render_page(source, view)

        await live.client.cancel(http.mission)
        await live.client.results(http.mission, 10)
        await live.client.erase(http.mission)
        html = await render_page(source, view)
        assert "<span>Erased</span>" in html and '<p class="quiet">Erased</p>' in html
        assert "none came" not in html
        [route] = [route for route in downloads.routes(live.client).routes if route.name == "har"]
        with pytest.raises(InputError, match="is erased"):
            await route.endpoint(http.mission)
