"""The chain as a proxy in front of an MCP server."""
