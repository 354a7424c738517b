"""What an MCP client must put before its model: Remit's tools, or the 527 of LiveMCPBench that stand behind them.

python benchmarks/front_door.py DATA

DATA holds livemcpbench/corpus.jsonl, whose tools are listed by stand-in servers that echo a call. Both listings are
fetched with the official client and counted alike: compact JSON, by Remit's estimate of four bytes a token. Then `find`
is asked for every tool, and `use` calls one. It fails if ours is not under the target or a tool is out of reach.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters, types
from retrieval import rows, serve_tools

from remit import Workspace
from remit.core.view import estimate_tokens

TARGET = 700
SERVER, TOOL, GIVEN = "yahoo-finance", "get_current_stock_price", {"symbol": "AAPL"}


async def listed(client: Client) -> list[types.Tool]:
    tools = list((page := await client.list_tools()).tools)
    while page.next_cursor:
        tools += (page := await client.list_tools(cursor=page.next_cursor)).tools
    return tools


def size(tools: list[types.Tool]) -> dict[str, int]:
    text = types.ListToolsResult(tools=tools).model_dump_json(exclude_none=True, by_alias=True)
    return {"tools": len(tools), "bytes": len(text.encode()), "tokens": estimate_tokens(text)}


async def said(client: Client, tool: str, **arguments: object) -> str:
    result = await client.call_tool(tool, arguments)
    return "\n".join(each.text for each in result.content if isinstance(each, types.TextContent))


async def finds(client: Client, name: str, query: str) -> bool:
    return f"\n- {name}(" in await said(client, "find", query=query)


async def measure(data: Path, folder: Path) -> bool:
    corpus = rows(data / "corpus.jsonl")
    about = {name: row["text"] for name, row in zip(serve_tools(folder, corpus), corpus, strict=True)}
    servers, theirs = json.loads((folder / "mcp.json").read_text())["mcpServers"], list[types.Tool]()
    for server in servers.values():
        async with Client(StdioServerParameters(**server)) as client:
            theirs += await listed(client)
    print("directly", json.dumps({"servers": len(servers)} | size(theirs)), flush=True)

    servers[SERVER]["remit"] = {"readOnly": [TOOL]}  # or the call would wait for the owner's approval
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    if problems := await Workspace(folder).library.index():
        sys.exit("\n".join(problems))
    arguments = ["-m", "remit", "mcp", "serve", "-w", str(folder)]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))) as client:
        ours = size(await listed(client)) | {"tokens of instructions": estimate_tokens(client.instructions or "")}
        print("through Remit", json.dumps(ours), flush=True)
        not_by_name = [name for name in about if not await finds(client, name, name)]
        missed = [name for name in not_by_name if not await finds(client, name, about[name])]
        echoed = json.dumps(GIVEN) in await said(client, "use", name=f"{SERVER}/{TOOL}", arguments=GIVEN)
    reached = {
        "found by name": len(about) - len(not_by_name),
        "only by description": [name for name in not_by_name if name not in missed],
        "not found": missed,
        "a call came back": echoed,
    }
    print("reached", json.dumps(reached))
    return ours["tokens"] < TARGET and not missed and echoed


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not asyncio.run(measure(Path(sys.argv[1], "livemcpbench"), Path(os.path.realpath(scratch)))))
