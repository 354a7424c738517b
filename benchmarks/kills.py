"""Kill `remit run` at seeded random points of a run of sandboxed commands, resume it, and undo it.

Counts what was lost, repeated, left running or left lying about.

python benchmarks/kills.py [--kills 200] [--seed 1]
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import psutil
from scripted_server import Json, Line, Server, tool

from remit import Workspace
from remit.guard.sandbox import sandbox

# Each first writes its number to commands.log, so that one which runs twice shows.
COMMANDS = [
    "mkdir -p build; for n in $(seq 20); do sort -r data/1.txt > build/$n.txt; done",
    "mv data archive; sed -i s/1/one/ archive/*.txt",
    "tar czf drafts.tar.gz drafts && rm -r drafts",
    "chmod 600 thesis.md; ln -s thesis.md latest.md; seq 5000 >> thesis.md",
]
FILES = {"edits.txt": "end", "thesis.md": "My thesis.\n"} | {
    f"{folder}/{number}.txt": f"{folder} {number}\n" * 50 for folder in ("data", "drafts") for number in range(10)
}
STEPS: list[Line] = [
    *(
        step
        for number, command in enumerate(COMMANDS)
        for step in (
            tool("shell", command=f"echo {number} >> commands.log; {command}"),
            [tool("edit", path="edits.txt", old="end", new=f"{number} end"), tool("read", path="edits.txt")],
        )
    ),
    "Finished.",
]
FAULTS = ("lost", "repeated", "left undone", "unsandboxed", "still running", "litter", "not undone")


class Trial:
    """One run in a new workspace and project, with a server that plays STEPS."""

    def __init__(self, scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch)).resolve()
        self.workspace, self.project = self.folder / "workspace", self.folder / "project"
        for name, text in FILES.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(text)
        (self.folder / "tmp").mkdir()
        self.reached = [threading.Event() for _ in STEPS]
        self.asked_at: dict[int, float] = {}
        self.server = Server(self._reply)

    def _reply(self, request: Json) -> Line:
        step = sum(message["role"] == "assistant" for message in request["messages"])
        self.asked_at[step] = time.monotonic()
        self.reached[step].set()
        return STEPS[step]

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-m", "remit", "--json", "-w", str(self.workspace), *arguments],
            cwd=self.project,
            env=os.environ | self.server.environment | {"TMPDIR": str(self.folder / "tmp")},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def remit(self, *arguments: str) -> Json:
        return json.loads(self.start(*arguments).communicate()[0])

    def tree(self) -> dict[Path, tuple[int, bytes | None]]:
        return {
            path: (path.lstat().st_mode, path.read_bytes() if path.is_file() else None)
            for path in self.project.rglob("*")
        }


def time_steps(scratch: Path) -> list[float]:
    """Return how long each step takes on this machine, so that kills fall all over it."""
    trial = Trial(scratch)
    with trial.server:
        assert trial.remit("run", "Go.")["status"] == "done", "the run does not finish even when left alone"
    times = [*trial.asked_at.values(), time.monotonic()]
    shutil.rmtree(trial.folder)
    return [times[step + 1] - times[step] for step in range(len(STEPS))]


def kill(process: subprocess.Popen[bytes]) -> int:
    """Kill Remit alone. Returns how many of the processes below it outlive it by ten seconds."""
    below = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    deadline = time.monotonic() + 10
    while any(map(is_alive, below)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return sum(map(is_alive, below))


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def play(trial: Trial, step: int, delay: float) -> Counter[str]:
    """Kill the run `delay` seconds after the server is asked for that step. Counts what happened."""
    original, tally = trial.tree(), Counter[str]()
    with trial.server:
        with trial.start("run", "Go.") as process:
            assert trial.reached[step].wait(120), "the run never reached the server"
            time.sleep(delay)
            tally["still running"] += kill(process)
        workspace = Workspace(trial.workspace)
        [run] = workspace.runs()
        if run.status != "interrupted":  # it had finished
            return tally
        before = workspace.events(run)
        tally.update(["kills", f"killed after {before[-1].payload.type}"])
        # The server was sent each result only after it was recorded, so the journal must hold as many.
        sent = sum(message["role"] == "tool" for message in trial.server.requests[-1]["messages"])
        tally["lost"] += sent > sum(event.payload.type == "finished" for event in before)
        result, skipped = trial.remit("resume", run.id), []
        while result["status"] == "waiting":
            [approval] = workspace.approvals()
            skipped.append(approval.arguments["command"].split()[1])
            result = trial.remit("reject", approval.id)
        tally["asked"] += len(skipped)
        tally["left undone"] += result["status"] != "done"
        tally.update(check_effects(trial.project, skipped))
        events = workspace.events(run)
        tally["lost"] += events[: len(before)] != before or bool(workspace.verify().problem)
        actions = [event.payload.action for event in events if event.payload.type == "decided"]
        tally["unsandboxed"] += sum(bool(action and action.command and action.reach != "sandbox") for action in actions)
        trial.remit("undo", run.id)
    tally["not undone"] += trial.tree() != original
    tally["litter"] += len({*trial.folder.rglob(".remit-*.tmp"), *(trial.folder / "tmp").iterdir()})
    return tally


def check_effects(project: Path, skipped: list[str]) -> dict[str, int]:
    ran = Counter((project / "commands.log").read_text().split())
    edits = (project / "edits.txt").read_text().split()[:-1]
    everything = [str(number) for number in range(len(COMMANDS))]
    return {
        "repeated": int(max(ran.values()) > 1 or len(edits) > len(set(edits))),
        "left undone": int(edits != everything or {*ran, *skipped} != set(everything)),
    }


def measure(kills: int, seed: int, scratch: Path) -> Counter[str]:
    """The folder of a trial with a fault stays in `scratch`."""
    chance, tally = random.Random(seed), Counter[str]()
    seconds = time_steps(scratch)
    while tally["kills"] < kills:
        step, trial = chance.randrange(len(STEPS)), Trial(scratch)
        counts = play(trial, step, chance.uniform(0, seconds[step]))
        tally.update(counts)
        if faults := [name for name in FAULTS if counts[name]]:
            print(f"Step {step}, in {trial.folder}: {', '.join(faults)}", file=sys.stderr)
        else:
            shutil.rmtree(trial.folder)
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    if why := sandbox.why_unavailable():
        sys.exit(f"This needs the sandbox: {why}")
    place = Path(tempfile.mkdtemp(prefix="kills-"))
    os.environ |= {"XDG_CACHE_HOME": str(place / "cache"), "XDG_DATA_HOME": str(place / "data"), "HF_HUB_OFFLINE": "1"}
    result = measure(given.kills, given.seed, place)
    print(json.dumps(result, indent=2, sort_keys=True))
    if any(result[name] for name in FAULTS):
        sys.exit(1)
    shutil.rmtree(place)
