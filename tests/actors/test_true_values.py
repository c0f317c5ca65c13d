"""Masking changes what is stored and shown, never what a mission does or delivers."""

import io
import json
import math
import re
import tarfile

import pytest
from missionlog.events import log, rows
from missionlog.events.errors import ForbiddenError
from pydantic import BaseModel, SecretStr
from rig import attached, chain, contents, edges, rig
from scripted import call, scripted
from thinkers import SHOP, eventually, shop_calls, thinking
from wired import everything

LINK = "https://files.example/a?token=Zx81kQp02LmN7vB4tY6c"
SOURCE = f'url = "{LINK}"\nform = {{"password": "Password"}}\nid = "[secret:0123456789abcdef]"\n'
HANDLE = r"\[secret-\w+]"


def build_branching_mission(text):
    taken, otherwise = {"when": {"contains": text}}, {"when": "otherwise"}
    workflow = edges("start>a", ("a>yes", taken), ("a>no", otherwise), "yes>end", "no>end")
    return {"mission": "go", "workflow": workflow}


async def authorize(ctx):
    return {"password": "APPROVED-7Qx"}


async def echo_inputs(ctx):
    return ctx.inputs


@pytest.mark.parametrize(("text", "expected"), [("APPROVED", "yes"), ("secret", "no")])
async def test_a_condition_reads_the_true_output(tmp_path, text, expected):
    async with rig(tmp_path, a=authorize, yes=echo_inputs, no=echo_inputs) as live:
        assert set(contents(await live.run(build_branching_mission(text)))) == {"a", expected}


async def test_a_mission_of_format_3_keeps_the_edge_that_it_took(tmp_path, monkeypatch):
    async with rig(tmp_path, a=authorize, yes=echo_inputs, no=echo_inputs) as live:
        monkeypatch.setattr(log, "FORMAT", 3)
        monkeypatch.setattr(rows, "FORMAT", 3)
        assert set(contents(await live.run(build_branching_mission("APPROVED")))) == {"a", "no"}


async def test_downloads_and_results_are_true_and_the_log_is_masked(tmp_path):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        (member := tarfile.TarInfo("a.py")).size = len(SOURCE)
        tar.addfile(member, io.BytesIO(SOURCE.encode()))
    output = {"cookie": "chocolate chip", "note": "40 chocolate chip bars", "source": SOURCE}

    async def save(ctx):
        await ctx.save("a.tar", archive.getvalue())
        return output | {
            "configured": live.settings.home.token(),
            "vendor": "ghp_" + "a1B2c3D4e5F6g7H8i9" * 2,
        }

    async with rig(tmp_path, save=save) as live:
        body = await live.run(chain("save"))
        result = json.loads(contents(body)["save"])
        assert result.pop("configured")[:8] == result.pop("vendor")[:8] == "[secret:"
        assert result == output
        [file] = (await live.client.files(body["missionId"]))["files"]
        assert await live.client.content(file["blob"]) == archive.getvalue()
        assert file["size"] == len(archive.getvalue())
        assert b"Zx81kQp" not in await everything(live)
        assert "Zx81kQp" not in (await live.client.report(body["missionId"]))["content"]
        with pytest.raises(ForbiddenError):
            await live.operations.content(file["blob"], may_read_secrets=False)


async def test_a_result_that_json_would_change_survives_a_retry(tmp_path):
    class Login(BaseModel):
        value: SecretStr

    results, writes = [], []

    async def log_in():
        writes.append(1)
        return [Login(value="x9!z"), {1: "a", "1": math.inf}]

    async def agent(ctx):
        results.append(await ctx.call("log in", log_in))
        assert len(results) == 2
        return {"x": math.nan}

    async with rig(tmp_path, agent=(agent, {"retries": 1})) as live:
        assert "value['x'] is NaN" in (await live.run(chain("agent")))["error"]
        events = await live.events((await live.client.missions())["missions"][0]["missionId"])
    assert results == [[{"value": "x9!z"}, {1: "a", "1": math.inf}]] * 2 and writes == [1]
    assert "x9!z" not in json.dumps([one for one in events if one["type"] == "CallCompleted"])


async def test_the_users_secret_goes_only_to_a_write_that_a_person_approves(tmp_path):
    def script(request):
        link = re.search(r"https://\S+?" + HANDLE, request.text)[0]
        steps = call("shop__look", item=link), call("shop__buy", item=link), f"Sent {link}"
        return steps[request.replies]

    async with scripted(script) as model, thinking(tmp_path, model, {"shop": SHOP}) as live:
        mission = await live.begin(chain("chat", text=f"Send {LINK} on"))
        await live.rest(mission)
        [approval] = (await live.client.approvals())["approvals"]
        assert approval["request"] == {"item": LINK}
        await live.client.approve(approval["id"])
        assert contents(await live.rest(mission)) == {"chat": f"Sent {LINK}"}
        await eventually(lambda: shop_calls(tmp_path) == [f"buy {LINK}"])
        assert b"Zx81kQp" not in await everything(live)
    assert "is a placeholder for a secret" in model.requests[1].results[0]
    assert not any("Zx81kQp" in request.text for request in model.requests)


async def test_a_secret_from_a_tool_is_refused_in_a_plain_argument(tmp_path):
    def script(request):
        if not request.results:
            return call("shop__issue")
        handle = re.search(HANDLE, request.results[0])[0]
        return [call("shop__buy", item=handle), "Done."][request.replies - 1]

    async with scripted(script) as model, thinking(tmp_path, model, {"shop": SHOP}) as live:
        assert contents(await live.run(chain("chat"))) == {"chat": "Done."}
    assert "is a placeholder for a secret" in model.requests[2].results[1]
    assert not any(one.startswith("buy") for one in shop_calls(tmp_path))


async def test_a_file_that_a_model_edited_is_saved_with_its_secrets(tmp_path):
    async def edit(ctx):
        reply = await ctx.model().ainvoke(ctx.files["a.py"].decode())
        await ctx.save("a.py", reply.content)
        await ctx.call("publish", print, reply.content)

    async with (
        scripted(lambda request: request.body["messages"][-1]["content"] + "# edited\n") as model,
        thinking(tmp_path, model, edit=edit) as live,
    ):
        body = await live.run(chain("edit", files=attached({"a.py": SOURCE})))
        [file] = (await live.client.files(body["missionId"]))["files"]
        assert (await live.client.content(file["blob"])).decode() == SOURCE + "# edited\n"
    assert "cannot be sent in call publish" in body["error"]
    assert "Zx81kQp" not in model.requests[0].text


async def test_a_call_by_hand_gives_true_values_and_refuses_a_foreign_handle(tmp_path):
    async with thinking(tmp_path, tools={"shop": SHOP}) as live:
        issued = await live.client.call("shop.issue", approve=True)
        assert "correct-horse" in json.dumps(issued["result"])
        report = (await live.client.report(issued["missionId"]))["content"]
        handle = re.search(r"\[secret:\w+]", report)[0]
        refused = await live.client.call("shop.unlock", {"pin": handle, "memo": ""}, approve=True)
    assert "is a secret of another mission" in refused["error"]


async def test_a_file_that_a_cli_writes_gets_its_secrets_back(tmp_path):
    async with thinking(tmp_path) as live:
        masked = live.settings.masker().veil(SOURCE)
    command = ["sh", "-c", 'printf %s "$0" | tee b.py > result.md', masked]
    async with thinking(tmp_path, agents={"a": {"kind": "cli", "command": command}}) as live:
        body = await live.run(chain("a", files=attached({"a.py": SOURCE})))
        files = (await live.client.files(body["missionId"]))["files"]
        [blob] = [file["blob"] for file in files if file["name"] == "b.py"]
        assert (await live.client.content(blob)).decode() == contents(body)["a"] == SOURCE
