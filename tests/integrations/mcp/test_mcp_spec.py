"""What the MCP specification lets a server on HTTP do, and the library's own server does not."""

import json
from contextlib import asynccontextmanager

import pytest
from servers import Recording

from remit.core.errors import ToolError
from remit.integrations.mcp.connection import Connection
from remit.integrations.mcp.mcp_config import Server
from remit.store.fs.layout import Layout

REGION = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
FIRST, SECOND = {"name": "query", "inputSchema": REGION}, {"name": "more", "inputSchema": {"type": "object"}}


class Modern(Recording):
    """`pages` has the tools and the next cursor for each cursor. Every answer is one server-sent event."""

    pages, text = {None: ([FIRST, {"name": 5}], None)}, "ok"

    def answer(self, path, headers, body):
        request = json.loads(body or "{}")
        method, cursor = request.get("method"), request.get("params", {}).get("cursor")
        result, cached = None, {"ttlMs": 0, "cacheScope": "private"}
        if method == "server/discover":
            result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **cached}
        elif method == "tools/list" and cursor in self.pages:
            tools, following = self.pages[cursor]
            result = {"tools": tools, **cached} | ({} if following is None else {"nextCursor": following})
        elif method == "tools/call":
            self.requests.append(headers.get("Mcp-Param-Region"))
            if self.statuses:
                return self.statuses.pop(0), b"No", {"Retry-After": "17"}
            result = {"content": [{"type": "text", "text": self.text}]}
        refusal = {"error": {"code": -32602, "message": "Invalid"}}
        outcome = {"result": result | {"resultType": "complete"}} if result else refusal
        event = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **outcome})
        return 200, f"data: {event}\n\n".encode(), {"Content-Type": "text/event-stream"}


@asynccontextmanager
async def connected(root):
    with Modern() as server:
        connection = Connection("web", Server(url=server.url, headers={"Authorization": "Bearer x"}), Layout(root))
        try:
            yield server, connection
        finally:
            await connection.close()


def query(client):
    return client.call_tool("query", {"region": "north"})


async def test_an_empty_cursor_is_followed_and_harms_nothing_where_it_means_the_end(root):
    async with connected(root) as (server, connection):
        for after, tools in (({"": ([SECOND], None)}, [FIRST, SECOND]), ({"": ([FIRST], "")}, [FIRST]), ({}, [FIRST])):
            server.pages = {None: ([FIRST], "")} | after
            assert (await connection.lists())["tools"] == tools


async def test_arguments_are_repeated_in_headers_and_an_answer_may_be_large(root):
    async with connected(root) as (server, connection):
        server.text = "x" * 3_000_000
        await connection.lists()
        assert (len((await connection.request(query)).content[0].text), server.requests) == (3_000_000, ["north"])


async def test_a_tool_that_asks_for_a_header_wrongly_is_left_out_with_a_warning(root):
    spaced = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "My Region"}}}
    async with connected(root) as (server, connection):
        server.pages = {None: ([{"name": "spaced", "inputSchema": spaced}, FIRST], None)}
        found = await connection.lists()
    assert found["tools"] == [FIRST] and "'spaced' is left out" in found["warnings"][0]


async def test_a_status_is_named_and_a_gateways_error_leaves_doubt(root):
    expected = {401: r"401\. Check its headers", 429: r"429\. .*wait of 17 s\.$", 504: r"504\..*may or may not"}
    async with connected(root) as (server, connection):
        for status, said in expected.items():
            server.statuses = [status]
            with pytest.raises(ToolError, match=said):
                await connection.request(query)
        assert len(server.requests) == 3
