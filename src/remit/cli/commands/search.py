"""`remit find`, `index` and `context`."""

import os
import sys
from dataclasses import asdict
from pathlib import Path

from remit.api.types import Breakdown, Hit, Kind
from remit.cli import exit_status
from remit.cli.commands.runs import named_or_latest
from remit.cli.options import NO_FLAGS, Hits, ModelName, Words, WorkspaceFlags, join_words
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import print_error, print_json, print_table, run_blocking, say
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.core.formatting import counted
from remit.core.threads import in_thread
from remit.present import wording
from remit.present.text import body_with_speaker, format_source, is_passage


def find(
    *query: Words,
    kind: Kind | None = None,
    limit: Hits = 5,
    flags: WorkspaceFlags = NO_FLAGS,
) -> None:
    """Search skills, tools, agents, notes, files, past conversations, and Remit's features and manual.

    Args:
        query: What you are looking for. "-" reads queries from standard input, one on each line.
        kind: Search only this kind.
        limit: How many results to show.
    """
    text = join_words(query)
    if not text.strip():
        raise UsageError('Say what to look for: remit find "TEXT".')
    workspace = flags.open()

    async def work() -> None:
        with Display(json=True) as display:
            if text != "-":
                _print_hits(await workspace.library.find(text, kind, limit, on=display), workspace.folder, flags)
                return
            while line := await in_thread(lines.readline):
                asked = line.decode("utf-8-sig", "replace").strip()
                hits = await workspace.library.find(asked, kind, limit, on=display, fresh=False)
                _print_hits(hits, workspace.folder, flags)

    # A reader of its own: Python aborts at exit if a thread is still waiting on `sys.stdin`.
    with open(sys.stdin.fileno() if text == "-" else os.devnull, "rb", buffering=0, closefd=text != "-") as lines:
        run_blocking(work())


def _print_hits(hits: list[Hit], folder: Path, flags: WorkspaceFlags) -> None:
    if flags.json:
        keys = ("name", "kind", "path", "line")
        print_json([{key: getattr(hit.item, key) for key in keys} | {"score": round(hit.score, 4)} for hit in hits])
    elif hits:
        print_table(("score", "kind", "name", "about"), (_row(hit, folder) for hit in hits))
    else:
        say("Nothing matches.", stderr=True)


def _row(hit: Hit, folder: Path) -> tuple[str, ...]:
    item = hit.item
    score = f"{hit.score:.2f}"
    if item.kind == "manual":
        return score, item.kind, format_source(item, folder), f"{item.summary}: {item.body}"
    if not is_passage(item):
        return score, item.kind, item.name, hit.brief or item.summary
    text = f"[{item.state}] {body_with_speaker(item)}" if item.state else body_with_speaker(item)
    return score, item.kind, format_source(item, folder), text


def index(*, describe: bool = False, model: ModelName = None, flags: WorkspaceFlags = NO_FLAGS) -> int:
    """Set up search by meaning: download the embedding model, list MCP servers' tools, and build every index.

    Args:
        describe: Also have a model write better descriptions for badly described skills and tools.
        model: The model that writes them. Default: the small tier.
    """
    library = flags.open().library

    async def work() -> list[str]:
        with Display(json=True) as display:
            problems = await library.index(display)
            run = await library.describe(model=model, on=display) if describe else None
            if run:
                display.note(f"{run.contract.intent}: {wording.format_usage(run.usage)}")
                problems = await library.index(display)
                if run.status is not Status.DONE:
                    problems.append(run.reason)
            return problems

    problems = run_blocking(work())
    for problem in problems:
        print_error(problem)
    if flags.json:
        print_json({"complete": not problems, "problems": problems})
    elif not problems:
        say("The index is complete.", stderr=True)
    return exit_status.failed_if(problems)


def context(run: str | None = None, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show what is in a run's prompt, how many tokens each part takes, and why it is there.

    Args:
        run: The run's id. Default: the latest run that called a model.
    """
    workspace = flags.open()
    chosen = named_or_latest(workspace, run)
    if not (run or chosen.has_context):  # a command's own run, or a team's, shows no model anything
        chosen = next((recent for recent in workspace.runs(20, children=True) if recent.has_context), chosen)
    breakdown = workspace.context(chosen)
    if not breakdown.parts:
        raise UsageError(f"Run {chosen.id} has no view of its own. `remit show {chosen.id}` tells what it did.")
    if not flags.json:
        print_context(breakdown)
        return
    parts = [asdict(part) | {"trust": part.trust.name} for part in breakdown.parts]
    print_json(
        {"parts": parts, "tokens": breakdown.tokens, "window": breakdown.window, "everything": breakdown.everything}
    )


def print_context(breakdown: Breakdown) -> None:
    rows = [(part.layer, part.name, f"{part.tokens:>6,}", part.trust.name, part.why) for part in breakdown.parts]
    print_table(("layer", "part", "tokens", "trust", "why"), rows, wrap=True)
    nouns = {"note": "note paragraph", "file": "file paragraph"}
    library_sizes = [counted(count, nouns.get(kind, kind)) for kind, (count, _) in breakdown.library.items() if count]
    say(f"\nAbout {breakdown.tokens:,} tokens, in a window of {breakdown.window:,}.")
    say(f"Loading everything ({', '.join(library_sizes)}) would take about {breakdown.everything:,}.")
