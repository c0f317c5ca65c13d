"""The file protocol, with plain commands."""

import asyncio
import json
import sys

import pytest
from clis import artifacts, leftovers, working_in
from missionlog.gateway import ApiError
from rig import attached, chain, contents, edges
from scripted import scripted
from thinkers import eventually, thinking


def sh(script, **more):
    return {"kind": "cli", "command": ["sh", "-ec", script, "sh", "{prompt}", "{folder}"], **more}


async def test_files_pass_from_step_to_step_and_rival_changes_are_both_kept(tmp_path):
    agents = {
        "one": sh(
            "echo one > a.txt; rm b.txt; mkdir new; echo new > new/c.txt; echo 1 > result.md"
        ),
        "left": sh("echo left > a.txt; echo same > d.txt; echo f > both; echo L > result.md"),
        "right": sh(
            "echo right > a.txt; echo same > d.txt; mkdir both; echo g > both/g; echo R > result.md"
        ),
        "last": sh('grep -r "" . --exclude=result.md > result.md', instructions="Join them."),
    }
    workflow = edges(
        "start>saver", "saver>one", "one>left", "one>right", "left>last", "right>last", "last>end"
    )
    files = attached({"a.txt": "a", "b.txt": "b", "result.md": "the user's"})

    async def saver(ctx):
        await ctx.save("saved.txt", "saved")

    async with thinking(tmp_path, agents=agents, saver=saver) as live:
        body = await live.run({"mission": "Go", "workflow": workflow, "files": files})
        stored = await artifacts(live, body["missionId"])
        removed = (await live.client.files(body["missionId"]))["removed"]
    seen = contents(body)["last"]
    assert removed == [{"step": "one", "name": "b.txt"}]
    assert "./both/g:g" in seen and "./earlier-steps/both.file:f" in seen
    kept = [line for line in seen.splitlines() if "a.txt:" in line]
    assert sorted(line.rpartition(":")[2] for line in kept) == ["left", "right"]
    for line in (
        "./new/c.txt:new",
        "./saved.txt:saved",
        "earlier-steps/one.md:1",
        "mission.md:Join them.",
    ):
        assert line in seen
    assert ("b.txt" in seen, seen.count("/d.txt"), "mission.md:L\n" in seen) == (False, 1, True)
    assert {name for name in stored if name.startswith("one/")} == {
        f"one/{name}" for name in ("a.txt", "new/c.txt", "result.md", "run.log")
    }


async def test_links_out_of_the_workspace_are_not_followed(tmp_path):
    (tmp_path / "private").write_text("PRIVATE")
    script = (
        'ln -s "$2/private" out; ln -s "$2" folder; ln -s "$2/private" result.md; mkfifo pipe;'
        " echo in > real; ln -s real in; mkdir -p shut/x; chmod 0 shut"
    )
    async with thinking(tmp_path, agents={"a": sh(script)}) as live:
        body = await live.run(chain("a"))
        stored = await artifacts(live, body["missionId"])
    assert "'result.md' was not stored: it is a link out" in body["error"]
    assert (stored.keys(), stored["a/in"]) == ({"a/in", "a/real", "a/run.log"}, b"in\n")
    assert (leftovers(tmp_path), (tmp_path / "private").exists()) == ([], True)


async def test_it_gets_the_prompt_and_few_variables_and_must_both_exit_well_and_write(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("OTHER", "not for it")
    report = """curl -s "$(grep -o 'http.*' agentInfo.md)" -d '%s'; echo x > result.md"""
    agents = {
        "good": sh('echo "$1 ${OTHER:-} $OWN" > result.md', env={"OWN": "own"}),
        "silent": sh("true"),
        "bad": sh("echo x > result.md; echo Broken >&2; exit 3"),
        "honest": sh(report % json.dumps({"status": "failed", "message": "No can do"})),
        "absent": {"kind": "cli", "cli": "claude", "command": ["no-such-claude"]},
    }
    async with thinking(tmp_path, agents=agents) as live:
        assert contents(await live.run(chain("good")))["good"].endswith("in result.md.  own\n")
        causes = {"silent": "wrote no result.md", "bad": "status 3. Broken", "honest": "No can do"}
        for name, cause in causes.items():
            assert cause in (await live.run(chain(name)))["error"]
        with pytest.raises(ApiError, match="npm install -g @anthropic-ai/claude-code"):
            await live.run(chain("absent"))


async def test_a_timeout_ends_the_whole_tree_and_leaves_a_doubt(tmp_path):
    script = "echo part > part.txt; (setsid sleep 600 >/dev/null 2>&1 &); trap '' TERM; sleep 600"
    async with thinking(tmp_path, agents={"a": sh(script, timeout=1)}) as live:
        body = await live.run(chain("a"))
        assert "a/part.txt" in await artifacts(live, body["missionId"])
    assert (body["results"]["a"]["status"], body["in_doubt"], leftovers(tmp_path)) == (
        "timeout",
        1,
        [],
    )


async def test_only_so_many_run_at_once(tmp_path):
    script = 'while [ ! -e "$2/go" ]; do sleep 0.05; done; echo x > result.md'
    async with thinking(tmp_path, agents={"a": sh(script, concurrency=2)}) as live:
        missions = [await live.begin(chain("a")) for _ in range(5)]
        await eventually(lambda: len({one.info["cwd"] for one in working_in(tmp_path)}) == 2)
        await asyncio.sleep(0.3)
        assert len(list(tmp_path.glob(".missionlog/workspaces/*"))) == 2
        (tmp_path / "go").touch()
        assert [(await live.rest(one))["status"] for one in missions] == ["completed"] * 5


async def test_five_thousand_files_through_three_steps_are_stored_once(tmp_path):
    files = attached({f"part{n % 50}/{n}.txt": f"file {n}" for n in range(5_000)})
    agents = dict.fromkeys("abc", sh('find . -name "*.txt" | wc -l > result.md'))
    async with thinking(tmp_path, agents=agents) as live:
        body = await live.run(chain(*"abc", files=files))
        [(blobs,)] = live.scribe._log.store._all("SELECT count(*) FROM content")
        assert len(await artifacts(live, body["missionId"])) == 6
    assert (contents(body), blobs < 5_010) == (dict.fromkeys("abc", "5000\n"), True)


ASKER = """
import json, os, signal, sys, time, urllib.request as http
def ask(text):
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": text}]})
    return http.urlopen(sys.argv[1] + "/chat/completions", body.encode()).read()
again = os.path.exists(sys.argv[2])
answers = [ask(f"It is {time.strftime('%F %T')}, call {time.time_ns() // 10**6}"), ask(f"{again}")]
if not again:
    open(sys.argv[2], "w")
    os.kill(os.getpid(), signal.SIGKILL)
open("result.md", "wb").write(b"".join(answers))
"""


async def test_a_rerun_is_answered_from_the_log_until_it_departs(tmp_path):
    async with scripted(lambda _: f"Reply {len(model.requests)}") as model:
        command = [sys.executable, "-c", ASKER, model.url, str(tmp_path / "ran")]
        async with thinking(tmp_path, agents={"a": {"kind": "cli", "command": command}}) as live:
            assert (await live.run(chain("a")))["status"] == "waiting"
            body = await live.settle("retry")
    assert [f"Reply {n}" in contents(body)["a"] for n in (1, 2, 3)] == [True, False, True]
    assert (len(model.requests), body["spent"]["tokens"]) == (3, 3_300)


@pytest.mark.parametrize(
    ("end", "more", "runs", "status"),
    [
        ("exit 1", {}, 1, "failed"),
        ("true", {}, 1, "failed"),
        ("kill -SEGV $$", {}, 1, "waiting"),
        ("exit 1", {"repeatable": True}, 2, "failed"),
    ],
)
async def test_a_command_runs_again_only_if_it_is_repeatable(tmp_path, end, more, runs, status):
    own = sh(f'echo ran >> "$2/runs"; {end}', retries=1, **more)
    async with thinking(tmp_path, agents={"a": own}) as live:
        assert (await live.run(chain("a")))["status"] == status
    assert (tmp_path / "runs").read_text() == "ran\n" * runs
