"""Describe an evolution in words: its steps, its score curve and its diff."""

from pathlib import Path

from remit.core.formatting import counted, dollars, visible
from remit.engine.run_context import RunContext
from remit.evolve import confidence
from remit.evolve.optimizer import Comparison, Search, SearchStep
from remit.evolve.subjects import Subject
from remit.store.formats import forms
from remit.store.formats.managed_sections import fenced, inline
from remit.store.fs.layout import Layout, real

FOLDER = Path("work", "evolutions")
WIDTH = 30  # of the curve's bars


def path_for(layout: Layout, subject: Subject, run: str) -> Path:
    return real(layout.root / FOLDER / f"{forms.slug(subject.name)}-{run}.md")


def _format_score(step: SearchStep) -> str:
    if step.note:
        return step.note
    return f"{step.score:.0%}" if step.kept else f"at most {step.score:.0%}"


def describe_step(step: SearchStep) -> str:
    if step.label == "start":
        return f"At the start: {_format_score(step)} of the held-out cases."
    edits = counted(len(step.changes), "edit")
    return f"{step.label.capitalize()}: {edits}, {_format_score(step)}, {'kept' if step.kept else 'rejected'}."


def summarize(search: Search, comparison: Comparison | None) -> str:
    """Summarize how the scores changed, and how sure the change is."""
    start = search.steps[0].score
    if search.best.text == search.base.text:
        if start == 1:
            why = "there is nothing to gain"
        elif len(search.steps) > 1:
            why = "no edit did better"
        else:
            why = "no usable edit was proposed"
        return f"It scores {start:.0%} on the held-out cases, and {why}."
    summary = f"Held-out cases went from {start:.0%} to {search.best_score:.0%}."
    if not comparison:
        return summary
    count = len(search.splits.test)
    low, high = confidence.interval(comparison.after, count)
    return (
        f"{summary} On {count} untouched cases it went from {comparison.before:.0%} to {comparison.after:.0%} "
        f"({low:.0%} to {high:.0%}), winning {comparison.won} and losing {comparison.lost}; "
        f"the chance of that by luck is {comparison.chance:.2g}."
    )


def _draw_curve(steps: list[SearchStep]) -> list[str]:
    best = 0.0
    rows = []
    for step in steps:
        if step.kept:
            best = step.score
        bar = "█" * round(WIDTH * best)
        row = f"{step.label:<28} {bar:<{WIDTH}} {best:4.0%}"
        if not step.kept:
            row += f"  rejected: {_format_score(step)}"
        rows.append(row)
    return rows


def render(subject: str, context: RunContext, search: Search, summary: str, diff: str) -> str:
    """Return the full report as Markdown."""
    usage = context.run.usage
    cost = dollars(usage.cost_usd)
    edits = [
        f"- {'Kept' if step.kept else 'Rejected'}, {step.label}: {change.op} "
        f"{inline(change.new or change.old, 120)} ({inline(change.why, 160)})"
        for step in search.steps
        for change in step.changes
    ]
    parts = [
        f"# Evolution of {inline(subject)}",
        summary,
        f"Run {context.run.id}, {context.now:%Y-%m-%d %H:%M}. Cases: {search.splits}. "
        f"{usage.input_tokens + usage.output_tokens:,} tokens, {cost}.",
        "## The best held-out score, step by step",
        "\n".join(["```", *_draw_curve(search.steps), "```"]),
    ]
    if diff:
        parts += ["## The change", fenced(visible(diff), "diff")]
    if edits:
        parts += ["## Edits", "\n".join(edits)]
    return "\n\n".join(parts) + "\n"
