"""How much Remit stores for undo after many sandboxed commands in a large repository.

python benchmarks/history.py [FILES] [COMMANDS]
"""

import json
import random
import string
import subprocess
import sys
import tempfile
from pathlib import Path

from remit import ScriptedModel, Workspace, call

COMMANDS_IN_A_RUN = 20
# Each kind of command, with how often it is chosen.
COMMANDS = {
    "grep -c return {file}": 40,
    "git status --short | head": 10,
    "echo '# note {number}' >> {file}": 25,
    "cp {file} {folder}/copy{number}.py": 8,
    "sed -i '1i # header {number}' {folder}/module*0.py": 5,
    "mv {file} {folder}/moved{number}.py": 3,
    "rm -f {file}": 4,
    "git add -A && git commit -qm 'Change {number}'": 5,
}


def make_repository(chance: random.Random, folder: Path, files: int) -> None:
    """The files are 1 to 9 kB of lines made from 5,000 random words, and are committed and packed."""
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(3, 10))) for _ in range(5000)]
    for number in range(files):
        path = folder / f"package{number // 50}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = (
            "    return {}({}, {}.{})\n".format(*chance.choices(words, k=4)) for _ in range(chance.randint(25, 215))
        )
        path.write_text("".join(lines))
    for command in ("init -q", "config user.name A", "config user.email a@example.org", "add -A", "commit -qm One"):
        subprocess.run(["git", "-c", "gc.auto=0", *command.split()], cwd=folder, check=True)
    subprocess.run(["git", "gc", "-q"], cwd=folder, check=True)


def make_command(chance: random.Random, files: int, number: int) -> str:
    [form] = chance.choices(list(COMMANDS), list(COMMANDS.values()))
    chosen = chance.randrange(files)
    folder = f"package{chosen // 50}"
    return form.format(file=f"{folder}/module{chosen}.py", folder=folder, number=number) + f"; echo {number}"


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def measure(place: Path, files: int, commands: int) -> dict[str, float]:
    chance, project, state = random.Random(0), place / "project", place / "workspace" / ".remit"
    make_repository(chance, project, files)
    figures = {"files, MB": megabytes(project) - megabytes(project / ".git"), "git, MB": megabytes(project / ".git")}
    changes = 0
    for first in range(0, commands, COMMANDS_IN_A_RUN):
        numbers = range(first, first + COMMANDS_IN_A_RUN)
        steps = [call("shell", command=make_command(chance, files, number)) for number in numbers]
        run = Workspace(state.parent, folder=project, model=ScriptedModel([*steps, "Done."])).run_sync("Go")
        assert run.status == "done", run.reason
        changes += len(run.changes)
    stored = {"history, MB": megabytes(state / "history"), "snapshots, MB": megabytes(state / "snapshots")}
    share = 100 * sum(stored.values()) / sum(figures.values())
    return figures | stored | {"both, % of the repository": share, "changes recorded": changes}


if __name__ == "__main__":
    files = int(sys.argv[1]) if sys.argv[1:] else 20_000
    commands = int(sys.argv[2]) if sys.argv[2:] else 1000
    with tempfile.TemporaryDirectory() as scratch:
        measured = measure(Path(scratch).resolve(), files, commands)
    print(json.dumps({name: round(value, 1) for name, value in measured.items()}))
