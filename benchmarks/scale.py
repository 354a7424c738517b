"""Request size, search time, memory and indexing time as the library grows.

python benchmarks/scale.py DATA [SIZE ...]

Each skill is made from sentences of DATA/skills/library.jsonl, drawn with a fixed seed; the queries are MetaTool's.
Every size is measured in a fresh process, with an empty cache of embeddings.
"""

import asyncio
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from retrieval import rows

from remit import ScriptedModel, Workspace
from remit.models.local import download, embedder
from remit.store.config.settings import Search
from remit.store.formats.front_matter import parse

REQUEST = "Help me write a Dockerfile for my Python service"


def write_library(data: Path, folder: Path, size: int) -> None:
    real, chance = rows(data / "skills" / "library.jsonl"), random.Random(1)
    parsed = [parse(row["text"]) for row in real]
    sentences = [re.findall(r"[A-Z][\w ,'-]{30,120}\.", each.body) or ["Do it well."] for each in parsed]
    for number in range(size):
        source, name = number % len(real), f"{real[number % len(real)]['name']}-{number // len(real)}"
        about = f"{str(parsed[source].meta.get('description'))[:100]} {chance.choice(chance.choice(sentences))}"
        (folder / "skills" / name).mkdir(parents=True)
        text = f"---\nname: {name}\ndescription: {json.dumps(about)}\n---\n{chance.choice(sentences[source])}\n"
        (folder / "skills" / name / "SKILL.md").write_text(text, "utf-8")


async def measure(data: Path, size: int, folder: Path) -> dict[str, float]:
    write_library(data, folder, size)
    workspace, began = Workspace(folder, model=ScriptedModel(lambda view: "Done.")), time.process_time()
    workspace._runtime.searcher(folder).refresh(("skill",), lambda update: None)
    words = time.process_time() - began
    assert not await workspace.library.index()
    figures = {"words_cpu_s": words, "index_cpu_s": time.process_time() - began}
    times = []
    for query in rows(data / "metatool" / "queries.jsonl")[:300]:
        began = time.perf_counter()
        await workspace.library.find(query["text"], "skill", fresh=False)
        times.append(1000 * (time.perf_counter() - began))
    began = time.perf_counter()
    run = await workspace.run(REQUEST)
    return figures | {
        "search_ms": statistics.median(times),
        "search_p95_ms": statistics.quantiles(times, n=20)[-1],
        "run_s": time.perf_counter() - began,
        "request_tokens": run.usage.input_tokens,
        "memory_mb": psutil.Process().memory_info().rss / 1e6,
    }


def main(data: str, *sizes: str) -> None:
    if len(sizes) != 1:
        for size in sizes or ("1000", "10000", "100000"):
            subprocess.run([sys.executable, __file__, data, size], check=True)
        return
    embedder.download(Search().model, lambda update: None)
    models = download.folder_of(Search().model).parent
    with tempfile.TemporaryDirectory() as scratch:
        place = Path(os.path.realpath(scratch))
        (place / "cache" / "remit").mkdir(parents=True)
        (place / "cache" / "remit" / "models").symlink_to(models)
        os.environ |= {"XDG_CACHE_HOME": str(place / "cache"), "HOME": str(place / "home")}
        figures = asyncio.run(measure(Path(data), int(sizes[0]), place / "workspace"))
    print(sizes[0], json.dumps({name: round(value, 1) for name, value in figures.items()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
