"""Keep the view inside the model's window, and the system prompt up to date."""

from collections.abc import Sequence

from remit.context import compaction, pinned_memory, request_context, self_knowledge
from remit.context.entries import HistoryEntry
from remit.context.system_prompt import build_system_prompt
from remit.context.transcript import transcript
from remit.core import events as ev
from remit.core.errors import ModelError
from remit.core.trust import Trust
from remit.core.updates import Notice
from remit.core.view import PromptPart
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.engine.standing_instructions import build_instruction_parts, was_dictated
from remit.guard.grants import allows_tool
from remit.search.note_metadata import NoteInfo
from remit.store.definitions.artifacts import prompt


async def compact(context: RunContext, plan: compaction.CompactionPlan | None = None, focus: str = "") -> bool:
    """Clear old output and summarise old steps. Return whether anything was done.

    Without a `plan`, nothing is done until the view nears the window. `focus` is what the owner wants kept.
    """
    view_builder = context.recorder.view_builder
    plan = plan or compaction.plan_compaction(view_builder, context.window)
    if not plan:
        return False
    dropped = view_builder.entries[: plan.dropped]
    parts = await _build_replacement(context, dropped, focus) if dropped else ()
    note = prompt(context.layout, "cleared")
    context.recorder.record(ev.Compacted(dropped=plan.dropped, cleared=plan.cleared, note=note, pieces=parts))
    if dropped:  # the provider's cache is lost anyway, so edits to the identity files can come in
        update_system_prompt(context)
    return True


async def _build_replacement(
    context: RunContext, dropped: Sequence[HistoryEntry], focus: str
) -> tuple[PromptPart, ...]:
    """Build what takes the place of the dropped messages."""
    summary = await _summarise(context, dropped, focus)
    parts = compaction.build_replacement(context.layout, dropped, summary, context.run, context.window)
    items = context.recorder.conversation.checklist
    if not items:
        return parts
    trust = min(entry.trust for entry in dropped)
    checklist = ev.ChecklistSet(items=items).as_text()
    return (*parts, request_context.note_part(context.layout, "checklist", "the work goes on", trust, text=checklist))


async def _summarise(context: RunContext, dropped: Sequence[HistoryEntry], focus: str) -> str:
    """Ask the curator for a summary. Return "" if the model fails."""
    words = compaction.summary_tokens(context.window) * 2 // 3
    request = prompt(context.layout, "summarise", text=transcript(dropped, 600), words=words)
    if focus:
        request += "\n" + prompt(context.layout, "summary-focus", text=focus)
    try:
        return await consult(context, "curator", request)
    except ModelError as error:
        context.listener(Notice(f"No summary could be made, so only the latest steps are noted. {error}"))
        return ""


def update_system_prompt(context: RunContext) -> None:
    """Build the system prompt, and record it if it has changed."""
    system_prompt = build_system_prompt(
        context.layout,
        context.agent,
        context.toolbox.listed,
        child=bool(context.parent) or context.run.contract.is_for_outside_caller,
        memory=[*describe_features(context), *build_instruction_parts(context), *_load_pinned_memory(context)],
        may_read=context.may_read if context.caller else None,
    )
    if system_prompt != context.recorder.view_builder.system_prompt:
        trust = min((part.trust for part in system_prompt.pieces), default=Trust.HIGH)
        context.recorder.record(system_prompt, trust=trust)


def describe_features(context: RunContext) -> list[PromptPart]:
    """Return the line that names what is set up, for a run that could be asked and could look up more."""
    if not (context.speaks_to_owner and allows_tool(context.run.grant, "find")):
        return []
    return [self_knowledge.features_part(context.layout, context.toolbox.features.resident())]


def _load_pinned_memory(context: RunContext) -> list[PromptPart]:
    """Return the notes that are always loaded. A child inherits none, and a run with one narrow job needs none."""
    layout, contract = context.layout, context.run.contract
    has_one_job = (contract.kind == "upkeep" or contract.is_for_outside_caller) and not context.eval_mode
    if context.parent or has_one_job or not layout.memory.is_dir() or not allows_tool(context.run.grant, "find"):
        return []
    levels = [Trust.HIGH]

    def is_trusted(note: NoteInfo) -> bool:
        path = layout.root / note.name
        if not context.may_read(path):
            return False
        level = context.trust_of(path)
        if level < Trust.MEDIUM:
            return False
        levels.append(level)
        return True

    allowance = pinned_memory.tokens_for_notes(
        layout, min(context.settings.memory.resident_tokens, context.window // 8)
    )
    candidates = context.searcher.notes(lambda cards, _: pinned_memory.find_candidates(cards))
    notes = list(pinned_memory.choose_notes(candidates, is_trusted, allowance, context.today))
    journal = context.recorder.journal
    dictated = {note.name for note in notes if note.is_claim and was_dictated(journal, note.name, note.gist)}
    return [
        part.model_copy(update={"trust": min(levels)})
        for part in pinned_memory.build_parts(layout, notes, context.today, dictated)
    ]
