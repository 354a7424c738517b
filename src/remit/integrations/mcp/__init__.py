"""The MCP client. Its library is slow to import, so only `connection` and `signing_in` do, and only when needed."""
