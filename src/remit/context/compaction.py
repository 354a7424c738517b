"""Decide what leaves a view that nears the window: first old output, then the oldest steps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from remit.context.entries import HistoryEntry, group_by_step
from remit.context.transcript import transcript
from remit.context.view_builder import ViewBuilder
from remit.core.conversation import HISTORY
from remit.core.run import Run
from remit.core.truncate import head, head_and_tail
from remit.core.view import PromptPart, estimate_tokens
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import CONVENTION_FILES, Layout

# Shares of the window.
FULL = 0.8  # the rest is for the reply
ROOMY = 0.55  # clearing output is enough if it gets here; any less, and the next step would compact again
RECENT = 0.15  # the steps that a summary leaves as they are
GOAL = 0.1
SKILLS = 0.2
SUMMARY = 0.1

FRESH_STEPS = 2  # whose output is not cleared as old
HANDLE_TOKENS = 30  # of the note that takes a cleared output's place

# The model is told each of these only once, so they outlast a summary.
_STANDING_PARTS = (
    "folder",
    "project",
    "coding",
    "planning",
    "hook",
    "contract",
    "agents offered",
    "skills offered",
    "tools offered",
)


@dataclass(frozen=True)
class CompactionPlan:
    dropped: int  # how many of the oldest messages give way to a summary
    cleared: tuple[str, ...]  # the calls whose output gives way to a handle


def window_pressure(view_builder: ViewBuilder, window: int) -> float:
    """Return the share of the window that the next view fills."""
    return view_builder.view().tokens * view_builder.scale / window


def summary_tokens(window: int) -> int:
    return min(2000, int(SUMMARY * window))


def plan_for_all(view_builder: ViewBuilder) -> CompactionPlan | None:
    """Plan to give up every message for a summary, as the owner may ask between turns."""
    return CompactionPlan(len(view_builder.entries), ()) if _has_reply(view_builder.entries) else None


def plan_compaction(view_builder: ViewBuilder, window: int) -> CompactionPlan | None:
    """Plan the least that makes the view fit. Return None if it fits, or if nothing can go."""
    view, entries = view_builder.view(), view_builder.entries
    capacity = window / view_builder.scale
    if view.tokens <= FULL * capacity:
        return None
    # A per-step view leaves messages out, and the plan is for all of them.
    size: float = view.tokens + _count_tokens(entries) - sum(message.tokens for message in view.messages)
    steps = group_by_step(entries)
    old_output = _savings_by_call([entry for step in steps[:-FRESH_STEPS] for entry in step])
    if size - sum(old_output.values()) <= ROOMY * capacity:
        return CompactionPlan(0, tuple(old_output))

    kept = steps.pop()
    while steps and _count_tokens([*steps[-1], *kept]) <= RECENT * capacity:
        kept = steps.pop() + kept
    dropped = entries[: len(entries) - len(kept)]
    if _has_reply(dropped):
        size -= _count_tokens(dropped) - (GOAL + SKILLS + SUMMARY) * capacity
    else:  # a request or a summary cannot shrink
        dropped, kept = [], entries

    cleared = []
    for call, saving in sorted(_savings_by_call(kept).items(), key=lambda pair: -pair[1]):
        if size > FULL * capacity:  # the last step alone is too large, and must be read a part at a time
            cleared.append(call)
            size -= saving
    return CompactionPlan(len(dropped), tuple(cleared)) if dropped or cleared else None


def _count_tokens(entries: Iterable[HistoryEntry]) -> int:
    return sum(entry.message.tokens for entry in entries)


def _has_reply(entries: Iterable[HistoryEntry]) -> bool:
    return any(entry.message.role == "assistant" for entry in entries)


def _savings_by_call(entries: Sequence[HistoryEntry]) -> dict[str, int]:
    """Return the tokens that clearing each tool result would save."""
    return {
        entry.message.answers.id: entry.message.tokens - HANDLE_TOKENS
        for entry in entries
        if entry.message.answers and entry.handle and not entry.holds_skill and entry.message.tokens > 2 * HANDLE_TOKENS
    }


def build_replacement(
    layout: Layout, dropped: Sequence[HistoryEntry], summary: str, run: Run, window: int
) -> tuple[PromptPart, ...]:
    """Build what stands in for the dropped messages. Only the summary depends on a model: the rest is word for word."""
    earlier = {part.name: part for entry in dropped for part in entry.pieces}
    if not run.contract.planning:
        earlier.pop("planning", None)
    standing = [part for name, part in earlier.items() if name in _STANDING_PARTS or name.endswith(CONVENTION_FILES)]
    skills = [part for part in earlier.values() if part.layer == "skills"]

    max_bytes = 4 * summary_tokens(window)
    if not summary:  # no model made one, so the last summary and the latest steps must do
        last_summary = head(earlier["summary"].text, max_bytes // 2) if "summary" in earlier else ""
        latest_steps = transcript(dropped[-20:], 150)[-max_bytes // 2 :]
        summary = f"{last_summary}\n{latest_steps}".strip()
    summary_part = PromptPart(
        layer="working",
        name="summary",
        text=prompt(layout, "summary", text=head(summary, max_bytes), history=HISTORY),
        why="it stands for the steps that left the view",
        trust=min(entry.trust for entry in dropped),
    )
    return (
        *standing,
        *_keep_skills(layout, skills, int(SKILLS * window)),
        summary_part,
        *_keep_requests(layout, dropped, earlier, run, int(GOAL * window)),
    )


def _keep_skills(layout: Layout, loaded: list[PromptPart], allowance: int) -> Iterator[PromptPart]:
    """Keep the latest skills whole. One that no longer fits is named, so that it can be loaded again."""
    for skill in reversed(loaded):
        cost = estimate_tokens(skill.text)
        if cost <= allowance:
            allowance -= cost
            yield skill
        else:
            yield skill.model_copy(update={"text": prompt(layout, "skill-dropped", name=skill.name)})


def _keep_requests(
    layout: Layout, dropped: Sequence[HistoryEntry], earlier: dict[str, PromptPart], run: Run, allowance: int
) -> list[PromptPart]:
    """Keep the conversation's first request, and this turn's. For `/compact`, that is the last one before it."""
    is_between_turns = run.contract.chore == "/compact"
    requests = {name: part for name, part in earlier.items() if name.startswith("request ")}
    for entry in dropped:
        if not entry.request or (is_between_turns and entry.run == run.id):
            continue
        name = f"request {entry.run}"
        text = prompt(layout, "goal", text=head_and_tail(entry.request, 2 * allowance, allowance))
        requests[name] = PromptPart(layer="working", name=name, text=text, why="the request", trust=entry.request_trust)
    first = next(iter(requests), None)
    latest = next(reversed(requests), None) if is_between_turns else f"request {run.id}"
    return [part for name, part in requests.items() if name in (first, latest)]
