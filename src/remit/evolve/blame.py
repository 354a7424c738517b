"""Work out why each part of a file is there, from the patches and runs that changed it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import RemitError
from remit.core.trust import Trust
from remit.engine.changes.steering_patches import OWNER, Proposal
from remit.engine.file_change_stores import Stores
from remit.store.formats.merge import lines_of
from remit.store.journal.journal import Journal


@dataclass(frozen=True)
class Origin:
    """Who wrote some lines, and why."""

    by: str  # "you", "patch ID" or "run ID"
    why: str = ""
    time: datetime | None = None
    trust: Trust = Trust.HIGH  # of `why`
    seen: bool = True  # the owner wrote or accepted it


BY_HAND = Origin("you")


@dataclass(frozen=True)
class BlameBlock:
    """Consecutive lines that have the same origin."""

    first: int  # line, from 1
    lines: tuple[str, ...]
    origin: Origin


@dataclass(frozen=True)
class Palimpsest:
    """A file's history: where its lines came from, and which were removed."""

    parts: list[BlameBlock]
    patches: list[Proposal]  # oldest first, whatever became of them
    gone: list[tuple[str, Origin]]  # lines that were taken out, each with who did that
    vouched: list[str]  # its lines as the owner last had them, before any change that they have not seen


@dataclass(frozen=True)
class _Revision:
    """One recorded change of the file, between two stored versions."""

    before: str | None
    after: str | None
    origin: Origin
    reasons: dict[str, str]


def _revisions(journal: Journal, path: Path, patches: list[Proposal]) -> Iterator[_Revision]:
    """Yield the changes that accepted patches and runs made to the file."""
    for proposal in patches:
        patch = proposal.patch
        index = [part.target for part in patch.parts].index(str(path))
        for event in journal.latest("settled", "id", proposal.id):
            resolved = event.payload
            if isinstance(resolved, ev.PatchResolved) and resolved.status == "accepted":
                seen = resolved.by == OWNER
                origin = Origin(f"patch {proposal.id}", patch.hypothesis, event.time, proposal.trust, seen)
                yield _Revision(*resolved.versions[index], origin, patch.reasons)
    for event in journal.events_about_file(str(path), "changed"):
        change = event.payload
        if not isinstance(change, ev.Changed):
            continue
        run_id = change.by or event.run
        started = journal.started(run_id)
        if started:
            origin = Origin(f"run {run_id}", started.contract.intent, event.time, event.trust, seen=False)
            yield _Revision(change.before, change.after, origin, {})


class _LineTracker:
    """Follows a file from version to version, and keeps the origin of each line."""

    def __init__(self) -> None:
        self.lines: list[tuple[str, Origin]] = []
        self.removed: dict[str, Origin] = {}
        self.last_seen_by_owner: list[str] = []
        self._earlier_origins: dict[str, Origin] = {}

    def move_to(self, data: bytes | None, origin: Origin, reasons: dict[str, str]) -> None:
        new_lines = lines_of(data)
        matcher = SequenceMatcher(None, [line for line, _ in self.lines], new_lines, autojunk=len(new_lines) > 2000)
        result = []
        for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
            if tag == "equal":
                result += self.lines[old_start:old_end]
                continue
            if origin.seen:
                self.last_seen_by_owner = new_lines
            self.removed.update({line: origin for line, _ in self.lines[old_start:old_end] if line.strip()})
            for line in new_lines[new_start:new_end]:
                line_origin = replace(origin, why=reasons.get(line.strip(), origin.why))
                if origin is BY_HAND and line.strip():  # a line that the owner moved or restored keeps its origin
                    line_origin = self._earlier_origins.get(line, line_origin)
                result.append((line, line_origin))
        self.lines = result
        self._earlier_origins.update(result)

    def blocks(self) -> list[BlameBlock]:
        numbered = [(number, origin) for number, (line, origin) in enumerate(self.lines, 1) if line.strip()]
        blocks = []
        for origin, group in groupby(numbered, key=lambda pair: pair[1]):
            numbers = [number for number, _ in group]
            first, last = numbers[0], numbers[-1]
            blocks.append(BlameBlock(first, tuple(line for line, _ in self.lines[first - 1 : last]), origin))
        return blocks


def read(stores: Stores, journal: Journal, path: Path) -> Palimpsest:
    """Return the file's history. Any difference between two recorded changes is the owner's edit, undo or revert."""
    patches = stores.patches.to(path)
    tracker = _LineTracker()
    for revision in sorted(_revisions(journal, path, patches), key=lambda revision: str(revision.origin.time)):
        before = stores.history.get(revision.before) if revision.before else None
        after = stores.history.get(revision.after) if revision.after else None
        was_erased = (revision.before and before is None) or (revision.after and after is None)
        if not was_erased:
            with suppress(RemitError):  # the file was not text then
                tracker.move_to(before or None, BY_HAND, {})
                tracker.move_to(after or None, revision.origin, revision.reasons)
    tracker.move_to(path.read_bytes() if path.is_file() else None, BY_HAND, {})
    present = {line for line, _ in tracker.lines}
    gone = [(line, origin) for line, origin in tracker.removed.items() if line not in present]
    return Palimpsest(tracker.blocks(), patches, gone, tracker.last_seen_by_owner)


def _shorten(text: str) -> str:
    return " ".join(text.split())[:160]


def describe_for_proposer(history: Palimpsest, most: int = 20) -> str:
    """Describe the history for the model that proposes edits. Reasons of less than MEDIUM trust are left out."""
    lines = []
    for part in history.parts[-most:]:
        if part.origin is BY_HAND:
            reason = "the owner wrote it"
        elif part.origin.trust >= Trust.MEDIUM:
            reason = _shorten(part.origin.why)
        else:
            reason = ""
        lines.append(f'- "{_shorten(" ".join(part.lines))}": {reason}')
    removed_by_owner = [line for line, origin in history.gone if origin is BY_HAND]
    lines += [f'- The owner took out: "{_shorten(line)}"' for line in removed_by_owner[-most:]]
    for proposal in history.patches[-most:]:
        if proposal.status in ("rejected", "reverted") and proposal.trust >= Trust.MEDIUM:
            added = _shorten(" ".join(line for edit in proposal.patch.edits for line in edit.lines))
            note = _shorten(proposal.verdict.note) if proposal.verdict else ""
            lines.append(f'- The owner {proposal.status} "{added}". {note}'.strip())
    return "\n".join(lines)


def drift(history: Palimpsest, new: bytes) -> float:
    """Return the share of the lines that the owner last saw which the new version no longer has."""
    seen = [line for line in history.vouched if line.strip()]
    kept = set(lines_of(new))
    return sum(line not in kept for line in seen) / len(seen) if seen else 0.0
