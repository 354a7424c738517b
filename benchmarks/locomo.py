"""Turn recall@10 on LoCoMo, with the real embedding model and no language model.

python benchmarks/locomo.py DATA
"""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

from remit import ScriptedModel, Workspace

Row = dict[str, Any]
K = 10


def rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def sessions(turns: list[Row]) -> list[tuple[datetime, list[Row]]]:
    found = [list(each) for _, each in groupby(turns, key=lambda turn: turn["id"].partition(":")[0])]
    return [(datetime.strptime(each[0]["date"], "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC), each) for each in found]


def line(turn: Row) -> str:
    return f"{turn['name']}: {' '.join(turn['text'].split())}"


async def as_conversations(folder: Path, turns: list[Row], questions: list[str]) -> list[list[str]]:
    """Each session is a conversation that really runs, with a scripted model saying every second turn."""
    (folder / "remit.toml").write_text('timezone = "UTC"\n[search]\nmodel = "none"\n')
    ids = {}
    async with Workspace(folder) as workspace:
        for time, session in sessions(turns):
            workspace._runtime.clock, run = lambda time=time: time, None
            for at in range(0, len(session), 2):
                pair = session[at : at + 2]
                run = await workspace.run(line(pair[0]), after=run, model=ScriptedModel(map(line, pair[1:])))
                ids |= {(run.id, side): turn["id"] for side, turn in enumerate(pair, 1)}
        (folder / "remit.toml").write_text('timezone = "UTC"\n')
        assert not await workspace.library.index()
        found = (workspace.memory.search(each, K, fresh=not place) for place, each in enumerate(questions))
        return [[ids[hit.item.name, hit.item.line] for hit in hits] for hits in found]


def as_notes(folder: Path, turns: list[Row], questions: list[str]) -> list[list[str]]:
    """A dated note for each session and a paragraph for each turn, searched from the command line."""
    (folder / "memory").mkdir()
    ids = {}
    for number, (time, session) in enumerate(sessions(turns), 1):
        name = f"memory/{time.date()}-{number}.md"
        (folder / name).write_text("\n\n".join([f"# {session[0]['date']}", *map(line, session)]), "utf-8")
        ids |= {(name, 3 + 2 * place): turn["id"] for place, turn in enumerate(session)}
    remit, quiet = (
        [sys.executable, "-m", "remit", "-w", str(folder)],
        {"cwd": folder, "capture_output": True, "check": True},
    )
    subprocess.run([*remit, "index"], **quiet)
    out = subprocess.run(
        [*remit, "find", "-", "--kind", "note", "-k", str(K), "--json"], input="\n".join(questions).encode(), **quiet
    )
    return [[ids[hit["name"], hit["line"]] for hit in json.loads(each)] for each in out.stdout.splitlines()]


def main(data: Path) -> None:
    turns, queries = rows(data / "locomo/corpus.jsonl"), rows(data / "locomo/queries.jsonl")
    recalls: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for scope in dict.fromkeys(turn["scope"] for turn in turns):
        own, asked = ([each for each in listed if each["scope"] == scope] for listed in (turns, queries))
        questions = [" ".join(each["text"].split()) for each in asked]
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
            found = {
                "conversations": asyncio.run(as_conversations(Path(one), own, questions)),
                "notes": as_notes(Path(other), own, questions),
            }
        for way, hits in found.items():
            recalls[way][scope] = [
                len({*q["relevant"]} & {*got}) / len({*q["relevant"]}) for q, got in zip(asked, hits, strict=True)
            ]
            print(scope, way, f"{100 * statistics.mean(recalls[way][scope]):.1f}", file=sys.stderr)
    for way, by_scope in recalls.items():
        for label, lists in (("all", list(by_scope.values())), ("the last two", list(by_scope.values())[-2:])):
            print(way, label, f"{100 * statistics.mean(each for found in lists for each in found):.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
