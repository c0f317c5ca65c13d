"""Compares, provisions and lists against the stand-in, with the commands that a user types."""

import os
import subprocess
import sys
import tempfile

from missionlog.examples.cloud.standin import PASSWORD, USERNAME, serving

COMMANDS = (
    "cloud compare --regions aws:us-east-1,azure:westus,gcp:us-central1 --min-vcpu 2",
    f"cloud provision --conn aws-seoul-config --min-vcpu 2{'' if sys.stdin.isatty() else ' --yes'}",
    "cloud provisions",
)

with serving() as cloud, tempfile.TemporaryDirectory() as folder:
    print("This is a stand-in for CB-Spider. No cloud is called, and all prices are made up.")
    cloud.fail("POST", "/vm", "InsufficientInstanceCapacity")  # so that a spare is tried
    own = {k: v for k, v in os.environ.items() if not k.startswith(("MISSIONLOG_", "INSIGHT_"))}
    own |= {"SPIDER_URL": cloud.url, "SPIDER_USERNAME": USERNAME, "SPIDER_PASSWORD": PASSWORD}
    for command in COMMANDS:
        print(f"\n$ missionlog {command}", flush=True)
        words = [sys.executable, "-m", "missionlog.serve", *command.split()]
        if status := subprocess.call(words, cwd=folder, env=own):
            sys.exit(status)
