"""Why each part of a file is there, worked out from the patches and the runs that changed it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import RemitError
from remit.core.trust import Trust
from remit.engine.changes.patches import OWNER, Proposal
from remit.engine.stores import Stores
from remit.store.formats.merge import lines_of
from remit.store.journal.journal import Journal


@dataclass(frozen=True)
class Origin:
    by: str  # "you", "patch ID" or "run ID"
    why: str = ""
    time: datetime | None = None
    trust: Trust = Trust.HIGH  # of `why`
    seen: bool = True  # the owner wrote or accepted it


BY_HAND = Origin("you")


@dataclass(frozen=True)
class Part:
    first: int  # line, from 1
    lines: tuple[str, ...]
    origin: Origin


@dataclass(frozen=True)
class Palimpsest:
    parts: list[Part]
    patches: list[Proposal]  # oldest first, whatever became of them
    gone: list[tuple[str, Origin]]  # lines that were taken out, each with who did that
    vouched: list[str]  # its lines as the owner last had them, before any change that they have not seen


@dataclass(frozen=True)
class _Turn:
    before: str | None
    after: str | None
    origin: Origin
    reasons: dict[str, str]


def _turns(stores: Stores, journal: Journal, path: Path, patches: list[Proposal]) -> Iterator[_Turn]:
    for proposal in patches:
        place = [part.target for part in proposal.patch.parts].index(str(path))
        for event in journal.latest("settled", "id", proposal.id):
            if isinstance(settled := event.payload, ev.PatchResolved) and settled.status == "accepted":
                patch, seen = proposal.patch, settled.by == OWNER
                origin = Origin(f"patch {proposal.id}", patch.hypothesis, event.time, proposal.trust, seen)
                yield _Turn(*settled.versions[place], origin, patch.reasons)
    for event in journal.naming(str(path), "changed"):
        if isinstance(change := event.payload, ev.Changed) and (started := journal.started(change.by or event.run)):
            origin = Origin(f"run {change.by or event.run}", started.contract.intent, event.time, event.trust, False)
            yield _Turn(change.before, change.after, origin, {})


def read(stores: Stores, journal: Journal, path: Path) -> Palimpsest:
    """What lies between two recorded changes is the owner's: an edit by hand, an undo or a revert."""
    patches = stores.patches.to(path)
    held, gone, known, vouched = list[tuple[str, Origin]](), dict[str, Origin](), dict[str, Origin](), list[str]()

    def move_to(data: bytes | None, origin: Origin, reasons: dict[str, str]) -> None:
        nonlocal held, vouched
        new, result = lines_of(data), []
        for tag, i, j, k, m in SequenceMatcher(None, [line for line, _ in held], new, len(new) > 2000).get_opcodes():
            if tag == "equal":
                result += held[i:j]
                continue
            vouched = new if origin.seen else vouched
            gone.update({line: origin for line, _ in held[i:j] if line.strip()})
            for line in new[k:m]:
                own = Origin(origin.by, reasons.get(line.strip(), origin.why), origin.time, origin.trust, origin.seen)
                result.append((line, known.get(line, own) if origin is BY_HAND and line.strip() else own))
        known.update(held := result)

    for turn in sorted(_turns(stores, journal, path, patches), key=lambda each: str(each.origin.time)):
        before, after = (version and stores.history.get(version) for version in (turn.before, turn.after))
        with suppress(RemitError):  # it was not text then
            if (before is None) == (turn.before is None) and (after is None) == (turn.after is None):  # else erased
                move_to(before or None, BY_HAND, {})
                move_to(after or None, turn.origin, turn.reasons)
    move_to(path.read_bytes() if path.is_file() else None, BY_HAND, {})
    numbered = [(number, line, origin) for number, (line, origin) in enumerate(held, 1) if line.strip()]
    groups = ((origin, list(lines)) for origin, lines in groupby(numbered, key=lambda each: each[2]))
    parts = [
        Part(lines[0][0], tuple(line for line, _ in held[lines[0][0] - 1 : lines[-1][0]]), origin)
        for origin, lines in groups
    ]
    present = {line for line, _ in held}
    return Palimpsest(parts, patches, [each for each in gone.items() if each[0] not in present], vouched)


def for_the_evolver(found: Palimpsest, most: int = 20) -> str:
    """Without the reasons of runs below MEDIUM."""

    def short(text: str) -> str:
        return " ".join(text.split())[:160]

    lines = [
        f'- "{short(" ".join(part.lines))}": '
        + (
            "the owner wrote it"
            if part.origin is BY_HAND
            else short(part.origin.why) * (part.origin.trust >= Trust.MEDIUM)
        )
        for part in found.parts[-most:]
    ]
    lines += [f'- The owner took out: "{short(line)}"' for line, origin in found.gone if origin is BY_HAND][-most:]
    for each in (
        each for each in found.patches[-most:] if each.status in ("rejected", "reverted") and each.trust >= Trust.MEDIUM
    ):
        added = short(" ".join(line for edit in each.patch.edits for line in edit.lines))
        lines.append(f'- The owner {each.status} "{added}". {short(each.verdict.note) if each.verdict else ""}'.strip())
    return "\n".join(lines)


def drift(found: Palimpsest, new: bytes) -> float:
    """The share of the lines that the owner last saw which this version no longer has."""
    theirs, kept = [line for line in found.vouched if line.strip()], set(lines_of(new))
    return sum(line not in kept for line in theirs) / len(theirs) if theirs else 0.0
