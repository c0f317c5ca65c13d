"""The real coding CLIs, with a dummy key and the scripted server as their model."""

import psutil
from scripted import call
from thinkers import node_program

KEY = "a-dummy-key-for-the-tests"
TOOLS = {
    "claude": {"read": "Read", "write": "Write", "shell": "Bash"},
    "gemini": {"read": "read_file", "write": "write_file", "shell": "run_shell_command"},
}


def agent(cli, model, **more):
    if cli == "claude":
        env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
        env["CLAUDE_CODE_MAX_RETRIES"] = "2"
    else:
        env = {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": model.url}
    name = "claude-sonnet-5" if cli == "claude" else "gemini-3.8-flash"
    return {
        "kind": "cli",
        "cli": cli,
        "command": [node_program(cli)],
        "model": name,
        "env": env,
    } | more


def read(cli, name):
    return call(TOOLS[cli]["read"], file_path=name)


def write(cli, name, content, text=""):
    return call(TOOLS[cli]["write"], text, file_path=name, content=content)


def shell(cli, command):
    return call(TOOLS[cli]["shell"], command=command)


def job(cli, result="The result."):
    return [read(cli, "mission.md"), write(cli, "result.md", result, "I will write it."), "Done."]


def working_in(folder):
    """The processes whose working folder lies in this one's workspaces."""
    return [
        process
        for process in psutil.process_iter(["cwd"])
        if (process.info["cwd"] or "").startswith(str(folder / ".missionlog/workspaces"))
    ]


def leftovers(folder):
    return working_in(folder) + list(folder.glob(".missionlog/workspaces/*"))


async def artifacts(live, mission):
    files = (await live.client.files(mission))["files"]
    return {f"{one['step']}/{one['name']}": await live.client.content(one["blob"]) for one in files}
