"""MCP tools: the connections to their servers, and a step's journaled and approved use of them."""
