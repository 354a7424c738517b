"""Keep the view inside the model's window."""

from remit.context import compaction, pinned_memory, request_context
from remit.context.system_prompt import frame
from remit.context.transcript import transcript
from remit.core import events as ev
from remit.core.errors import ModelError
from remit.core.trust import Trust
from remit.core.updates import Notice
from remit.core.view import Piece
from remit.engine.run_context import Drive
from remit.engine.side_call import consult
from remit.guard.grants import offers
from remit.search.note_metadata import Filed
from remit.store.definitions.artifacts import prompt


def _resident(drive: Drive) -> list[Piece]:
    """A child inherits nothing, and a run that does no more than one job for the runtime needs nothing."""
    layout, contract = drive.layout, drive.run.contract
    one_job = (contract.kind == "upkeep" or contract.for_a_stranger) and not drive.trying
    if drive.parent or one_job or not layout.memory.is_dir() or not offers(drive.run.grant, "find"):
        return []
    levels = [Trust.HIGH]

    def trusted(filed: Filed) -> bool:
        path = layout.root / filed.name
        level = drive.trust_of(path) if drive.may_read(path) else Trust.UNTRUSTED
        levels.extend([level] * (level >= Trust.MEDIUM))
        return level >= Trust.MEDIUM

    allowance = pinned_memory.room(layout, min(drive.settings.memory.resident_tokens, drive.window // 8))
    found = drive.finder.notes(lambda cards, _: pinned_memory.candidates(cards))
    pieces = pinned_memory.piece(layout, list(pinned_memory.chosen(found, trusted, allowance, drive.today)))
    return [each.model_copy(update={"trust": min(levels)}) for each in pieces]


def reframe(drive: Drive) -> None:
    apart = bool(drive.parent) or drive.run.contract.for_a_stranger
    may_read = drive.may_read if drive.caller else None
    framed = frame(
        drive.layout, drive.agent, drive.toolbox.listed, child=apart, memory=_resident(drive), may_read=may_read
    )
    if framed != drive.recorder.projection.frame:
        drive.recorder.record(framed, trust=min((piece.trust for piece in framed.pieces), default=Trust.HIGH))


async def make_room(drive: Drive) -> bool:
    """Whether anything was done. Nothing is until the view nears the window."""
    plan = compaction.plan(drive.recorder.projection, drive.window)
    if plan:
        await compact(drive, plan)
    return bool(plan)


async def compact(drive: Drive, plan: compaction.Plan, focus: str = "") -> None:
    """`focus` is what the owner wants the summary to keep."""
    projection, layout = drive.recorder.projection, drive.layout
    dropped, summary = projection.entries[: plan.dropped], ""
    if dropped:
        words = compaction.summary_tokens(drive.window) * 2 // 3
        request = prompt(layout, "summarise", text=transcript(dropped, 600), words=words)
        if focus:
            request += "\n" + prompt(layout, "summary-focus", text=focus)
        try:
            summary = await consult(drive, "curator", request)
        except ModelError as error:
            drive.listener(Notice(f"No summary could be made, so only the latest steps are noted. {error}"))
    pieces = compaction.carried(layout, dropped, summary, drive.run, drive.window) if dropped else ()
    if dropped and (items := drive.recorder.conversation.checklist):
        why, trust = "the work goes on", min(entry.trust for entry in dropped)
        pieces += (request_context.note(layout, "checklist", why, trust, text=ev.ChecklistSet(items=items).as_text()),)
    drive.recorder.record(
        ev.Compacted(dropped=plan.dropped, cleared=plan.cleared, note=prompt(layout, "cleared"), pieces=pieces)
    )
    if dropped:  # the provider's cache is lost anyway, so edits to the identity files can come in
        reframe(drive)
