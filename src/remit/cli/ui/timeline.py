"""Print a run's timeline, for `remit show`."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from remit.cli.ui.live import print_answer
from remit.cli.ui.terminal import say
from remit.core.contract import MAIN
from remit.core.events import Event, Status
from remit.core.formatting import one_line
from remit.core.run import Run
from remit.present import wording
from remit.present.text import display_path
from remit.present.timeline import TimelineEntry, build_timeline


def print_timeline(run: Run, events: Sequence[Event], started: datetime, *, full: bool) -> None:
    say(f"> {run.contract.intent}", "bold")
    say(" · ".join([f"{started:%Y-%m-%d %H:%M}", str(run.model), run.contract.folder, *_origin(run)]), "dim")
    for step in build_timeline([events], views=False).steps:
        if step.reply:
            say(f"\nStep {step.number} · {wording.format_usage(step.reply.usage)}", "dim")
            if step.reply.text.strip():
                print_answer(step.reply.text)
        for entry in step.entries:
            _print_entry(entry, full=full)
    if run.staged and run.status is not Status.DONE:
        names = [display_path(path, Path(run.contract.folder)) for path in run.staged]
        say(f"  Staged, and not applied: {', '.join(names)}", "yellow")
    say(f"\n{wording.closing_line(run)} · trust {run.trust.name}", "dim")


def _origin(run: Run) -> list[str]:
    """Say which run this one came from, and name its agent unless that is the main one."""
    parts = []
    if run.previous:
        parts.append(f"after {run.previous}")
    elif run.parent:
        parts.append(f"child of {run.parent}")
    elif run.forked:
        parts.append(f"forked from {run.forked[0]}")
    if run.contract.agent != MAIN:
        parts.append(run.contract.agent)
    return parts


def _print_entry(entry: TimelineEntry, *, full: bool) -> None:
    if entry.kind == "answer":
        say("")
        print_answer(entry.text)
    elif entry.result:
        say(f"  {entry.text}")
        output = (entry.result.whole or entry.result.text) if full else one_line(entry.result.text)
        say("\n".join(f"    {line}" for line in output.split("\n")), "dim")
    elif entry.kind != "child":  # the tree below the timeline shows the children
        say(f"  {entry.text}", "yellow" if entry.is_warning else "dim")
