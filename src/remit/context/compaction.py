"""Decide what leaves a view that nears the window: first old output, then the oldest steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from remit.context.entries import HistoryEntry, group_by_step
from remit.context.transcript import transcript
from remit.context.view_builder import ViewBuilder
from remit.core.conversation import HISTORY
from remit.core.run import Run
from remit.core.truncate import ends, head
from remit.core.trust import Trust
from remit.core.view import Layer, PromptPart, estimate_tokens
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import CONVENTION_FILES, Layout

# Shares of the window.
FULL = 0.8  # the rest is for the reply
ROOMY = 0.55  # clearing output is enough if it gets here; any less, and the next step would compact again
RECENT = 0.15  # the steps that a summary leaves as they are
GOAL, SKILLS, SUMMARY = 0.1, 0.2, 0.1
FRESH_STEPS = 2
HANDLE_TOKENS = 30
_STANDING = (
    "folder",
    "project",
    "coding",
    "planning",
    "hook",
    "contract",
    "agents offered",
    "skills offered",
    "tools offered",
)  # each is said only once


@dataclass(frozen=True)
class CompactionPlan:
    dropped: int
    cleared: tuple[str, ...]


def pressure(projection: ViewBuilder, window: int) -> float:
    return projection.view().tokens * projection.scale / window


def summary_tokens(window: int) -> int:
    return min(2000, int(SUMMARY * window))


def _clearable(entries: Sequence[HistoryEntry]) -> dict[str, int]:
    """What clearing each result would save, by its call."""
    return {
        entry.message.answers.id: entry.message.tokens - HANDLE_TOKENS
        for entry in entries
        if entry.message.answers and entry.handle and not entry.holds_skill and entry.message.tokens > 2 * HANDLE_TOKENS
    }


def plan_for_all(projection: ViewBuilder) -> CompactionPlan | None:
    """Give up every message for a summary, as the owner may ask between turns."""
    has_steps = any(entry.message.role == "assistant" for entry in projection.entries)
    return CompactionPlan(len(projection.entries), ()) if has_steps else None


def plan_compaction(projection: ViewBuilder, window: int) -> CompactionPlan | None:
    size, room = projection.view().tokens, window / projection.scale
    if size <= FULL * room:
        return None
    entries, steps = projection.entries, group_by_step(projection.entries)
    old = _clearable([entry for step in steps[:-FRESH_STEPS] for entry in step])
    size += sum(entry.message.tokens for entry in entries) - sum(m.tokens for m in projection.view().messages)
    if size - sum(old.values()) <= ROOMY * room:
        return CompactionPlan(0, tuple(old))
    kept = steps.pop()
    while steps and sum(entry.message.tokens for entry in (*steps[-1], *kept)) <= RECENT * room:
        kept = steps.pop() + kept
    dropped = entries[: len(entries) - len(kept)]
    if not any(entry.message.role == "assistant" for entry in dropped):  # a request or a summary cannot shrink
        dropped, kept = [], entries
    size -= sum(entry.message.tokens for entry in dropped) - (GOAL + SKILLS + SUMMARY) * room * bool(dropped)  # type: ignore[assignment]
    cleared = []
    for call, saving in sorted(_clearable(kept).items(), key=lambda pair: -pair[1]):
        if size > FULL * room:  # the last step alone is too large, and must be read a part at a time
            cleared.append(call)
            size -= saving
    return CompactionPlan(len(dropped), tuple(cleared)) if dropped or cleared else None


def build_replacement(
    layout: Layout, dropped: Sequence[HistoryEntry], summary: str, run: Run, window: int
) -> tuple[PromptPart, ...]:
    """What stands in for the dropped messages. Only the summary depends on a model: the rest is kept word for word."""
    trust = min(entry.trust for entry in dropped)
    earlier = {piece.name: piece for entry in dropped for piece in entry.pieces}
    if not run.contract.planning:
        earlier.pop("planning", None)
    standing = [piece for name, piece in earlier.items() if name in _STANDING or name.endswith(CONVENTION_FILES)]
    budget = 4 * summary_tokens(window)
    if not summary:
        before = head(earlier["summary"].text, budget // 2) if "summary" in earlier else ""
        summary = f"{before}\n{transcript(dropped[-20:], 150)[-budget // 2 :]}".strip()
    text = prompt(layout, "summary", text=head(summary, budget), history=HISTORY)
    return (
        *standing,
        *_skills(layout, [piece for piece in earlier.values() if piece.layer == "skills"], int(SKILLS * window)),
        _piece("working", "summary", text, "it stands for the steps that left the view", trust),
        *_goals(layout, dropped, earlier, run, int(GOAL * window)),
    )


def _piece(layer: Layer, name: str, text: str, why: str, trust: Trust) -> PromptPart:
    return PromptPart(layer=layer, name=name, text=text, why=why, trust=trust)


def _skills(layout: Layout, loaded: list[PromptPart], allowance: int) -> Iterator[PromptPart]:
    """The latest are kept whole. One that no longer fits is named, so that it can be loaded again."""
    for piece in reversed(loaded):
        if (cost := estimate_tokens(piece.text)) <= allowance:
            allowance -= cost
            yield piece
        else:
            yield piece.model_copy(update={"text": prompt(layout, "skill-dropped", name=piece.name)})


def _goals(
    layout: Layout, dropped: Sequence[HistoryEntry], earlier: dict[str, PromptPart], run: Run, allowance: int
) -> Iterator[PromptPart]:
    """Keep the conversation's first request, and this turn's. For `/compact`, that is the last one before it."""
    is_between_turns = run.contract.chore == "/compact"
    requests = [entry for entry in dropped if entry.request and not (is_between_turns and entry.run == run.id)]
    goals = {name: piece for name, piece in earlier.items() if name.startswith("request ")}
    for entry in requests:
        words = ends(entry.request or "", 2 * allowance, allowance)
        name = f"request {entry.run}"
        goals[name] = _piece("working", name, prompt(layout, "goal", text=words), "the request", entry.request_trust)
    latest = next(reversed(goals), None) if is_between_turns else f"request {run.id}"
    return (piece for place, (name, piece) in enumerate(goals.items()) if not place or name == latest)
