"""Keep a workspace as this version stores it, with what each command then said of it. See CONTRIBUTING.md."""

import asyncio
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
SETTINGS = '[rules]\ndeny = ["shell(git push *)"]\n[[hooks.Stop]]\ncommand = "true"\n'
QUESTIONS = (
    "runs --all",
    "patches",
    "tokens",
    "tasks",
    "cases bench",
    "cost --days 30",
    "stats",
    "approvals",
    "actions",
    "trust",
    "history bench",
    "why outbox/skylight.md",
    "memory history Reyes",
    "memory why Keystone",
)


async def live(root):
    """The showroom's three weeks, and then one of each thing that they leave out."""
    from showroom import furnished

    from remit import call

    workspace, _ = await furnished(root)
    with (root / "remit.toml").open("a") as settings:
        settings.write(SETTINGS)

    async def ask(text, *lines, **more):
        workspace.model.lines.clear()
        workspace.model.lines.extend(lines)
        return await workspace.run(text, **more)

    workspace.undo(await ask("Make a list", call("write", path="work/list.md", content="Tubes\n"), "Made."))
    await ask("Raise the price", call("edit", path="notes/prices.md", old="14 euros", new="16 euros"), "Raised.")
    await ask("Count the notes", call("use", name="script", arguments={"code": "print(read('notes'))"}), "Four.")
    await ask("Publish it", call("shell", command="git push"), "I may not.")
    held = call("write", path="work/held.md", content="Not yet.\n")
    await ask("Write the plan", held, "Written.", checks=[{"exists": "work/plan.md"}], staged=True, repairs=0)
    mail = call("read", path="inbox/2026-11-18-northgate.md")
    low = await ask("Note the closure", mail, call("write", path="work/closure.md", content="Shut.\n"), "Noted.")
    workspace.clean(low)
    asked = await ask("Look next door", call("read", path="../elsewhere.md"))
    await workspace.reject(next(each for each in workspace.approvals() if each.run == asked.id), "Not that.")
    await workspace.tending.judge(asked, False, "It should not have asked.")
    await workspace.fork(low, "Say it again", at=1)
    workspace.agents.revoke(await ask("Guess the rent", "About 900."), "It guessed.")
    await ask("/remember The safe's code is 4711.")
    workspace.memory.forget("4711")
    (vault := root.parent / "vault").mkdir()
    (vault / "Tandems.md").write_text("# Tandems\n\nA tandem's timing chain has 140 links.\n")
    await workspace.memory.ingest(vault)
    workspace.callers.issue("editor", "mcp")
    await ask(
        "Keep reading", *[call("read", path=f"notes/{each}.md") for each in ("lease", "prices")], limits={"steps": 1}
    )


def answer(root, question):
    from remit.cli.main import execute

    with redirect_stdout(io.StringIO()) as out:
        assert not execute([*question.split(), "--json", "-w", str(root)]), question
    return json.loads(out.getvalue())


def save(root, archive):
    from remit import Workspace
    from remit.migrate.backup.create import back_up

    asyncio.run(live(root))
    os.chdir(root)
    said = {question: answer(root, question) for question in QUESTIONS}
    backup = back_up(Workspace(root), archive)
    about = {"origin": str(root), "made": backup.made, "events": backup.events, "said": said}
    archive.with_name(archive.name.replace(".tar.gz", ".json")).write_text(json.dumps(about, indent=0) + "\n")


if __name__ == "__main__" and sys.argv[1:]:
    save(Path(sys.argv[1]), HERE / f"{version('remit')}.tar.gz")
elif __name__ == "__main__":
    # A journal names the shipped files that its runs used. From a copy, it holds no path of whoever saved it.
    with tempfile.TemporaryDirectory(prefix="remit-") as scratch:
        place = Path(scratch).resolve()
        shutil.copytree(CHECKOUT / "src", place / "installed", ignore=shutil.ignore_patterns("__pycache__"))
        paths = os.pathsep.join(map(str, (place / "installed", CHECKOUT / "benchmarks")))
        (home := place / "home").mkdir()
        apart = {"PYTHONPATH": paths, "HOME": str(home), "USERPROFILE": str(home), "XDG_CACHE_HOME": str(home)}
        sys.exit(subprocess.call([sys.executable, __file__, place / "shop"], env=os.environ | apart))
