"""How long Remit takes over a sandboxed command that does nothing, in a repository of 5,000 files.

python benchmarks/commands.py [FILES]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from remit import Event, ScriptedModel, Update, Workspace, call

COMMANDS = 20
CONVERSATIONS = 5


def make_repository(folder: Path, files: int) -> None:
    for number in range(files):
        path = folder / f"package{number // 50}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"VALUE = {number}\n" * 40)
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    for command in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "One"], ["gc", "-q"]):
        subprocess.run(["git", "-c", "gc.auto=0", *command], cwd=folder, check=True)


def time_commands(workspace: Path, project: Path, command: str) -> list[float]:
    """Return the milliseconds from each reply of the model to its command's result, in one conversation."""
    times: list[float] = []
    began = 0.0

    def listen(update: Update) -> None:
        nonlocal began
        if isinstance(update, Event) and update.payload.type == "replied":
            began = time.perf_counter()
        elif isinstance(update, Event) and update.payload.type == "finished":
            times.append(1000 * (time.perf_counter() - began))

    steps = [call("shell", command=f"{command}; echo {number}") for number in range(COMMANDS)]
    run = Workspace(workspace, folder=project, model=ScriptedModel([*steps, "Done."])).run_sync("Go", on=listen)
    assert run.status == "done" and len(times) == COMMANDS, run.reason
    return times


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        place = Path(scratch).resolve()
        make_repository(place / "project", int(sys.argv[1]) if sys.argv[1:] else 5000)
        time_commands(place / "workspace", place / "project", "true")  # the first look copies every file for undo
        runs = [time_commands(place / "workspace", place / "project", "true") for _ in range(CONVERSATIONS)]
        figures = {
            "first command of a conversation, ms": statistics.median(times[0] for times in runs),
            "each later command, ms": statistics.median(each for times in runs for each in times[1:]),
        }
        print(json.dumps({name: round(value) for name, value in figures.items()}))
