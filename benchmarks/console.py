"""Time every page of the console over a large journal.

python benchmarks/console.py [--runs 100000] [--keep DIR]

Each kind of work is done once, on a scripted model. Its record is then copied, with other ids, words and times, until
the journal has that many runs in its last 30 days. `remit verify` accepts the result. A folder that was kept is used
again.
"""

import argparse
import asyncio
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from typing import Any

import httpx2
from showroom import furnished, propose

from remit import Workspace, call
from remit.core.base import digest
from remit.engine.recorder import new_id
from remit.store.journal.journal import OWNER, Journal, format_time

TOPIC = "zzz"  # stands for words that differ from copy to copy
SKILLS, NOTES, TASKS, TURNS = 1000, 1000, 50, 50
Sample = tuple[list[Any], list[Any], list[str]]  # events, model calls, and the ids in them


async def samples(workspace: Workspace) -> list[tuple[Sample, int]]:
    """Each with its weight."""
    journal, actor, root = workspace._runtime.journal, workspace.model, workspace.path

    def ask(*lines: Any, **more: Any) -> Awaitable[Any]:
        actor.lines = deque([*lines, f"It is about {TOPIC}, and nothing else is known of that."])
        return workspace.run(f"Tell me about {TOPIC}", **more)

    async def conversation() -> None:
        await ask(call("read", path="notes/lease.md"), after=await ask(call("use", name="quote")))

    async def approved(*lines: Any) -> None:
        await ask(*lines)
        await workspace.approve(workspace.approvals()[-1])

    async def patched() -> None:
        workspace.oversight.reject((await ask(call("write", path="SOUL.md", content=TOPIC))).patches[0])

    (root / "triggers").mkdir(exist_ok=True)
    (root / "triggers" / "watch.md").write_text(f"---\nschedule: 0 0 1 1 *\n---\nLook at {TOPIC}.\n")
    kinds: list[tuple[int, Callable[[], Awaitable[Any]]]] = [
        (16, conversation),
        (15, lambda: ask(call("write", path=f"work/{TOPIC}.md", content=TOPIC))),
        (30, lambda: workspace.triggers.run("watch")),
        (5, lambda: ask(call("delegate", task=f"Look {TOPIC} up"), "Found.")),
        (3, lambda: approved(call("write", path=str(root.parent / "far.md"), content=TOPIC))),
        (2, lambda: approved(propose(f"Write on {TOPIC}", "write", path="work/b.md", content=TOPIC))),
        (3, lambda: ask(*[call("read", path="missing.md")] * 4)),
        (2, lambda: workspace.run(f"/remember The {TOPIC} is blue.")),
        (1, patched),
    ]
    found = []
    for weight, work in kinds:
        actor.lines, first = deque(), journal.last()[0]
        await work()
        query = """SELECT run, sequence, type, version, trust, body, content
                   FROM events LEFT JOIN payloads ON payloads.hash = payload WHERE id > ? ORDER BY id"""
        events = list(journal.rows(query, first))
        runs = [each[0] for each in events if each[2] == "started"]
        calls = "SELECT run, agent, model, skills, tokens FROM ledger WHERE run IN (SELECT value FROM json_each(?))"
        patches = [json.loads(each[5])["id"] for each in events if each[2] == "proposed"]
        found.append(((events, list(journal.rows(calls, json.dumps(runs))), runs + patches), weight))
    return found


def multiply(journal: Journal, found: list[tuple[Sample, int]], runs: int) -> None:
    chance, start, execute = random.Random(1), datetime.now(UTC) - timedelta(30), journal.backend._database.execute
    words = ["".join(chance.choices("aeioubdgklmnprst", k=6)) for _ in range(20_000)]
    (number, link), made, owners = journal.last(), 0, len(journal.events(OWNER))
    with journal.transaction():
        while made < runs:
            [(events, calls, ids)] = chance.choices(*zip(*found, strict=True))
            when, trigger = start + timedelta(30) * made / runs, '"kind":"trigger"' in events[0][5]
            new = {each: new_id() for each in ids} | {TOPIC: " ".join(chance.choices(words, k=3))}

            def renamed(text: str, new: dict[str, str] = new) -> str:
                return re.sub("|".join(new), lambda old: new[old[0]], text) if any(e in text for e in new) else text

            for run, sequence, kind, version, trust, body, content in events:
                if name := content and digest(content := renamed(content)):
                    execute("INSERT OR IGNORE INTO payloads VALUES (?, ?)", (name, content))
                number, made, owners = number + 1, made + (kind == "started"), owners + (run == OWNER)
                place = (OWNER, owners - 1) if run == OWNER else (new[run], sequence)
                row = (number, *place, format_time(when), kind, version, trust, renamed(body), name)
                link = journal.seal.sign(link, *row)
                execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*row, link))
            for run, agent, model, skills, tokens in calls:
                row = (when.timestamp(), new[run], agent, model, skills, 1e-5, tokens)
                entry = execute("INSERT INTO ledger VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, 1) RETURNING id", row).get
                for account in (f"run:{new[run]}", f"agent:{agent}", *["trigger:watch"] * trigger):
                    execute("INSERT INTO charges VALUES (?, ?)", (account, entry))
            if trigger:
                row = (number, when.timestamp(), new[ids[0]])
                execute("INSERT INTO firings VALUES (NULL, 'watch', ?, ?, 'done', 1, ?, '', '{}')", row)
    journal.seal.reset(number, link)


async def build(root: Path, runs: int) -> None:
    workspace, pages = await furnished(root)
    (root / "remit.toml").write_text('timezone = "UTC"\n')
    found, long = await samples(workspace), None
    for turn in range(TURNS):
        workspace.model.lines = deque([call("read", path="notes/lease.md"), f"Answer {turn}."])
        long = await workspace.run(f"Question {turn}", after=long)
    pages |= {"long-chat": f"/chat/{long.id}", "long-run": f"/runs/{long.id}", "long-step": f"/runs/{long.id}/steps/1"}
    multiply(workspace._runtime.journal, found, runs)
    assert not workspace.verify().problem
    files = {f"skills/s{n}/SKILL.md": f"---\nname: s{n}\ndescription: Job {n}.\n---\nDo it.\n" for n in range(SKILLS)}
    files |= {f"memory/notes/n{n}.md": f"Shelf {n} holds part {n * 7}.\n" for n in range(NOTES)}
    for name, text in (files | {f"tasks/many/t{n}.md": f"Do {n}.\n" for n in range(TASKS)}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    latest = next(run for run in workspace.runs(200) if run.previous)
    pages |= {"latest-run": f"/runs/{latest.id}", "latest-why": f"/why?run={latest.id}"}
    pages |= {"busy-trigger": "/library/triggers/watch", "busy-agent": "/library/agents/main"}
    queries = ("q=tell", "q=skylight", "q=nowhere", "status=halted", "status=cancelled", "q=tell&status=cancelled")
    pages |= {f"runs?{each}": f"/runs?{each}" for each in queries} | {"chat?q=tell": "/chat?q=tell"}
    (root.parent / "pages.json").write_text(json.dumps(pages | {"spending?days=90": "/spending?days=90"}))


def timed(client: httpx2.Client, path: str) -> float:
    began = time.perf_counter()
    client.get(path).raise_for_status()
    return round(1000 * (time.perf_counter() - began))


def measure(root: Path) -> dict[str, Any]:
    for path in (root / ".remit").glob("register.db*"):
        path.unlink()
    command = [sys.executable, "-m", "remit", "serve", "--port", "0", "-w", str(root)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            address, _, token = service.stdout.readline().strip().partition("/?token=")
            headers = {"Authorization": f"Bearer {token}", "Accept": "text/html"}
            with httpx2.Client(base_url=address, headers=headers, trust_env=False, timeout=600) as client:
                figures = {"building_the_register_ms": timed(client, "/runs"), "pages": {}}
                for name, path in json.loads((root.parent / "pages.json").read_text()).items():
                    first, *later = (timed(client, path) for _ in range(11))
                    figures["pages"][name] = {"first": first, "median": median(later), "worst": max(later)}
                    print(name, figures["pages"][name], file=sys.stderr)
                return figures | {"health_ms": timed(client, "/spending/health")}
        finally:
            service.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or Path(scratch)).resolve() / "shop"
        if not (root.parent / "pages.json").exists():
            asyncio.run(build(root, options.runs))
        print(json.dumps(measure(root)))


if __name__ == "__main__":
    main()
