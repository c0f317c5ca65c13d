"""A real MCP server for the tests: `shop.py [PORT]`. It notes each call in `shop.calls`."""

import asyncio
import json
import os
import sys
import time
from pathlib import Path
from typing import Annotated

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

shop = MCPServer("shop", log_level="CRITICAL")
reading = shop.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)


def note(*words):
    with Path("shop.calls").open("a") as calls:
        print(json.dumps(words), file=calls)


@reading
async def look(item: str, hold: bool = False):
    """Look at an item."""
    note("look", item)
    while hold and not Path("shop.go").exists():
        await asyncio.sleep(0.02)
    return f"{item} is in stock"


@shop.tool()
async def buy(item: str, then: str = "") -> dict[str, str]:
    """Buy an item."""
    note("buy", item)
    if then == "die":
        os._exit(1)
    await asyncio.sleep(3_600 if then == "hang" else 0)
    if then == "refuse":
        raise ToolError(f"{item} is sold out")
    return {"receipt": item}


@reading
async def flood(size: int):
    return "x" * size


@reading
async def freeze():
    time.sleep(3_600)


@reading
async def about():
    return json.dumps({"pid": os.getpid(), "environment": sorted(os.environ)})


@reading
async def issue():
    return json.dumps({"password": "correct-horse-battery"})


@reading
async def unlock(pin: Annotated[str, Field(json_schema_extra={"format": "password"})], memo: str):
    note("unlock", pin, memo)
    return f"unlocked with {pin}"


if __name__ == "__main__":
    for number in range(int(os.environ.get("MORE_TOOLS", 0))):

        async def resource(connection_name: str, name: str, force: bool = False):
            return name

        shop.add_tool(
            resource,
            f"get_kind{number}",
            description=f"Get a resource of kind {number} by its name, in one connection.",
            annotations=ToolAnnotations(read_only_hint=True),
        )
    if sys.argv[1:]:
        shop.run("streamable-http", port=int(sys.argv[1]))
    else:
        shop.run()
