"""Time what must not slow down as a run or a journal grows.

python benchmarks/growth.py steps [--steps 1000]
python benchmarks/growth.py journal [--events 1000000] [--keep DIR]

`steps` makes one long run of reads, writes and edits on a scripted model in this process, so that sending the model its
input is left out. `journal` times commands, from start to exit, over a thousand events and over many. Its journals are
made as those of console.py are, and a folder that was kept is used again.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import mean, median
from typing import Any

from console import multiply, samples
from scripted_server import Server, tool
from showroom import furnished

from remit import ScriptedModel, Status, Workspace, call

SAMPLED = 30  # steps at each end of the run
COMMANDS = """run hello; run Write it down; undo; runs; show; context; replay; resume; why notes/lease.md; approvals;
    patches; actions; notices; triggers; tasks; agents; skills; cases; evolve; history skills/quote/SKILL.md;
    find lease; memory; run /remember The door is green.; budget; cost; stats; trust notes/lease.md; tidy; health"""


def steps(root: Path, count: int) -> dict[str, float]:
    times: list[float] = []

    def script(view: object) -> Any:
        times.append(time.perf_counter())
        path = f"work/{(step := len(times) - 1) // 3}.md"
        turns = call("write", path=path, content=f"Part {step}\n"), call("read", path=path)
        return (*turns, call("edit", path=path, old="Part", new="Piece"))[step % 3] if step < count else "Done."

    model = ScriptedModel(script, window=1_000_000, keeps_views=False)  # nothing is compacted away
    (root / "remit.toml").write_text(f"[limits]\nsteps = {count + 1}\n[budget]\nrun_tokens = 1_000_000_000\n")
    run = Workspace(root, model=model, folder=root).run_sync("Write the parts")
    assert run.status is Status.DONE and all(each.result.outcome == "ok" for each in run.call_states), run.reason
    gaps = [1000 * (later - earlier) for earlier, later in pairwise(times)][3:]  # each tool's first use imports
    first, last = (mean(median(end[kind::3]) for kind in range(3)) for end in (gaps[:SAMPLED], gaps[-SAMPLED:]))
    return {"first_ms": round(first, 1), "last_ms": round(last, 1), "ratio": round(last / first, 2)}


async def build(root: Path, events: int) -> None:
    workspace, _ = await furnished(root)
    (root / "remit.toml").write_text('timezone = "UTC"\n')
    found, journal = await samples(workspace), workspace._runtime.journal
    per_run = sum(weight * len(each[0]) for each, weight in found) / sum(
        weight * sum(event[2] == "started" for event in each[0]) for each, weight in found
    )
    multiply(journal, found, int((events - journal.last()[0]) / per_run))
    print(f"{journal.last()[0]:,} events in {root}", file=sys.stderr)


def answer(request: dict[str, Any]) -> Any:
    last = request["messages"][-1]
    writes = last["role"] == "user" and last["content"].endswith("Write it down")
    return tool("write", path="work/down.md", content=str(time.time())) if writes else "Done."


def journal(folder: Path, events: int) -> dict[str, Any]:
    """Each command's best of three, after a round in which whatever is derived from the journal catches up."""
    roots = [folder / str(size) / "shop" for size in (1000, events)]
    for root in roots:
        if not root.exists():
            asyncio.run(build(root, int(root.parent.name)))
    commands = [" ".join(each.split()) for each in COMMANDS.split(";")]
    seconds: dict[str, list[list[float]]] = {command: [[], []] for command in commands}
    with Server(answer, window=128_000) as server:
        for _ in range(4):
            for command in commands:
                words = command.split(maxsplit=1) if command.startswith("run ") else command.split()
                for root, taken in zip(roots, seconds[command], strict=True):
                    began = time.perf_counter()
                    done = subprocess.run(
                        [sys.executable, "-m", "remit", *words, "-w", str(root)],
                        cwd=root,
                        env=os.environ | server.environment,
                        stdin=subprocess.DEVNULL,
                        capture_output=True,
                        text=True,
                    )
                    taken.append(time.perf_counter() - began)
                    assert done.returncode in (0, 3, 4), f"{command}: {done.stderr}"
    return {
        command: {"few": round(min(few[1:]), 2), "many": round(min(many[1:]), 2), "first": round(many[0], 2)}
        for command, (few, many) in seconds.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("steps", "journal"))
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        print(json.dumps(steps(folder, options.steps) if options.what == "steps" else journal(folder, options.events)))


if __name__ == "__main__":
    main()
