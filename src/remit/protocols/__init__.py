"""Servers through which other programs use Remit: MCP, A2A and ACP."""
