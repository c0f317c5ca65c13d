"""Missionlog as an MCP server."""
