"""A user's folder with settings and agents, driven by the real command line on real Ray."""

import io
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil
from missionlog.gateway import Client
from missionlog.serve import cli

COMMAND = [sys.executable, "-m", "missionlog.serve"]


def until(condition, seconds=90):
    """For what happens outside the log, where there is no event to wait for."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.02)
    return found


def parse_json_output(process, expected_status):
    assert process.returncode == expected_status, process.stderr
    return json.loads(process.stdout)


class Project:
    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(Path(__file__).parent / "crew", folder, dirs_exist_ok=True)
        self.environment = {**os.environ, "TEST_PROJECT": str(folder)}

    def command(self, *words, before=(), **options):
        return subprocess.run(
            [*before, *COMMAND, *words],
            **{"cwd": self.folder, "env": self.environment, **options},
            capture_output=True,
            text=True,
        )

    def json(self, *words, status=0):
        return parse_json_output(self.command(*words, "--json"), status)

    def invoke(self, *arguments):
        """Like `command`, but in this process, which saves a second of imports.

        Not for an async test, nor for a command that starts Ray, reads standard input or lets a
        child process print.
        """
        stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in range(2))
        with (
            chdir(self.folder),
            patch.dict(os.environ, self.environment, clear=True),
            patch.multiple(sys, argv=["missionlog", *arguments], stdout=stdout, stderr=stderr),
            patch("signal.signal"),  # the process-wide settings of `main` must not reach pytest
            patch("gc.set_threshold"),
        ):
            try:
                status = cli.main()
            except SystemExit as system_exit:
                status = system_exit.code
        output = (stream.detach().getvalue().decode() for stream in (stdout, stderr))
        return subprocess.CompletedProcess(arguments, status or 0, *output)

    def invoke_json(self, *arguments, status=0):
        return parse_json_output(self.invoke(*arguments, "--json"), status)

    @contextmanager
    def up(self, *options):
        with subprocess.Popen(
            [*COMMAND, "up", "--port", "0", "--json", *options],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
        ) as self.server:
            try:
                self.url = json.loads(self.server.stdout.readline())["url"]
                token = (self.folder / ".missionlog/token").read_text().strip()
                with Client(self.url, token) as self.client:
                    yield self
            finally:
                self.server.terminate()

    def processes(self):
        """All that were started for this folder, even those whose parent has died."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("TEST_PROJECT") == str(self.folder)
        ]

    def acts(self, mission):
        path = self.folder / f"{mission}.acts"
        return path.read_text().split() if path.exists() else []

    def release(self, mission):
        (self.folder / f"{mission}.go").touch()
