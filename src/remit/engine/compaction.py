"""Keep the view inside the model's window."""

from remit.context import compaction, pinned_memory, request_context
from remit.context.system_prompt import frame
from remit.context.transcript import transcript
from remit.core import events as ev
from remit.core.errors import ModelError
from remit.core.trust import Trust
from remit.core.updates import Notice
from remit.core.view import PromptPart
from remit.engine.run_context import RunContext
from remit.engine.side_call import consult
from remit.guard.grants import offers
from remit.search.note_metadata import Filed
from remit.store.definitions.artifacts import prompt


def _resident(context: RunContext) -> list[PromptPart]:
    """A child inherits nothing, and a run that does no more than one job for the runtime needs nothing."""
    layout, contract = context.layout, context.run.contract
    one_job = (contract.kind == "upkeep" or contract.for_a_stranger) and not context.trying
    if context.parent or one_job or not layout.memory.is_dir() or not offers(context.run.grant, "find"):
        return []
    levels = [Trust.HIGH]

    def trusted(filed: Filed) -> bool:
        path = layout.root / filed.name
        level = context.trust_of(path) if context.may_read(path) else Trust.UNTRUSTED
        levels.extend([level] * (level >= Trust.MEDIUM))
        return level >= Trust.MEDIUM

    allowance = pinned_memory.room(layout, min(context.settings.memory.resident_tokens, context.window // 8))
    found = context.finder.notes(lambda cards, _: pinned_memory.candidates(cards))
    pieces = pinned_memory.piece(layout, list(pinned_memory.chosen(found, trusted, allowance, context.today)))
    return [each.model_copy(update={"trust": min(levels)}) for each in pieces]


def reframe(context: RunContext) -> None:
    apart = bool(context.parent) or context.run.contract.for_a_stranger
    may_read = context.may_read if context.caller else None
    framed = frame(
        context.layout, context.agent, context.toolbox.listed, child=apart, memory=_resident(context), may_read=may_read
    )
    if framed != context.recorder.view_builder.frame:
        context.recorder.record(framed, trust=min((piece.trust for piece in framed.pieces), default=Trust.HIGH))


async def make_room(context: RunContext) -> bool:
    """Whether anything was done. Nothing is until the view nears the window."""
    plan = compaction.plan(context.recorder.view_builder, context.window)
    if plan:
        await compact(context, plan)
    return bool(plan)


async def compact(context: RunContext, plan: compaction.CompactionPlan, focus: str = "") -> None:
    """`focus` is what the owner wants the summary to keep."""
    projection, layout = context.recorder.view_builder, context.layout
    dropped, summary = projection.entries[: plan.dropped], ""
    if dropped:
        words = compaction.summary_tokens(context.window) * 2 // 3
        request = prompt(layout, "summarise", text=transcript(dropped, 600), words=words)
        if focus:
            request += "\n" + prompt(layout, "summary-focus", text=focus)
        try:
            summary = await consult(context, "curator", request)
        except ModelError as error:
            context.listener(Notice(f"No summary could be made, so only the latest steps are noted. {error}"))
    pieces = compaction.carried(layout, dropped, summary, context.run, context.window) if dropped else ()
    if dropped and (items := context.recorder.conversation.checklist):
        why, trust = "the work goes on", min(entry.trust for entry in dropped)
        pieces += (request_context.note(layout, "checklist", why, trust, text=ev.ChecklistSet(items=items).as_text()),)
    context.recorder.record(
        ev.Compacted(dropped=plan.dropped, cleared=plan.cleared, note=prompt(layout, "cleared"), pieces=pieces)
    )
    if dropped:  # the provider's cache is lost anyway, so edits to the identity files can come in
        reframe(context)
