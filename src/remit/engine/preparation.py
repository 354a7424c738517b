"""Before a run's first step: frame the conversation, and choose what goes with the request."""

import asyncio
from pathlib import Path

from remit.context import briefing
from remit.context.frame import agent_file, frame
from remit.context.passages import passages
from remit.core import events as ev
from remit.core.threads import in_thread
from remit.core.trust import Trust
from remit.core.view import Piece
from remit.engine.drive import Drive
from remit.search.items import Hit

PASSAGE_TOKENS = 700


async def prepare(drive: Drive) -> None:
    """The search runs while the model's library loads."""
    drive.window, hits = await asyncio.gather(drive.model.window(drive.listener), in_thread(lambda: _search(drive)))
    recorder = drive.recorder
    if not recorder.projection.frame or recorder.projection.frame.tools != drive.toolbox.listed:
        framed = frame(drive.layout, agent_file(drive.layout, drive.run.contract.agent), drive.toolbox.listed)
        recorder.record(framed, trust=min((piece.trust for piece in framed.pieces), default=Trust.HIGH))
    if not drive.run.briefed:
        pieces = _brief(drive, hits)
        sources = [source for piece in reversed(pieces) for source in piece.cites]
        recorder.record(ev.Briefed(pieces=pieces), trust=min(piece.trust for piece in pieces), sources=sources)


def _search(drive: Drive) -> list[Hit]:
    if drive.run.briefed:
        return []
    intent = drive.run.contract.intent
    hits = drive.finder.search(intent, ("note", "file"), drive.folder, drive.listener, limit=20, thorough=False)
    paths = {Path(hit.item.path) for hit in hits if hit.fits}
    # Content below MEDIUM never enters a view unasked.
    allowed = {path for path in paths if drive.trust_of(path) >= Trust.MEDIUM and drive.may_read(path)}
    return [hit for hit in hits if Path(hit.item.path) in allowed]


def _brief(drive: Drive, hits: list[Hit]) -> tuple[Piece, ...]:
    layout, folder, recorder = drive.layout, drive.folder, drive.recorder
    matching = passages(hits, layout, folder, drive.trust_of, min(PASSAGE_TOKENS, drive.window // 8))
    chosen = [
        briefing.place(layout, folder),
        *briefing.conventions(layout, folder, drive.may_read, drive.allowance, drive.listener),
    ]
    latest = {piece.name: piece.text for piece in recorder.projection.pieces}
    return (
        briefing.clock(layout, recorder.clock(), drive.settings.timezone),
        *(piece for piece in chosen if latest.get(piece.name) != recorder.secrets.mask(piece.text)),
        # All or none: a small model answers from the nearest passage, even when a better one came earlier.
        *(matching if any(latest.get(piece.name) != piece.text for piece in matching) else ()),
        *briefing.inputs(layout, drive.run.contract, 2 * drive.allowance),
    )
