"""Add, change and remove the MCP servers in a workspace's mcp.json."""

import json
from typing import Any

from remit.core.errors import UsageError
from remit.integrations.mcp import mcp_config
from remit.store.formats.merge import diff
from remit.store.fs.layout import Layout


def require_free_name(layout: Layout, name: str) -> None:
    if name in mcp_config.entries(layout.servers):
        raise UsageError(f'There is already a server "{name}". Remove it first.')


def require_usable(layout: Layout, name: str) -> None:
    if name not in mcp_config.load(layout.servers).servers:
        raise _no_such_server(name)


def add(layout: Layout, name: str, entry: dict[str, Any]) -> None:
    try:
        mcp_config.parse(name, entry)
    except UsageError as error:
        raise UsageError(f"Cannot add that server: {error}.") from error
    mcp_config.put(layout.servers, name, entry)


def remove(layout: Layout, name: str) -> None:
    if name not in mcp_config.entries(layout.servers):
        raise _no_such_server(name)
    mcp_config.put(layout.servers, name, None)


def set_trust(layout: Layout, name: str, *, read_only: list[str] | None, trust: str | None) -> None:
    """Record which of a server's tools only read, and how far its results are trusted. None leaves one as it is."""
    entry = mcp_config.entries(layout.servers)[name]
    ours = dict(entry.get("remit", {}))
    if read_only is not None:
        ours["readOnly"] = read_only
    if trust:
        ours["trust"] = trust.upper()
    mcp_config.put(layout.servers, name, entry | {"remit": ours})


def tool_diff(name: str, versions: tuple[Any, Any]) -> str:
    """Compare a tool's old and new description and schema, as `Library.held` returns them."""
    old, new = (f"{text}\n{json.dumps(schema, indent=1, ensure_ascii=False)}".encode() for text, schema in versions)
    return diff(name, old, new)


def _no_such_server(name: str) -> UsageError:
    return UsageError(f'There is no server "{name}". `remit mcp list` lists them.')
