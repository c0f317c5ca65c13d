"""A replay's process. It reads the settings and the recording, and writes the report."""

import asyncio
import json
import os
import pickle
import socket
import sys
from pathlib import Path
from typing import Any

from ..web.environment import proxied
from .rehearsal import replay
from .timeless import Timeless


def _refuse_hosts(event: str, arguments: tuple[Any, ...]) -> None:
    sends = event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX
    if sends or event in ("socket.getaddrinfo", "socket.gethostbyname"):
        raise ConnectionRefusedError("A replay contacts no host. Put this in ctx.call or ctx.http.")


settings, recording = pickle.load(sys.stdin.buffer)
report = Path(sys.argv[1])
os.environ.update(proxied("http://127.0.0.1:0"))  # for child processes
os.environ.update(LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false")
sys.addaudithook(_refuse_hosts)
asyncio.set_event_loop(loop := Timeless())
report.write_text(json.dumps(loop.run_until_complete(replay(recording, settings))))
os._exit(0)  # the agents' threads may still run
