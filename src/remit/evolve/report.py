"""An evolution in words: its steps, its curve and its diff."""

from pathlib import Path

from remit.core.formatting import counted, dollars, visible
from remit.engine.run_context import RunContext
from remit.evolve import confidence
from remit.evolve.optimizer import Finding, Search, Step
from remit.evolve.subjects import Subject
from remit.store.formats import forms
from remit.store.formats.managed_sections import fenced, inline
from remit.store.fs.layout import Layout, real

FOLDER = Path("work", "evolutions")
WIDTH = 30  # of the curve's bars


def path_for(layout: Layout, subject: Subject, run: str) -> Path:
    return real(layout.root / FOLDER / f"{forms.slug(subject.name)}-{run}.md")


def _score(step: Step) -> str:
    return step.note or f"{'at most ' * (not step.kept)}{step.score:.0%}"


def line(step: Step) -> str:
    if step.label == "start":
        return f"At the start: {_score(step)} of the held-out cases."
    edits = counted(len(step.changes), "edit")
    return f"{step.label.capitalize()}: {edits}, {_score(step)}, {'kept' if step.kept else 'rejected'}."


def verdict(search: Search, finding: Finding | None) -> str:
    start = search.steps[0].score
    if search.best.text == search.base.text:
        why = (
            "there is nothing to gain"
            if start == 1
            else "no edit did better"
            if search.steps[1:]
            else "no usable edit was proposed"
        )
        return f"It scores {start:.0%} on the held-out cases, and {why}."
    said = f"Held-out cases went from {start:.0%} to {search.best_score:.0%}."
    if not finding:
        return said
    low, high = confidence.interval(finding.after, count := len(search.splits.test))
    return (
        f"{said} On {count} untouched cases it went from {finding.before:.0%} to {finding.after:.0%} "
        f"({low:.0%} to {high:.0%}), winning {finding.won} and losing {finding.lost}; "
        f"the chance of that by luck is {finding.chance:.2g}."
    )


def whole(subject: str, context: RunContext, search: Search, summary: str, diff: str) -> str:
    usage, best, curve = context.run.usage, 0.0, []
    for step in search.steps:
        best = step.score if step.kept else best
        curve.append(
            f"{step.label:<28} {'█' * round(WIDTH * best):<{WIDTH}} {best:4.0%}"
            + f"  rejected: {_score(step)}" * (not step.kept)
        )
    cost = dollars(usage.cost_usd)
    edits = [
        f"- {'Kept' if step.kept else 'Rejected'}, {step.label}: {each.op} "
        f"{inline(each.new or each.old, 120)} ({inline(each.why, 160)})"
        for step in search.steps
        for each in step.changes
    ]
    parts = [
        f"# Evolution of {inline(subject)}",
        summary,
        f"Run {context.run.id}, {context.now:%Y-%m-%d %H:%M}. Cases: {search.splits}. "
        f"{usage.input_tokens + usage.output_tokens:,} tokens, {cost}.",
        "## The best held-out score, step by step",
        "\n".join(["```", *curve, "```"]),
        *["## The change", fenced(visible(diff), "diff")] * bool(diff),
        *["## Edits", "\n".join(edits)] * bool(edits),
    ]
    return "\n\n".join(parts) + "\n"
