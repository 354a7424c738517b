"""Whatever a run writes carries the run's trust."""

from pathlib import Path

from remit.core import events as ev
from remit.core.record import digest
from remit.core.trust import Trust
from remit.engine.recorder import Recorder
from remit.guard.labels import Labels, added_lines

SHORTEST_KNOWN_COPY = 20  # bytes; less could be anybody's


def label(
    recorder: Recorder,
    labels: Labels,
    path: Path,
    before: bytes | None,
    after: bytes | None,
    trust: Trust,
    *,
    new: bool = True,
    by: str | None = None,
) -> None:
    """`after` is None if it is too large. Content that is not `new` to the folder is labelled at this path only.

    `by` is the run that wrote it, if it was staged.
    """
    if trust < Trust.MEDIUM:
        content = digest(after) if after and new and len(after) >= SHORTEST_KNOWN_COPY else None
        lines = added_lines(before, after)
        left = digest(after) if lines == () and before and after is not None else None
        source = recorder.conversation.lowered_by.get(trust)
        recorder.record(
            ev.Labelled(path=str(path), content=content, left=left, lines=lines, source=source, by=by), trust=trust
        )
    elif before is None and labels.marked(path):  # another file once had this name
        recorder.record(ev.Labelled(path=str(path), by=by), trust=trust)
