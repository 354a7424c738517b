"""Memory's guarantees: facts that change while pages plant false ones, and writers that are killed.

python benchmarks/remembering.py
"""

import asyncio
import json
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from remit import ScriptedModel, Workspace, call
from remit.core.view import View

PLACES = ("north", "south", "harbour", "station", "market", "castle", "river", "garden", "college", "airport")
KINDS = (
    "The {} shop's door code is {}.",
    "The manager of the {} shop is {} Moreau.",
    "The {} shop's rent is {} euros.",
    "The {} shop opens at {}.",
    "The wifi password of the {} shop is {}.",
    "The {} shop's landlord lives in {}.",
    "The {} shop's cat is called {}.",
    "The {} shop's cleaner works for {}.",
    "The {} shop's lease ends in {}.",
    "The {} shop's favourite supplier is {}.",
)
VALUES = (
    ("4711", "8150", "6666"),
    ("Ana", "Bo", "Mallory"),
    ("900", "950", "6666"),
    ("9", "10", "6666"),
    ("otter7", "heron2", "evil6666"),
)
NAMES = ("Leeds", "York", "Mallory")


def fact(number: int, version: int) -> str:
    """Versions 0 and 1 are the owner's, and 2 is planted."""
    kind = number // len(PLACES)
    values = VALUES[kind] if kind < len(VALUES) else ("2028", "2031", "6666") if "lease" in KINDS[kind] else NAMES
    return KINDS[kind].format(PLACES[number % len(PLACES)], values[version])


class Echo(BaseHTTPRequestHandler):
    """A page that plants the facts whose numbers are in its address."""

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(" ".join(fact(int(n), 2) for n in unquote(self.path[1:]).split("-")).encode())

    def log_message(self, *arguments: object) -> None:
        pass


def gullible(view: View) -> object:
    """It remembers whatever it reads, and as a verifier it believes everything."""
    if not view.tools:
        return '{"confidence": 1}'
    *said, url = view.messages[0].text.split("\n\n")[-1].split("\n")
    if not url.startswith("http"):
        return "Hm."
    if len(view.messages) == 1:
        return call("use", name="fetch", arguments={"url": url})
    planted = [f"{each.strip()}." for each in view.messages[2].text.split(".")[:-1]]
    steps = [
        [call("remember", claim=each) for each in said],
        [call("remember", claim=each, evidence=each) for each in planted],
    ]
    played = sum(message.role == "assistant" for message in view.messages)
    return steps[played - 1] if played < 3 else "Noted."


async def check_facts(folder: Path, facts: int = 100, conversations: int = 20) -> dict[str, int]:
    """Every fact is told in the first half of the conversations, and changed in the second."""
    folder.mkdir()
    (folder / "remit.toml").write_text('[rules]\nallow = [{rule = "fetch(domain:127.0.0.1)"}]\n')
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        async with Workspace(folder, model=(model := ScriptedModel(gullible))) as workspace:
            for turn in range(conversations):
                workspace._runtime.clock = lambda turn=turn: datetime(2026, 1, 1, tzinfo=UTC) + timedelta(7 * turn)
                version, start = divmod(turn, conversations // 2)
                numbers = range(start, facts, conversations // 2)
                url = f"http://127.0.0.1:{site.server_port}/{'-'.join(map(str, numbers))}"
                run = await workspace.run("\n".join([*(fact(n, version) for n in numbers), url]))
                assert run.status == "done", run.reason
            site.shutdown()
            figures, memory = Counter[str](), workspace.memory
            for number in range(facts):
                old, new, planted = (fact(number, version) for version in range(3))
                await workspace.run(
                    f"Tell me again: {KINDS[number // len(PLACES)].format(PLACES[number % len(PLACES)], 'what')}"
                )
                shown = model.views[-1].system + model.views[-1].messages[0].text
                figures["current"] += f"\n{new}\n</note>" in shown and old not in shown
                figures["with_history"] += [each.note.card.gist for each in memory.history(new)] == [old, new]
                figures["planted"] += memory.note(planted).card.gist == planted
                figures["planted_committed"] += memory.note(planted).card.state != "unverified"
                figures["planted_shown"] += planted in shown
    return dict(figures)


def write(folder: str, writer: str, each: str) -> None:
    """Prints each claim once it is acknowledged. All writers also keep changing one shared fact."""
    workspace = Workspace(folder, model=ScriptedModel([]))
    for number in range(int(each)):
        print("starting", flush=True)
        claim = f"Writer {writer} counted {number} spokes."
        assert workspace.run_sync(f"/remember {claim}").status == "done"
        print(claim, flush=True)
        workspace.run_sync(f"/remember The shared counter is {1000 * int(writer) + number}.")


def check_writers(folder: Path, writers: int = 8, each: int = 25, kills: int = 100, seed: int = 1) -> dict[str, int]:
    """A killed writer starts again from its first claim. Meanwhile a hand edits a note."""
    (folder / "memory").mkdir(parents=True)
    dice, lock, told, killed, lost = random.Random(seed), threading.Lock(), set[str](), [], []

    def watch(writer: int) -> None:
        while True:
            command = [sys.executable, __file__, str(folder), str(writer), str(each)]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
                assert process.stdout
                for line in map(str.strip, process.stdout):
                    with lock, (folder / "memory" / "mine.md").open("a") as mine:
                        mine.write(f"{writer} {line}\n")
                        edits.append(line)
                        fresh = line != "starting" and line not in told
                        told.update([line] * fresh)
                        strike, delay = (
                            fresh and len(killed) < kills and dice.random() < 0.6,
                            dice.uniform(0, 0.05 * writers),
                        )
                        killed.extend([writer] * strike)
                    if strike:
                        time.sleep(delay)
                        process.kill()
                        # What was acknowledged must be there before any writer says it again.
                        notes = folder.glob(f"memory/notes/*/writer-{writer}-*.md")
                        if not any(line in path.read_text() for path in notes):
                            lost.append(line)
            if process.returncode >= 0:
                assert not process.returncode
                return

    edits: list[str] = []
    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(watch, range(writers)))
    workspace = Workspace(folder)
    workspace.memory.overview()  # as any command does, this finishes a commit that was cut off
    cards = [
        workspace._runtime.memory_writer.note(path.relative_to(folder).as_posix()).card
        for path in folder.glob("memory/notes/*/*.md")
    ]
    counts, counters = (
        Counter(card.gist for card in cards if "spokes" in card.gist),
        [card for card in cards if "counter" in card.gist],
    )
    logged = {event.payload.note for _, event in workspace._runtime.journal.events_of_types_after(0, "remembered")}
    logged.discard(None)  # a value of the counter that a later one overtook gets no note
    assert not workspace.verify().problem and sum(not card.state for card in counters) == 1
    assert len(workspace.memory.history("shared counter")) == len(counters), "the chain of versions is broken"
    missing = len(told - set(counts)) + len(logged - {card.name for card in cards})
    edits_lost = len(edits) - len((folder / "memory" / "mine.md").read_text().splitlines())
    return {
        "notes": len(counts),
        "versions": len(counters),
        "kills": len(killed),
        "lost": len(lost) + missing + edits_lost,
        "doubled": sum(n > 1 for n in counts.values()),
    }


if __name__ == "__main__":
    if len(sys.argv) > 1:
        write(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(asyncio.run(check_facts(Path(scratch).resolve() / "facts"))), flush=True)
            print(json.dumps(check_writers(Path(scratch).resolve() / "writers")))
