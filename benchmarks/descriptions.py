"""Tune the descriptions of MetaTool's tools, as skills, and count how often the right one is then found first.

python benchmarks/descriptions.py DATA [--skills N]

The cases are DATA/metatool/past_uses.jsonl. The queries that are counted are others, which no evolution sees. No run
uses a skill, so the index learns nothing from use. With so few cases each patch waits, and the script accepts it.
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

from retrieval import Row, rows

from remit import Workspace
from remit.core.updates import ignore
from remit.evolve import confidence
from remit.store.formats import forms


def firsts(workspace: Workspace, queries: list[Row]) -> list[bool]:
    (finder := workspace._runtime.searcher(workspace.path)).complete(ignore)
    return [finder.search(each["text"], ("skill",), 1)[0].item.name in each["relevant"] for each in queries]


async def measure(root: Path, data: Path, most: int | None) -> Row:
    corpus, uses, queries = (rows(data / f"{name}.jsonl") for name in ("corpus", "past_uses", "queries"))
    asked = {each["text"] for each in queries}
    names = {each["id"]: each["name"].replace("&", "-") for each in corpus}
    queries = [each | {"relevant": [names[name] for name in each["relevant"]]} for each in queries]
    for tool in corpus:
        (folder := root / "skills" / names[tool["id"]]).mkdir(parents=True)
        (folder / "SKILL.md").write_bytes(
            forms.to_markdown({"name": folder.name, "description": tool["text"]}, "Do it.")
        )
        own = (each["text"] for each in uses if tool["id"] in each["relevant"] and each["text"] not in asked)
        (folder / "cases.jsonl").write_text("".join(json.dumps({"input": text}) + "\n" for text in own))
    workspace, verdicts, began = Workspace(root), Counter[str](), time.monotonic()
    before = firsts(workspace, queries)
    for name in list(names.values())[:most]:
        done = await workspace.evolution.evolve(f"skill:{name}", proposer="examples", wishes={"description": True})
        verdicts[done.verdict] += 1
        if done.record and done.record.patch and done.verdict == "waiting":
            workspace.oversight.accept(done.record.patch)
    after = firsts(workspace, queries)
    won, lost, chance = confidence.paired(before, after)
    figures = {"queries": len(queries), "before": sum(before) / len(queries), "after": sum(after) / len(queries)}
    return figures | {
        "won": won,
        "lost": lost,
        "chance": chance,
        **verdicts,
        "seconds": round(time.monotonic() - began),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--skills", type=int, help="tune only the first so many")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(asyncio.run(measure(Path(scratch), options.data / "metatool", options.skills))))
