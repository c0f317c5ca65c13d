"""A model's handle is restored or refused, and a declared secret is always masked."""

import json
import re

import pytest
from missionlog.actors.tools.secrets import remove_declared
from missionlog.events.errors import CallError
from pydantic import SecretStr
from rig import chain, contents
from scripted import call, scripted
from thinkers import SHOP, shop_calls, thinking
from wired import everything

PEM = f"-----BEGIN PRIVATE KEY-----\n{'MIIB' * 16}\n-----END PRIVATE KEY-----"


def echo_prompt(request):
    return request.body["messages"][-1]["content"]


def test_a_secret_like_name_is_declared_only_where_the_schema_lists_it():
    schema = {"properties": {"password": {}, "params": {"type": "object"}}}
    arguments = {"password": "a", "params": {"password": "b", "pin": "c"}}
    expected = {"password": "", "params": {"password": "b", "pin": ""}}
    assert remove_declared(arguments, schema, ["pin"]) == expected


async def test_a_handle_under_an_invented_key_is_refused(tmp_path):
    def script(request):
        handle = re.search(r"\[secret-\w+]", request.text)[0]
        return "Done." if request.results else call("shop__look", item="a", password=handle)

    async with scripted(script) as model, thinking(tmp_path, model, {"shop": SHOP}) as live:
        await live.run(chain("chat", text="API_KEY=Zx81kQp02LmN7vB4"))
    assert "is a placeholder for a secret" in model.requests[1].results[0]
    assert not shop_calls(tmp_path)


@pytest.mark.parametrize("secret", ["hunter2", "sunshine", "correct horse battery"])
async def test_a_weak_declared_secret_is_masked_in_later_steps(tmp_path, secret):
    async def produce(ctx):
        return {"value": SecretStr(secret)}

    async def consume(ctx):
        text = f"Log in with {ctx.inputs['produce']['value']} now"
        await ctx.model().ainvoke(text)
        return text

    async with (
        scripted() as model,
        thinking(tmp_path, model, produce=produce, consume=consume) as live,
    ):
        body = await live.run(chain("produce", "consume", "chat"))
        assert contents(body)["consume"] == f"Log in with {secret} now"
        assert secret.encode() not in await everything(live)
    assert not any(secret in request.text for request in model.requests)


async def test_a_reply_is_refused_in_calls_and_restored_in_json_and_asks(tmp_path):
    sent, received = [], []

    async def relay(ctx):
        text = (await ctx.model().ainvoke(ctx.mission)).text
        for arguments in (sent.append, [text.encode()]), (lambda: sent.append(text),):
            with pytest.raises(CallError, match="from the next step"):
                await ctx.call("send", *arguments)
        await ctx.save("a.json", json.dumps({"config": text}))
        return await ctx.ask("receive", text)

    async def receive(ctx):
        received.append(ctx.mission)
        return "ok"

    async with (
        scripted(echo_prompt) as model,
        thinking(tmp_path, model, relay=relay, receive=receive) as live,
    ):
        body = await live.run(chain("relay", text=PEM))
        assert (sent, received) == ([], [PEM]), body
        [file] = (await live.client.files(body["missionId"]))["files"]
        assert json.loads(await live.client.content(file["blob"])) == {"config": PEM}
