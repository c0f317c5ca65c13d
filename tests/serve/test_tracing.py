"""The real commands against otel-tui, which receives with the OpenTelemetry Collector's code."""

import os
import pty
import re
import select
import socket
import subprocess
import termios
from contextlib import contextmanager
from pathlib import Path

import pytest
from project import Project, until
from receiving import ENDPOINT
from thinkers import free_port

PROGRAM = Path(__file__).parents[1] / "receiver/bin/otel-tui"
TOKEN = "the-token-of-the-receiver"
_CONTROL = re.compile(r"\x1b(\[[0-9;?>]*[a-zA-Z]|\(B)|\s")


class Viewer:
    def __init__(self, terminal):
        self._terminal, self._drawn = terminal, b""

    def press(self, key):
        os.write(self._terminal, key)

    def shows(self, text):
        while select.select([self._terminal], [], [], 0)[0]:
            self._drawn += os.read(self._terminal, 1 << 16)
        return _CONTROL.sub("", text) in _CONTROL.sub("", self._drawn.decode(errors="replace"))

    def await_text(self, *texts):
        until(lambda: all(map(self.shows, texts)), 30)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def viewing(port):
    if not PROGRAM.exists():
        pytest.skip("It needs otel-tui: run tests/install-receiver.")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (70, 260))
    ports = ["--host", "127.0.0.1", "--http", str(port), "--grpc", str(free_port())]
    with subprocess.Popen(
        ["setsid", "--ctty", PROGRAM, *ports, "--disable-internal-metrics"],
        env={"PATH": os.defpath, "TERM": "xterm", "LANG": "C.UTF-8", "AUTH_TOKEN": TOKEN},
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    ) as child:
        try:
            viewer = Viewer(ours)
            until(lambda: viewer.shows("Traces") and listens(port))
            yield viewer
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.ray
def test_a_run_flushes_its_spans_and_trace_sends_them_again(tmp_path):
    project, port = Project(tmp_path), free_port()
    (tmp_path / ".env").write_text(
        f"{ENDPOINT}=http://127.0.0.1:{port}\nOTEL_SERVICE_NAME=shouting\n"
        f"OTEL_EXPORTER_OTLP_HEADERS=authorization=Bearer%20{TOKEN}\n"
    )
    with viewing(port) as viewer:
        mission = project.json("run", "--agent", "shout", "hello")["missionId"]
        viewer.await_text("shouting", "invoke_workflow")
        viewer.press(b"\r")
        viewer.await_text("invoke_agent shout", f"missionlog.mission.id: {mission}")
    with viewing(port) as viewer:
        sent = project.json("trace", mission[:8])
        assert (sent["missionId"], sent["spans"], sent["rejected"]) == (mission, 2, 0)
        viewer.await_text(f"shouting ({sent['traceId']})", "span count: 2")
        project.environment["OTEL_EXPORTER_OTLP_HEADERS"] = "authorization=Bearer%20wrong"
        refused = project.command("trace", mission)
    assert (refused.returncode, "answered 401" in refused.stderr) == (1, True)


@pytest.mark.ray
def test_a_run_ends_though_the_receiver_hangs_and_the_next_start_makes_up(tmp_path):
    project = Project(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        port = mute.getsockname()[1]
        project.environment |= {
            ENDPOINT: f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",
            "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{TOKEN}",
        }
        assert project.json("run", "--agent", "shout", "hello")["status"] == "completed"
    with viewing(port) as viewer, project.up():
        viewer.await_text("invoke_workflow", "span count: 2")


def test_bad_variables_are_bad_usage(tmp_path):
    project = Project(tmp_path)
    unset = project.command("trace", "abc")
    project.environment |= {ENDPOINT: "http://127.0.0.1:1", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    unsupported = project.command("up", "--port", "0")
    assert (unset.returncode, ENDPOINT in unset.stderr) == (2, True)
    assert (unsupported.returncode, "http/protobuf" in unsupported.stderr) == (2, True)
