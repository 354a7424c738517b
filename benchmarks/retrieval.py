"""How often the right tool is among the first five, through Remit's own index with its default settings.

python benchmarks/retrieval.py DATA

DATA holds metatool/, livemcpbench/ and bfcl/, each with corpus.jsonl and queries.jsonl. Their tools are served by
MCP servers, and MetaTool's past uses are real runs of a scripted model.
"""

import asyncio
import json
import math
import os
import re
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from remit import ScriptedModel, Workspace, call
from remit.context import tool_selection
from remit.core.view import View

Row = dict[str, Any]
SMALL_TALK = ["hello", "thanks!", "how are you?", "ok, go on", "yes please", "who are you?", "good night", "never mind"]


def rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def serve_tools(folder: Path, corpus: list[Row]) -> dict[str, str]:
    """Writes the workspace. Returns the data set's id for each of its tools' names."""
    by_server = defaultdict(list)
    for row in corpus:
        schema = row.get("schema") or {}
        parameters = schema.get("inputSchema") or schema.get("parameters") or {"type": "object"}
        by_server[row.get("server", "tools")].append(
            {"name": row["name"], "description": row["text"], "inputSchema": parameters}
        )
    servers = {}
    for number, (name, tools) in enumerate(by_server.items()):
        (listing := folder / f".{number}.json").write_text(json.dumps(tools))
        servers[name] = {
            "command": sys.executable,
            "args": [str(Path(__file__).with_name("listing_server.py")), str(listing)],
        }
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    (folder / "remit.toml").write_text('[rules]\nallow = ["tools/*"]\n')
    return {f"{row.get('server', 'tools')}/{row['name']}": row["id"] for row in corpus}


def bm25(corpus: list[Row], queries: list[Row]) -> list[list[str]]:
    """The textbook baseline, over names and descriptions."""

    def words(text: str) -> list[str]:
        return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())

    documents = [Counter(words(f"{row['name']} {row['text']}")) for row in corpus]
    average = sum(each.total() for each in documents) / len(documents)
    holding = defaultdict(dict[str, float])
    for row, counts in zip(corpus, documents, strict=True):
        for word, count in counts.items():
            holding[word][row["id"]] = count / (count + 1.5 * (0.25 + 0.75 * counts.total() / average))
    found = []
    for query in queries:
        scores = Counter[str]()
        for word in set(words(query["text"])):
            rarity = math.log(1 + (len(corpus) - len(holding[word]) + 0.5) / (len(holding[word]) + 0.5))
            scores.update({name: rarity * weight for name, weight in holding[word].items()})
        found.append([name for name, _ in scores.most_common(5)])
    return found


def hit_rate(found: list[list[str]], queries: list[Row]) -> float:
    hits = [bool(set(names) & set(query["relevant"])) for names, query in zip(found, queries, strict=True)]
    return round(100 * sum(hits) / len(hits), 1)


async def searched(workspace: Workspace, ids: dict[str, str], queries: list[Row]) -> list[list[str]]:
    await workspace.library.find("", "tool")
    found = [await workspace.library.find(query["text"], "tool", 5, fresh=False) for query in queries]
    return [[ids.get(hit.item.name, "") for hit in hits] for hits in found]


def offered(workspace: Workspace, ids: dict[str, str], texts: list[str]) -> list[list[str]]:
    finder = workspace._runtime.searcher(workspace.folder)
    return [
        [ids.get(hit.item.name, "") for hit in tool_selection.choose_candidates(finder, text, "tool", 3)]
        for text in texts
    ]


async def measure(data: Path, folder: Path) -> dict[str, object]:
    corpus, queries = rows(data / "corpus.jsonl"), rows(data / "queries.jsonl")
    ids, workspace = serve_tools(folder, corpus), Workspace(folder)
    if problems := await workspace.library.index():
        sys.exit("\n".join(problems))
    found, shown = (
        await searched(workspace, ids, queries),
        offered(workspace, ids, [query["text"] for query in queries]),
    )
    figures: dict[str, object] = {
        "BM25": hit_rate(bm25(corpus, queries), queries),
        "Remit": hit_rate(found, queries),
        "Remit, odd queries": hit_rate(found[1::2], queries[1::2]),
        "offered unasked": hit_rate(shown, queries),
        "lines offered": round(sum(map(len, shown)) / len(shown), 1),
        "small talk with an offer": f"{sum(map(bool, offered(workspace, ids, SMALL_TALK)))} of {len(SMALL_TALK)}",
    }
    if (data / "past_uses.jsonl").exists():
        names = {own: name for name, own in ids.items()}
        async with workspace:
            for use in rows(data / "past_uses.jsonl"):

                def script(view: View, name: str = names[use["relevant"][0]]) -> Any:
                    return "Done." if len(view.messages) > 1 else call("use", name=name, arguments={})

                await workspace.run(use["text"], model=ScriptedModel(script))
        await workspace.library.index()
        found = await searched(workspace, ids, queries)
        figures |= {
            "after past uses": hit_rate(found, queries),
            "after, odd queries": hit_rate(found[1::2], queries[1::2]),
        }
    return figures


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for name in sys.argv[2:] or ("metatool", "livemcpbench", "bfcl"):
        with tempfile.TemporaryDirectory() as scratch:
            print(
                name,
                json.dumps(asyncio.run(measure(Path(sys.argv[1], name), Path(os.path.realpath(scratch))))),
                flush=True,
            )
