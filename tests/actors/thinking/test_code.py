"""`kind: code`."""

import asyncio

import pytest
from rig import chain, contents
from scripted import Reply, call, scripted
from thinkers import SAMPLES, SHOP, eventually, shop_calls, thinking, waiting


def running(*scripts):
    return scripted([Reply(calls=tuple(("run_python", {"code": s}) for s in scripts)), "Done."])


async def test_calls_from_code_one_by_one_and_side_by_side(tmp_path):
    scripts = {
        "print(mcp_call('samples', 'add', {'a': 42, 'b': 58}) + 1)": "101\n",
        "f = mcp_call\nf(server_or_url='samples', tool='greet',"
        " arguments={'name': '민'})": "'Hello, 민!'",
        "r = mcp_parallel([('samples', 'echo', {'message': 'a'}), ('samples', 'ad')])\n"
        "print(r[0], r[1]['error'])": "a samples has no tool 'ad'. Did you mean 'add'?\n",
        "print(list(search_tools('add two numbers')[0]['schema']['properties']))": "['a', 'b']\n",
        "try:\n  mcp_call('samples', 'add', {})\nexcept RuntimeError as e:\n  print(e)": (
            "samples.add needs the argument 'a'.\n"
        ),
        "print(mcp_call('samples', 'show_website'))": (
            "[The user is shown the view ui://samples/website.]\n"
        ),
        "import datetime, time\ntime.sleep(0.3)\ndatetime.date.today().year > 2025": "True",
    }
    async with running(*scripts) as model, thinking(tmp_path, model) as live:
        body = await live.client.chat("Go", agent="code")
    assert model.requests[0].tools == ["run_python"]
    assert model.requests[1].results == list(scripts.values())
    assert [len(one["views"]) for one in body["tool_calls"]] == [0, 0, 0, 0, 0, 1, 0]


async def test_code_that_fills_memory_bit_by_bit_is_stopped(tmp_path):
    agents = {"agent": {"kind": "code", "script_seconds": 100}}
    async with (
        running("x = []\nwhile True: x.append('a' * 10**6 + str(len(x)))") as model,
        thinking(tmp_path, model.settings(), {}, agents) as live,
    ):
        assert contents(await live.run(chain("agent"))) == {"agent": "Done."}
    assert "MemoryError" in model.requests[1].results[0]


@pytest.mark.fuzz
async def test_code_that_loops_allocates_or_tries_to_escape(tmp_path):
    (secret := tmp_path / "secret.txt").write_text("private")
    scripts = {
        "print('so far')\nwhile True:\n  try: pass\n  except BaseException: pass": "so far\n",
        "while True: pass": "TimeoutError",
        "x = 'a' * 10**10": "MemoryError",
        "while True: print('a' * 1000)": "Cut here",
        "def f(): f()\nf()": "RecursionError",
        "for _ in range(2000): mcp_call('samples', 'echo', {'message': 'a'})": "may make 1,000",
        f"print(open({str(secret)!r}).read())": "PermissionError",
        f"import pathlib\npathlib.Path({str(secret)!r}).write_text('')": "PermissionError",
        "import os\nprint(os.environ)": "not supported",
        "import socket": "ModuleNotFoundError",
        "__import__('subprocess')": "NameError",
        "print(mcp_call.__globals__)": "AttributeError",
        "mcp_call('hidden', 'add', {'a': 1, 'b': 2})": "No server 'hidden' is granted",
        "mcp_call('http://127.0.0.1:9/mcp', 'add')": "is granted",
        "mcp_call('samples', 'echo', {'message': object})": "not JSON",
        "mcp_call()": "TypeError",
        "mcp_parallel(5)": "TypeError",
        "import time\ntime.sleep(float('nan'))": "Error",
        "import time\ntime.sleep(10**7)": "may sleep",
        "10**5000": "ValueError",
        "search_tools(10**5000)": "TypeError",
        "def (": "SyntaxError",
    }
    agents = {"agent": {"kind": "code", "tools": ["samples"], "script_seconds": 1}}
    tools = {"samples": SAMPLES, "hidden": SAMPLES}
    async with (
        running(*scripts) as model,
        thinking(tmp_path, model.settings(context=10**6), tools, agents) as live,
    ):
        assert contents(await live.run(chain("agent"))) == {"agent": "Done."}
    for (script, cause), result in zip(scripts.items(), model.requests[1].results, strict=True):
        assert cause in result, (script, result[-300:])
    assert secret.read_text() == "private"


async def test_a_crash_in_the_middle_of_a_script_repeats_no_call(tmp_path):
    first = "print(mcp_call('shop', 'look', {'item': 'first'}))"
    second = (
        "import random, time\n"
        "mcp_call('shop', 'buy', {'item': f'{random.random()} {time.time()}'})\n"
        "print(mcp_call('shop', 'look', {'item': 'held', 'hold': True}))"
    )
    script = [call("run_python", code=first), call("run_python", code=second), "Done."]
    async with scripted(script) as model:
        async with thinking(tmp_path, model, {"shop": SHOP}) as live:
            mission = await live.begin(chain("code"))
            await live.client.approve((await waiting(live))[0]["id"])
            await eventually(lambda: len(shop_calls(tmp_path)) == 3)
        (tmp_path / "shop.go").touch()
        async with thinking(tmp_path, model, {"shop": SHOP}) as live:
            assert contents(await live.rest(mission)) == {"code": "Done."}
    assert [one[:5] for one in shop_calls(tmp_path)] == ["look ", "buy 0", "look ", "look "]
    assert (len(model.requests), model.requests[2].results[1]) == (3, "held is in stock\n")


async def test_scripts_that_wait_for_people_hold_no_worker(tmp_path):
    code = "x = [1]\nprint(x)\nprint(mcp_call('s', 'echo', {'message': 'm'}), x)"
    tools = {"s": {**SAMPLES, "approve": "always"}}
    async with running(*[code] * 20) as model, thinking(tmp_path, model, tools) as live:
        mission = await live.begin(chain("code"))
        approvals = await waiting(live, 20)
        await asyncio.gather(*(live.client.approve(one["id"]) for one in approvals))
        await live.rest(mission)
    assert model.requests[1].results == ["[1]\nm [1]\n"] * 20


async def test_code_gets_no_secret(tmp_path):
    code = "p = mcp_call('shop', 'issue')['password']\nprint(p[::-1])\n"
    code += "print(mcp_call('shop', 'unlock', {'pin': p, 'memo': 'm'})[::-1])"
    async with running(code) as model, thinking(tmp_path, model, {"shop": SHOP}) as live:
        await live.run(chain("code"))
    assert model.requests[1].results[0][::-1].count("[secret-") == 2
    assert shop_calls(tmp_path) == ["unlock correct-horse-battery m"]


async def test_the_first_request_with_76_tools_is_a_tenth_of_one_with_every_schema(tmp_path):
    tools = {"shop": {**SHOP, "env": {"MORE_TOOLS": "69"}}}
    async with scripted() as model, thinking(tmp_path, model, tools) as live:
        for agent in ("chat", "code"):
            await live.run(chain(agent))
    every, few = model.requests
    assert len(every.tools) == 76 and few.size * 10 <= every.size
