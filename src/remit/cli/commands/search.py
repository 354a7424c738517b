"""The commands that search, and that show what a search put into a view."""

import os
import sys
from dataclasses import asdict
from pathlib import Path

from remit.cli.commands.runs import named_or_latest
from remit.cli.options import WHERE, Hits, ModelName, Words, WorkspaceFlags, joined
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import complain, print_json, print_table, say, wait_for
from remit.context.breakdown import Breakdown
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.core.formatting import counted
from remit.core.threads import in_thread
from remit.present import wording
from remit.search.items import RECALLED, Hit, Kind
from remit.search.snippets import source_of, spoken


def find(
    *query: Words,
    kind: Kind | None = None,
    limit: Hits = 5,
    where: WorkspaceFlags = WHERE,
) -> None:
    """Search skills, tools, agents, notes, files and past conversations.

    Args:
        query: What you are looking for. "-" reads one query a line from standard input.
        kind: Only this kind.
        limit: How many hits.
    """
    if not (text := joined(query)).strip():
        raise UsageError('Say what to look for: remit find "TEXT".')
    workspace = where.open()

    async def work() -> None:
        with Display(json=True) as display:
            if text != "-":
                _print_hits(await workspace.library.find(text, kind, limit, on=display), workspace.folder, where)
            while text == "-" and (line := await in_thread(lines.readline)):
                asked = line.decode("utf-8-sig", "replace").strip()
                hits = await workspace.library.find(asked, kind, limit, on=display, fresh=False)
                _print_hits(hits, workspace.folder, where)

    # A reader of its own: Python aborts at exit if a thread is still waiting on `sys.stdin`.
    with open(sys.stdin.fileno() if text == "-" else os.devnull, "rb", buffering=0, closefd=text != "-") as lines:
        wait_for(work())


def _print_hits(hits: list[Hit], folder: Path, where: WorkspaceFlags) -> None:
    if where.json:
        keys = ("name", "kind", "path", "line")
        print_json([{key: getattr(hit.item, key) for key in keys} | {"score": round(hit.score, 4)} for hit in hits])
    elif hits:
        print_table(("score", "kind", "name", "about"), (_row(hit, folder) for hit in hits))
    else:
        say("Nothing matches.", stderr=True)


def _row(hit: Hit, folder: Path) -> tuple[str, ...]:
    item, score = hit.item, f"{hit.score:.2f}"
    if item.kind in RECALLED:
        return score, item.kind, source_of(item, folder), f"[{item.state}] " * bool(item.state) + spoken(item)
    return score, item.kind, item.name, hit.brief or item.summary


def index(*, describe: bool = False, model: ModelName = None, where: WorkspaceFlags = WHERE) -> int:
    """Download the embedding model, list MCP servers' tools, and complete every index.

    Args:
        describe: Also have a model write briefs and likely requests for badly described skills and tools.
        model: The model for that. By default the small tier.
    """
    library = where.open().library

    async def work() -> list[str]:
        with Display(json=True) as display:
            problems = await library.index(display)
            if describe and (run := await library.describe(model=model, on=display)):
                display.note(f"{run.contract.intent}: {wording.spent(run.usage)}")
                return [*await library.index(display), *([run.reason] if run.status is not Status.DONE else [])]
            return problems

    problems = wait_for(work())
    for problem in problems:
        complain(problem)
    if where.json:
        print_json({"complete": not problems, "problems": problems})
    elif not problems:
        say("The index is complete.", stderr=True)
    return int(bool(problems))


def context(run: str | None = None, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Show what is in a run's view, what it costs, and why it is there.

    Args:
        run: By default the latest that has a view.
    """
    workspace = where.open()
    chosen = named_or_latest(workspace, run)
    if not (run or chosen.briefed):  # a command's own run, or a team's, shows no model anything
        chosen = next((each for each in workspace.runs(20, children=True) if each.briefed), chosen)
    if not (account := workspace.context(chosen)).parts:
        raise UsageError(f"Run {chosen.id} has no view of its own. `remit show {chosen.id}` tells what it did.")
    if not where.json:
        return print_account(account)
    parts = [asdict(part) | {"trust": part.trust.name} for part in account.parts]
    return print_json(
        {"parts": parts, "tokens": account.tokens, "window": account.window, "everything": account.everything}
    )


def print_account(account: Breakdown) -> None:
    rows = [(part.layer, part.name, f"{part.tokens:>6,}", part.trust.name, part.why) for part in account.parts]
    print_table(("layer", "part", "tokens", "trust", "why"), rows, wrap=True)
    nouns = {"note": "note paragraph", "file": "file paragraph"}
    held = [counted(count, nouns.get(kind, kind)) for kind, (count, _) in account.library.items() if count]
    say(f"\nAbout {account.tokens:,} tokens, in a window of {account.window:,}.")
    say(f"Loading everything ({', '.join(held)}) would take about {account.everything:,}.")
