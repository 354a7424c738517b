"""Work a task pool with several processes, kill them at random, and check that each task was completed exactly once.

python benchmarks/pool.py [--tasks 200] [--workers 8] [--seed 1]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from scripted_server import Json, Line, Server, tool

from remit import Status, Workspace

SHARING = 4  # tasks that append to one log, so that their writes also meet


def script(request: Json) -> Line:
    """Neither change can be made twice unseen."""
    number = int(next(m for m in request["messages"] if m["role"] == "user")["content"].split()[-1])
    steps = [
        tool("edit", path=f"out/{number}.txt", old="end", new="done end"),
        tool("shell", command=f"echo {number} >> out/log{number // SHARING}.txt"),
        "Finished.",
    ]
    return steps[min(2, sum(message["role"] == "assistant" for message in request["messages"]))]


def lay_out(folder: Path, tasks: int, dice: random.Random) -> None:
    for name in ("tasks", "out"):
        (folder / name).mkdir(parents=True)
    for number in range(tasks):
        needs = [f"t{dice.randrange(number)}"] if number and dice.random() < 0.3 else []
        heading = f"needs: {json.dumps(needs)}\nchecks: [{{exists: out/log{number // SHARING}.txt}}]"
        (folder / "tasks" / f"t{number}.md").write_text(f"---\n{heading}\n---\nDo number {number}\n")
        (folder / "out" / f"{number}.txt").write_text("end")


def check_pool(folder: Path, tasks: int, workers: int, seed: int, most_kills: int = 10**6) -> dict[str, int]:
    dice, kills = random.Random(seed), 0
    lay_out(folder, tasks, dice)
    with Server(script) as server:

        def start() -> subprocess.Popen[bytes]:
            command, quiet = (
                [sys.executable, "-m", "remit", "tasks", "work", "-j", "1", "-w", folder],
                subprocess.DEVNULL,
            )
            return subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | server.environment,
                stdin=quiet,
                stdout=quiet,
                stderr=subprocess.PIPE,
            )

        processes, due = [start() for _ in range(workers)], dice.randint(2, 20)
        while alive := [each for each in processes if each.poll() is None]:
            time.sleep(dice.uniform(0.01, 0.1))
            if len(server.requests) >= due and kills < most_kills:
                # One that holds a claim, if any does: a process that is still starting has nothing to lose.
                victim = dice.choice([each for each in alive if _holds_a_claim(each.pid)] or alive)
                victim.kill()
                victim.communicate()
                processes[processes.index(victim)], kills = start(), kills + 1
                due = len(server.requests) + dice.randint(2, 20)
        for process in processes:
            assert not process.returncode, process.communicate()[1].decode()[-3000:]
            process.communicate()
    workspace = Workspace(folder)
    runs, logged = workspace.runs(), Counter(int(n) for log in folder.glob("out/log*") for n in log.read_text().split())
    finished = Counter(run.contract.intent for run in runs if run.status is Status.DONE)
    times = [
        (logged[n], (folder / "out" / f"{n}.txt").read_text().count("done"), finished[f"Do number {n}"])
        for n in range(tasks)
    ]
    assert not workspace.verify().problem
    return {
        "done": sum(card.state == "done" and card.task.result.exists() for card in workspace.tasks.all()),
        "kills": kills,
        "resumed": sum(sum(e.payload.type == "driven" for e in workspace.events(run)) > 1 for run in runs),
        "conflicts": sum(run.failure == "conflict" for run in runs),
        "lost": sum(min(each) < 1 for each in times),
        "repeated": sum(max(each) > 1 for each in times),
    }


def _holds_a_claim(pid: int) -> bool:
    with suppress(psutil.Error):
        return any(Path(file.path).parent.name == "running" for file in psutil.Process(pid).open_files())
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, usual in (("tasks", 200), ("workers", 8), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=usual)
    with tempfile.TemporaryDirectory() as scratch:
        began = time.monotonic()
        figures = check_pool(Path(scratch).resolve() / "pool", **vars(parser.parse_args()))
    print(json.dumps(figures | {"seconds": round(time.monotonic() - began)}))


if __name__ == "__main__":
    main()
