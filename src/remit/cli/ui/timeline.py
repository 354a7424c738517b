"""A finished or parked run, told from its events."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from remit.cli.ui.live import print_answer
from remit.cli.ui.terminal import say
from remit.core import events as ev
from remit.core.contract import MAIN
from remit.core.events import Event, Status
from remit.core.formatting import one_line
from remit.core.run import Run
from remit.present import wording
from remit.store.fs.files import shown


def print_timeline(run: Run, events: Sequence[Event], started: datetime, *, full: bool) -> None:
    say(f"> {run.contract.intent}", "bold")
    after = (
        f" · after {run.previous}"
        if run.previous
        else f" · child of {run.parent}"
        if run.parent
        else f" · forked from {run.forked[0]}"
        if run.forked
        else ""
    )
    after += f" · {run.contract.agent}" * (run.contract.agent != MAIN)
    say(f"{started:%Y-%m-%d %H:%M} · {run.model} · {run.contract.folder}{after}", "dim")
    calls = {call.id: wording.call_line(call) for step in run.steps for call in step.reply.calls}
    calls |= {
        name: f"{each.by}: " * (each.by != "runtime") + wording.call_line(each.call) for name, each in run.inner.items()
    }
    step = 0
    for event in events:
        match payload := event.payload:
            case ev.Replied():
                say(f"\nStep {(step := step + 1)} · {wording.spent(payload.usage)}", "dim")
                if payload.text.strip():
                    print_answer(payload.text)
            case ev.Concluded():
                say("")
                print_answer(payload.text)
            case ev.ApprovalRequested():
                say(f"  ? {calls.get(payload.call)}: {payload.reason} ({payload.id})", "yellow")
            case ev.ApprovalAnswered():
                for attempt in run.attempts:
                    if attempt.call.id == payload.call and payload.arguments is not None:
                        calls[payload.call] = f"{wording.call_line(wording.as_edited(attempt))} (as you edited it)"
                say(f"  You {'approved' if payload.approved else 'rejected'} {calls.get(payload.call)}", "yellow")
            case ev.Finished():
                say(f"  {calls.get(payload.call)} · {payload.outcome} · {event.trust.name}")
                text = (payload.whole or payload.text) if full else one_line(payload.text)
                say("\n".join(f"    {line}" for line in text.split("\n")), "dim")
            case _ if note := wording.note_on(event):
                say(f"  {note[0]}", "yellow" if note[1] else "dim")
    if run.staged and run.status is not Status.DONE:
        say(
            f"  Staged, and not landed: {', '.join(shown(each, Path(run.contract.folder)) for each in run.staged)}",
            "yellow",
        )
    say(f"\n{wording.closing_line(run)} · trust {run.trust.name}", "dim")
