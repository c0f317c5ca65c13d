"""Thinking agents on real Ray: the commands, with and without a terminal."""

import os
import pty
import select
import subprocess
from contextlib import contextmanager

import pytest
from project import COMMAND
from scripted import call
from thinkers import shop_calls


@contextmanager
def terminal(project, *words):
    """Gives a function that waits for a text on the screen, and then types."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command, screen = ["setsid", "--ctty", "--wait", *COMMAND, *words], bytearray()

    def expect(text, typed=""):
        while (at := screen.find(text.encode())) < 0:
            assert select.select([ours], [], [], 60)[0], screen.decode()
            screen.extend(os.read(ours, 4096))
        del screen[: at + len(text.encode())]
        os.write(ours, typed.encode())

    with subprocess.Popen(command, cwd=project.folder, env=project.environment, **streams) as child:
        try:
            yield expect
            assert child.wait(30) == 0
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


def buyer(request):
    last = request.body["messages"][-1]
    bought = call("shop__buy", item=last["content"])
    return bought if last["role"] == "user" else f"Result {last['content'][:40]}."


@pytest.mark.ray
def test_chat_and_run_ask_in_the_terminal(live, model):
    model.script = buyer
    with terminal(live, "chat") as expect:
        expect("> ", "모자\n")
        expect('wants to call shop.buy {"item": "모자"}')
        expect("Approve?", "no too dear\n")
        expect("Result Error: A person denied")
        expect("> ", "cap\n")
        expect("Approve?", "s\n")
        expect("Result {")
        expect("> ", "pen\n")
        expect("Result {")
        expect("> ", "\x04")
    assert "too dear" in model.requests[1].text
    with terminal(live, "run", "--agent", "chat", "bag") as expect:
        expect("Approve?")
        live.invoke_json("approve", live.invoke_json("approvals")["approvals"][0]["id"])
        expect("answered elsewhere")
        expect("2,200 tokens")
    assert shop_calls(live.folder) == ["buy cap", "buy pen", "buy bag"]


def test_with_no_terminal_the_commands_leave_it_waiting(live, model):
    model.script = buyer
    body = live.json("chat", "car", status=3)
    assert 'wants to call shop.buy {"item": "car"}' in live.invoke("approvals").stdout
    live.invoke_json("deny", body["missionId"][:8])
    assert "denied" in live.client.results(body["missionId"], 30)["results"]["answer"]["content"]
    model.script = lambda request: f"Turn {request.replies + 1}"
    piped = live.command("chat", "--session", body["session_id"][:8], input="a\n\nb\n")
    assert (piped.stdout, piped.returncode) == ("Turn 2\nTurn 3\n", 0)
    assert "samples.show_chart" in live.invoke("tools").stdout
    assert live.invoke("call", "samples.add", '{"a": 42, "b": 58}').stdout == "100\n"
    mistakes = (["samples.ad"], ["nothing"], ["samples.add", "[1]"], ["shop.buy", '{"item": "x"}'])
    assert [live.invoke("call", *words).returncode for words in mistakes] == [2, 2, 2, 3]
    [approval] = live.client.approvals()["approvals"]
    live.invoke_json("deny", approval["id"])
