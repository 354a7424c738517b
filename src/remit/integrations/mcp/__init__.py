"""The MCP client. Its library is slow to import, so only `connection` and `oauth` import it, when needed."""
