"""The MCP server of the format 3 fixtures. It writes the ledger in its working directory."""

from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

shop = MCPServer("shop", log_level="CRITICAL")


def append_to_ledger(line):
    with Path("ledger.txt").open("a") as ledger:
        ledger.write(f"{line}\n")


@shop.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
async def look(item: str):
    append_to_ledger(f"look {item}")
    raise ToolError(f"{item} is sold out")


@shop.tool(structured_output=False)
async def buy(item: str):
    append_to_ledger(f"buy {item}")
    return f"bought {item}"


shop.run()
