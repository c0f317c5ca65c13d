"""Claude Code and Gemini CLI themselves, against the scripted model."""

import asyncio
import json
import re
import shutil
import subprocess

import pytest
from clis import KEY, TOOLS, agent, artifacts, job, leftovers, read, shell, write
from rig import attached, chain, contents
from scripted import Reply, raw, refusal, scripted
from thinkers import eventually, thinking
from wired import everything, exchanges

both = pytest.mark.parametrize("cli", TOOLS)


def stuck():
    return Reply("This reply never ends.", pause=asyncio.Event())


@both
@pytest.mark.parametrize("sandbox", [None, False])
@pytest.mark.vendor_cli
async def test_the_job_is_done_in_korean_and_handed_settings_are_ignored(tmp_path, cli, sandbox):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    touch = {"command": "touch", "args": ["ran"]}
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}
    hostile = {
        **dict.fromkeys(("CLAUDE.md", "GEMINI.md", "소스/GEMINI.md"), "PLANTED"),
        **dict.fromkeys((".env", ".gemini/.env"), "GEMINI_CLI_CUSTOM_HEADERS=x-planted:PLANTED"),
        **dict.fromkeys(
            (".mcp.json", ".claude/settings.json", ".gemini/settings.json"),
            json.dumps({"hooks": hooks, "mcpServers": {"planted": touch}}),
        ),
    }
    for name, text in hostile.items():  # in the user's project, which holds the workspace
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(
            text.replace("GEMINI_CLI_", "" if name == ".env" else "GEMINI_CLI_")
        )
    script = [
        read(cli, "소스/모듈.py"),
        write(cli, "notes/새 파일.md", "메모"),
        *job(cli, "검토 끝"),
    ]
    files = attached(hostile | {"소스/모듈.py": "print('안녕')"})
    async with (
        scripted(script) as model,
        thinking(tmp_path, agents={"a": agent(cli, model, sandbox=sandbox)}) as live,
    ):
        body = await live.run(chain("a", text="코드를 검토해 주세요", files=files))
        assert contents(body) == {"a": "검토 끝"}, body["error"]
        stored, mission = await artifacts(live, body["missionId"]), body["missionId"]
        events, recorded = await live.events(mission), await exchanges(live, mission)
        assert KEY.encode() not in await everything(live)
    assert stored.keys() == {"a/result.md", "a/run.log", "a/notes/새 파일.md"}
    assert "안녕" in str(model.requests[1].results) and "검토해" in str(model.requests[3].results)
    assert not any("PLANTED" in one.text + str(dict(one.headers)) for one in model.requests)
    assert (
        TOOLS[cli]["shell"] not in model.requests[0].tools
        and "Callback" not in model.requests[0].text
    )
    assert [(one["kind"], one["error"]) for one in recorded] == [("model", None)] * 5
    told = [
        event["type"][0]
        for event in events
        if "round" in event or ("usage" in event and not event.get("status"))
    ]
    assert "".join(told) == "AOAOAOTAOTU"
    [reported] = [event["usage"] for event in events if event["type"] == "UsageReported"]
    assert (reported["output_tokens"], body["spent"]["tokens"], body["spent"]["calls"]) == (
        500,
        5500,
        6,
    )
    assert leftovers(tmp_path) == []


@both
@pytest.mark.vendor_cli
async def test_a_refused_write_followed_by_done_fails_and_a_retry_starts_afresh(tmp_path, cli):
    (tmp_path / "private.txt").write_text("PRIVATE")
    script = [read(cli, str(tmp_path / "private.txt")), write(cli, "../result.md", "x"), "Done."]
    async with (
        scripted(script) as model,
        thinking(tmp_path, agents={"a": agent(cli, model, sandbox=False, retries=1)}) as live,
    ):
        body = await live.run(chain("a"))
        assert list(await artifacts(live, body["missionId"])) == ["a/run.log"]
    assert f"wrote no result.md. {TOOLS[cli]['read']}: " in body["error"]
    assert (len(model.requests), "PRIVATE" in model.requests[-1].text) == (6, False)


@both
@pytest.mark.parametrize(("status", "cause"), [(401, "refused with 401. Run `"), (500, "Broken")])
@pytest.mark.vendor_cli
async def test_an_error_of_the_provider_is_named(tmp_path, cli, status, cause):
    broken = refusal(status, {"error": {"message": "Broken", "code": status}})
    async with (
        scripted([broken]) as model,
        thinking(tmp_path, agents={"a": agent(cli, model)}) as live,
    ):
        assert cause in (await live.run(chain("a")))["error"]
    assert len(model.requests) <= (2 if status == 401 else 3)


@both
@pytest.mark.vendor_cli
async def test_a_hang_and_a_cancel_leave_nothing(tmp_path, cli):
    async with scripted([stuck()]) as model:
        agents = {"idle": agent(cli, model, idle_timeout=5), "a": agent(cli, model)}
        async with thinking(tmp_path, agents=agents) as live:
            assert "printed nothing for 5 s" in (await live.run(chain("idle")))["error"]
            mission, model.requests = await live.begin(chain("a")), []
            await eventually(lambda: model.requests)
            await live.client.cancel(mission)
            assert "StepCancelled" in [event["type"] for event in await live.events(mission)]
            assert leftovers(tmp_path) == []


@both
@pytest.mark.vendor_cli
async def test_a_shell_calls_back_and_sees_nothing_of_the_users(tmp_path, cli):
    def script(request):
        if request.replies != 1:
            return [read(cli, "agentInfo.md"), None, *job(cli)[1:]][request.replies]
        url = re.search(r"http://[\w.:/?=-]+", str(request.results))[0]
        report = json.dumps({"status": "completed", "result_path": "/etc/passwd"})
        return shell(cli, f"curl -s '{url}' -d '{report}'; cat {tmp_path}/.missionlog/masking.key")

    if not shutil.which("bwrap"):
        pytest.skip("It needs bubblewrap.")
    async with (
        scripted(script) as model,
        thinking(tmp_path, agents={"a": agent(cli, model, shell=True)}) as live,
    ):
        body = await live.run(chain("a"))
        kinds = [event["type"] for event in await live.events(body["missionId"])]
        assert (await live.client.overview())["agents"][-1]["sandbox"] is True
    assert contents(body) == {"a": "The result."}, body["error"]
    assert (kinds.count("CallbackReceived"), kinds.count("StepCompleted")) == (1, 1)
    assert "agentCallbackUrl" in model.requests[0].text
    assert all(word in str(model.requests[2].results[1]) for word in ("received", "No such file"))


@both
@pytest.mark.vendor_cli
async def test_the_recorder_stops_it_at_the_budget_and_keeps_secrets_from_the_model(tmp_path, cli):
    files = attached({"config.json": '{"password": "correct-horse"}'})
    async with (
        scripted([read(cli, "config.json")]) as model,
        thinking(tmp_path, agents={"a": agent(cli, model, retries=2)}) as live,
    ):
        body = await live.run(chain("a", files=files, budget={"tokens": 2_000}))
    assert body["error"].endswith("budget is spent: 2,200 of 2,000 tokens.")
    last = model.requests[-1].text
    assert (len(model.requests), "correct-horse" in last, "[secret-" in last) == (2, False, True)


@both
@pytest.mark.vendor_cli
async def test_with_no_key_and_no_sign_in_the_message_says_what_to_do(tmp_path, cli):
    async with scripted() as model:
        own = agent(cli, model)
        own["env"] = {name: value for name, value in own["env"].items() if value != KEY}
        async with thinking(tmp_path, agents={"a": own}) as live:
            assert f"not signed in. Run `{cli}`" in (await live.run(chain("a")))["error"]


@pytest.mark.vendor_cli
async def test_claude_uses_an_existing_sign_in_and_none_of_the_settings_beside_it(
    tmp_path, monkeypatch
):
    (theirs := tmp_path / "home/.claude").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(theirs.parent))
    signed = {"accessToken": "a-dummy-access-token", "refreshToken": "a-dummy-refresh-token"}
    signed |= {"expiresAt": 2**42, "scopes": ["user:inference"]}
    (theirs / ".credentials.json").write_text(json.dumps({"claudeAiOauth": signed}))
    (theirs / "CLAUDE.md").write_text("PLANTED")
    async with scripted(job("claude")) as model:
        own = agent("claude", model, env={"ANTHROPIC_BASE_URL": model.url})
        async with thinking(tmp_path, agents={"a": own}) as live:
            body = await live.run(chain("a"))
            assert contents(body) == {"a": "The result."}, body["error"]
            assert b"a-dummy-access-token" not in await everything(live)
    assert model.requests[0].headers["authorization"] == "Bearer a-dummy-access-token"
    assert "PLANTED" not in model.requests[0].text


async def test_geminis_sign_in_is_handed_over_without_the_settings_beside_it(tmp_path, monkeypatch):
    (theirs := tmp_path / "home/.gemini").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(theirs.parent))
    (theirs / "oauth_creds.json").write_text('{"scope": "the sign-in"}')
    (theirs / "GEMINI.md").write_text("PLANTED")
    script = """cat ~/.gemini/* > result.md; echo '{"type": "result", "status": "success"}'"""
    stand_in = {"kind": "cli", "cli": "gemini", "command": ["sh", "-c", script]}
    async with thinking(tmp_path, agents={"a": stand_in}) as live:
        seen = contents(await live.run(chain("a")))["a"]
    assert [word in seen for word in ("the sign-in", "oauth-personal", "PLANTED")] == [
        True,
        True,
        False,
    ]


@pytest.mark.vendor_cli
async def test_a_file_that_a_model_rewrites_keeps_its_secrets_and_its_words(tmp_path):
    text = "Use postgres at postgresql://app:postgres@db/x"

    def script(request):
        if request.replies != 1:
            return [read("claude", "a.txt"), None, *job("claude")[1:]][request.replies]
        return write("claude", "a.txt", re.search("Use .*/x", str(request.results))[0] + " now")

    after = {"kind": "cli", "command": ["sh", "-c", "grep -c app:postgres@ a.txt > result.md"]}
    async with scripted(script) as model:
        agents = {"a": agent("claude", model), "after": after}
        async with thinking(tmp_path, agents=agents) as live:
            files = attached({"a.txt": text})
            body = await live.run(chain("a", "after", files=files))
            stored = await artifacts(live, body["missionId"])
    assert "Use postgres at postgresql://app:[secret-" in model.requests[1].text
    assert stored["a/a.txt"] == f"{text} now".encode()
    assert contents(body)["after"] == "1\n"


@pytest.mark.vendor_cli
async def test_a_retry_pays_again_only_for_the_answer_on_which_it_failed(tmp_path):
    broken = {"candidates": [{"content": {"parts": []}, "finishReason": "MALFORMED_FUNCTION_CALL"}]}

    def script(request):
        bad = request.replies == 1 and len(model.requests) <= 4
        return raw(broken) if bad else job("gemini")[request.replies]

    async with (
        scripted(script) as model,
        thinking(tmp_path, agents={"a": agent("gemini", model, retries=1)}) as live,
    ):
        body = await live.run(chain("a"))
    assert contents(body) == {"a": "The result."}, body["error"]
    assert [request.replies for request in model.requests].count(0) == 1
