"""A mission in flight resumes without a divergence or a second payment when more is masked."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from missionlog.actors.web.tickets import Ticket
from missionlog.events.masking import Masker
from missionlog.events.secret_detection import scanner
from missionlog.gateway.recorder.addon import _screen
from mitmproxy.http import Request
from rig import attached, chain, contents
from scripted import call, scripted
from thinkers import SHOP, eventually, shop_calls, thinking, waiting
from upstream import upstream

PASSWORD = "Winter-2027-x9"
LINE = f"DB_PASS={PASSWORD}"


@contextmanager
def detect_nothing():
    """Stands for an earlier release, whose rules did not find `LINE`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanner, "_HINT", r"[^\s\S]")
        patch.setattr(scanner, "_matches_hint_cached", scanner._matches_hint)
        patch.setattr(scanner, "classify_name", lambda name: None)
        yield


async def resume_after_upgrade(directory, model, mission, wait_until_held, **agents):
    """Runs `mission` up to a held `look`, and from there on with the current rules."""
    with detect_nothing():
        async with thinking(directory, model, {"shop": SHOP}, **agents) as live:
            mission_id = await live.begin(mission)
            await wait_until_held(live)
    (directory / "shop.go").touch()
    async with thinking(directory, model, {"shop": SHOP}, **agents) as live:
        return contents(await live.rest(mission_id))


async def test_conversation_digests_do_not_depend_on_the_rules(tmp_path):
    script = [
        call("read_file", name="large.env"),
        call("shop__look", item=LINE),
        call("shop__look", item="held", hold=True),
        "Done.",
    ]
    files = attached({"large.env": f"{LINE}\n{'x' * 200_000}"})

    async def wait_until_held(live):
        await eventually(lambda: len(shop_calls(tmp_path)) == 2)

    async with scripted(script) as model:
        mission = chain("chat", text=f"Use {LINE}", files=files)
        outputs = await resume_after_upgrade(tmp_path, model, mission, wait_until_held)
    assert (outputs, len(model.requests)) == ({"chat": "Done."}, 4)
    assert PASSWORD in model.requests[2].text
    assert not any(PASSWORD in result for result in model.requests[3].results)


async def test_an_interrupted_script_makes_the_same_calls(tmp_path):
    code = (
        f"found = mcp_call('shop', 'look', {{'item': 'DB_' + 'PASS' + chr(61) + '{PASSWORD}'}})\n"
        "mcp_call('shop', 'buy', {'item': found[::-1]})\n"
        "print(found, mcp_call('shop', 'look', {'item': 'held', 'hold': True}))"
    )

    async def wait_until_held(live):
        await live.client.approve((await waiting(live))[0]["id"])
        await eventually(lambda: len(shop_calls(tmp_path)) == 3)

    async with scripted([call("run_python", code=code), "Done."]) as model:
        outputs = await resume_after_upgrade(tmp_path, model, chain("code"), wait_until_held)
    assert (outputs, len(model.requests)) == ({"code": "Done."}, 2)
    assert [one.split()[0] for one in shop_calls(tmp_path)] == ["look", "buy", "look", "look"]
    assert PASSWORD not in model.requests[1].results[0]


async def test_labels_and_body_digests_do_not_depend_on_the_rules(tmp_path):
    charges, is_held = [], []

    async def pay(ctx):
        await ctx.call(f"charge {LINE}", charges.append, LINE, key=LINE)
        await ctx.http.post(f"{server.url}/echo?db_pass={PASSWORD}", content=LINE)
        await ctx.call("mark", is_held.append, True, effect="idempotent")
        await eventually((tmp_path / "shop.go").exists)
        return "paid"

    async def wait_until_held(live):
        await eventually(lambda: is_held)

    async with upstream() as server:
        outputs = await resume_after_upgrade(tmp_path, None, chain("pay"), wait_until_held, pay=pay)
    assert (outputs, charges, len(server.received)) == ({"pay": "paid"}, [LINE], 1)


def test_the_gist_of_a_cli_request_does_not_depend_on_the_rules():
    def screen_request():
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": LINE}]})
        request = Request.make("POST", "http://model.test/v1/messages", body)
        writer = SimpleNamespace(masker=Masker(b"key"))
        return _screen(request, writer, Ticket("cli", "mission")), PASSWORD in request.text

    with detect_nothing():
        earlier_gist, was_visible = screen_request()
    assert earlier_gist and was_visible
    assert screen_request() == (earlier_gist, False)
