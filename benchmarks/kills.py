"""Kill `remit run` at seeded random points of a run, resume it, and check what was lost or repeated.

python benchmarks/kills.py [--kills 200] [--seed 1]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from scripted_server import Json, Line, Server, tool

from remit import Workspace

COMMANDS = 4
STEPS: list[Line] = [
    *(
        step
        for number in range(COMMANDS)
        for step in (
            tool("shell", command=f"sleep 0.02; echo {number} >> commands.log; sleep 0.02"),
            [tool("edit", path="edits.txt", old="end", new=f"{number} end"), tool("read", path="edits.txt")],
        )
    ),
    "Finished.",
]


def trial(folder: Path, step: int, delay: float) -> Counter[str]:
    """One run, killed `delay` seconds after the server is asked for that step. Counts what happened."""
    (folder / "remit.toml").write_text('[rules]\nallow = ["shell"]\n')
    (folder / "edits.txt").write_text("end")
    reached = threading.Event()

    def script(request: Json) -> Line:
        played = sum(message["role"] == "assistant" for message in request["messages"])
        if played == step:
            reached.set()
        return STEPS[played]

    with Server(script) as server:
        command, quiet = [sys.executable, "-m", "remit", "--json", "-w", str(folder)], subprocess.DEVNULL
        options = {"cwd": folder, "env": os.environ | server.environment, "stdin": quiet}

        def remit(*arguments: str) -> Json:
            return json.loads(subprocess.run([*command, *arguments], capture_output=True, **options).stdout)

        with subprocess.Popen([*command, "run", "Go."], stdout=quiet, stderr=quiet, **options) as process:
            assert reached.wait(120), "the run never reached the server"
            time.sleep(delay)
            process.kill()
        workspace = Workspace(folder)
        [run] = workspace.runs()
        before = workspace.events(run)
        tally = Counter({f"killed after {before[-1].payload.type}": 1, "kills": int(run.status == "interrupted")})
        # The server was sent each result only after it was recorded, so the journal must hold as many.
        sent = sum(message["role"] == "tool" for message in server.requests[-1]["messages"])
        tally["lost"] += sent > sum(event.payload.type == "finished" for event in before)
        result, skipped = remit("resume", run.id), []
        while result["status"] == "waiting":
            [approval] = workspace.approvals()
            skipped.append(approval.arguments["command"].split()[3])
            result = remit("reject", approval.id)

    ran = Counter((folder / "commands.log").read_text().split())
    edits = (folder / "edits.txt").read_text().split()[:-1]
    everything = [str(number) for number in range(COMMANDS)]
    tally["asked"] += len(skipped)
    tally["lost"] += workspace.events(run)[: len(before)] != before or bool(workspace.verify().problem)
    tally["repeated"] += max(ran.values()) > 1 or len(edits) > len(set(edits))
    tally["left undone"] += result["status"] != "done" or edits != everything or {*ran, *skipped} != set(everything)
    return tally


def measure(kills: int, seed: int, scratch: Path) -> Counter[str]:
    chance, tally = random.Random(seed), Counter[str]()
    while tally["kills"] < kills:  # a run that finishes first does not count
        folder = Path(tempfile.mkdtemp(dir=scratch))
        tally.update(trial(folder, chance.randrange(len(STEPS)), chance.uniform(0, 0.08)))
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        result = measure(given.kills, given.seed, Path(place))
    print(json.dumps(result, indent=2, sort_keys=True))
    sys.exit(bool(result["lost"] or result["repeated"] or result["left undone"]))
