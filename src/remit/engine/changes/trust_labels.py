"""Label what a run writes with the run's trust."""

from pathlib import Path

from remit.core import events as ev
from remit.core.base import digest
from remit.core.owners_words import is_quoted_from, plain
from remit.core.trust import Trust
from remit.engine.recorder import Recorder
from remit.guard.labels import Labels, added_lines

SHORTEST_KNOWN_COPY = 20  # bytes; less could be anybody's


def label_write(
    recorder: Recorder,
    labels: Labels,
    path: Path,
    before: bytes | None,
    after: bytes | None,
    trust: Trust,
    *,
    new: bool = True,
    by: str | None = None,
    source: str = "",
) -> None:
    """Record the labels that a write brings with it.

    `after` is None if it is too large. Content that is not `new` to the folder is labelled at this path only.
    `by` is the run that wrote it, if it was staged.
    """
    content = digest(after) if after and new and len(after) >= SHORTEST_KNOWN_COPY else None
    if before and after:
        # The file's hash changes with the edit, and a later copy or move is known only by that.
        for mark in labels.labels_after_edit(path, before, after):
            update = {"path": str(path), "content": content, "left": None, "by": mark.run}
            recorder.record(mark.event.model_copy(update=update), trust=mark.label.trust)
    if trust < Trust.MEDIUM:
        added = added_lines(before, after)
        tainted_lines = None if added is None else _drop_dictated_lines(added, recorder)  # None is the whole file
        adds_no_taint = tainted_lines == ()
        only_adds_lines = bool(added) and added_lines(after, before or b"") == {}
        if not (adds_no_taint and only_adds_lines):
            left = digest(after) if adds_no_taint and before and after is not None else None
            cause = recorder.conversation.lowered_by.get(trust) or source or None
            labelled = ev.Labelled(path=str(path), content=content, left=left, lines=tainted_lines, source=cause, by=by)
            recorder.record(labelled, trust=trust)
            return
    if before is None and labels.marked(path):  # another file once had this name
        recorder.record(ev.Labelled(path=str(path), by=by), trust=max(trust, Trust.MEDIUM))


def _drop_dictated_lines(lines: dict[str, str], recorder: Recorder) -> tuple[str, ...]:
    """Return the hashes of the lines, without those that only repeat a stretch of one of the owner's messages."""
    payloads = (event.payload for event in recorder.conversation.said)
    messages = [plain(payload.contract.intent) for payload in payloads if isinstance(payload, ev.Started)]
    return tuple(line_hash for line_hash, line in lines.items() if not is_quoted_from(line, messages))
