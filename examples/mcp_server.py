"""Serves the sample tools over HTTP, so that there is a server to try an MCP URL on."""

import argparse
import contextlib

from missionlog.actors.settings import load
from missionlog.actors.tools import samples
from missionlog.actors.tools.host import Host
from missionlog.actors.tools.settings import ToolSettings

parser = argparse.ArgumentParser(description="Serve the sample tools on loopback, with no token.")
parser.add_argument("port", nargs="?", type=int, default=9000)
parser.add_argument("--sse", action="store_true", help="speak SSE, not Streamable HTTP")
given = parser.parse_args()
server = samples.server(ToolSettings(builtin="samples"), Host.alone(load()))
print(f"http://127.0.0.1:{given.port}/{'sse' if given.sse else 'mcp'}", flush=True)
with contextlib.suppress(KeyboardInterrupt):
    server.run("sse" if given.sse else "streamable-http", host="127.0.0.1", port=given.port)
