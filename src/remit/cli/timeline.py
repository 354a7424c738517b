"""A finished or parked run, told from its events."""

from collections.abc import Sequence
from pathlib import Path

from remit.cli import wording
from remit.cli.display import print_answer
from remit.cli.terminal import one_line, say
from remit.core import events as ev
from remit.core.contract import MAIN
from remit.core.events import Event, Status
from remit.core.run import Run
from remit.store.files import shown


def print_timeline(run: Run, events: Sequence[Event], *, full: bool) -> None:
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
    say(f"{run.started.astimezone():%Y-%m-%d %H:%M} · {run.model} · {run.contract.folder}{after}", "dim")
    calls = {call.id: wording.call_line(call) for step in run.steps for call in step.reply.calls}
    calls |= {name: f"{each.by}: {wording.call_line(each.call)}" for name, each in run.inner.items()}
    step = 0
    for event in events:
        match payload := event.payload:
            case ev.Briefed() if event.sources:
                say(f"Given: {', '.join(event.sources)}", "dim")
            case ev.Replied():
                say(f"\nStep {(step := step + 1)} · {wording.spent(payload.usage)}", "dim")
                if payload.text.strip():
                    print_answer(payload.text)
            case ev.Compacted():
                say(
                    f"  Compacted: {payload.dropped} messages summarised, {len(payload.cleared)} results cleared",
                    "yellow",
                )
            case ev.Remembered():
                say(f"  Memory, {payload.outcome}: {payload.claim}", "dim")
            case ev.Proposed() if payload.patch and not payload.automatic:
                say(f"  Proposed patch {payload.id} to {payload.patch.target}", "yellow")
            case ev.Hooked() if payload.verdict != "pass":
                say(f"  {payload.moment} hook: {payload.verdict}: {payload.text}", "yellow")
            case ev.Driven() if event.sequence > 1:
                say("  Resumed.", "dim")
            case ev.Routed():
                say(wording.route_line(payload), "dim")
            case ev.Checked() if payload.moment != "end":
                say(
                    f"  Check {'passed' if payload.passed else 'failed'}: {one_line(payload.check)}",
                    "dim" if payload.passed else "yellow",
                )
            case ev.Concluded():
                say("")
                print_answer(payload.text)
            case ev.Nudged():
                say(f"  Told: {payload.text}", "yellow")
            case ev.Asked():
                say(f"  ? {calls.get(payload.call)}: {payload.reason} ({payload.id})", "yellow")
            case ev.Answered():
                say(f"  You {'approved' if payload.approved else 'rejected'} {calls.get(payload.call)}", "yellow")
            case ev.Finished():
                say(f"  {calls.get(payload.call)} · {payload.outcome} · {event.trust.name}")
                text = (payload.whole or payload.text) if full else one_line(payload.text)
                say("\n".join(f"    {line}" for line in text.split("\n")), "dim")
            case ev.Stopped() if payload.status is not Status.DONE:
                say(f"  {payload.status.capitalize()}. {payload.reason}", "yellow")
            case ev.Undone():
                say(f"  Undone: {', '.join(payload.paths)}", "yellow")
    if run.staged and run.status is not Status.DONE:
        say(
            f"  Staged, and not landed: {', '.join(shown(each, Path(run.contract.folder)) for each in run.staged)}",
            "yellow",
        )
    say(f"\n{wording.closing_line(run)} · trust {run.trust.name}", "dim")
