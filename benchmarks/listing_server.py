"""An MCP server on standard input and output that lists the tools in a JSON file, two hundred to a page.

A call echoes its arguments. The tests also use the tool names `hang`, `die`, `fail`, `grow` and `stamp`.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

PAGE = 200


def send(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name: str, arguments: Any, tools: list[Any]) -> dict[str, Any]:
    if name == "hang":
        time.sleep(3600)
    elif name == "die":
        sys.exit("Out of memory")
    elif name == "stamp":
        with open(arguments["path"], "a") as stamps:
            print(arguments["mark"], file=stamps)
    elif name == "grow":
        tools.append({"name": "sprout", "description": "Water the seedlings.", "inputSchema": {"type": "object"}})
        send(method="notifications/tools/list_changed")
    text = json.dumps(dict(os.environ) if name == "environment" else arguments)
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


def main(listing: Path) -> None:
    tools = json.loads(listing.read_text())
    with listing.with_suffix(".starts").open("a") as starts:
        print(os.getpid(), file=starts)
    for request in map(json.loads, sys.stdin):
        given, reply = request.get("params") or {}, {"id": request.get("id")}
        if request["method"] == "initialize":
            about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "listing", "version": "1"}}
            send(**reply, result=about | {"capabilities": {"tools": {"listChanged": True}}})
        elif request["method"] == "tools/list":
            end = int(given.get("cursor") or 0) + PAGE
            send(
                **reply, result={"tools": tools[end - PAGE : end], **({"nextCursor": str(end)} if tools[end:] else {})}
            )
        elif request["method"] == "tools/call":
            send(**reply, result=call(given["name"], given.get("arguments"), tools))
        elif "id" in request:
            send(**reply, error={"code": -32601, "message": "No such method"})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
