"""Whether the lens agent pays: the tools that a request is offered, with and without it, on a real model.

python benchmarks/second_stage.py DATA [MODEL] [QUERIES]
"""

import asyncio
import json
import os
import random
import re
import sys
import tempfile
import time
from pathlib import Path

from retrieval import hit_rate, rows, serve_tools

from remit import Event, Workspace
from remit.core.events import ContextAdded


async def offered(workspace: Workspace, text: str) -> list[str]:
    """The run is stopped once it is briefed."""
    names: list[str] = []

    def listener(update: object) -> None:
        if isinstance(update, Event) and isinstance(update.payload, ContextAdded):
            names.extend(name for piece in update.payload.pieces for name in re.findall(r"(?m)^- (.+?)\(", piece.text))
            task.cancel()

    task = asyncio.create_task(workspace.run(text, on=listener))
    await asyncio.wait([task])
    return names


async def main(folder: Path, data: str, model: str = "embedded", count: str = "40") -> None:
    ids = serve_tools(folder, rows(Path(data, "metatool", "corpus.jsonl")))
    queries = random.Random(1).sample(rows(Path(data, "metatool", "queries.jsonl")), int(count))
    async with Workspace(folder, model=model) as workspace:
        await workspace.library.index()
        await offered(workspace, "Warm up.")
        for stage in ("off", "briefs"):
            (folder / "remit.toml").write_text(f'[lens]\nsecond_stage = "{stage}"')
            began = time.perf_counter()
            found = [[ids.get(name, "") for name in await offered(workspace, query["text"])] for query in queries]
            seconds = round((time.perf_counter() - began) / len(queries), 2)
            print(stage, json.dumps({"right tool offered": hit_rate(found, queries), "seconds": seconds}), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(os.path.realpath(scratch)), *sys.argv[1:])) if sys.argv[1:] else sys.exit(__doc__)
