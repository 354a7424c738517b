"""Patches: the only way that an agent changes a file which steers later runs."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Literal

from remit.core.base import Record
from remit.core.errors import RemitError


class ConflictError(RemitError):
    """The file was edited where the patch would change it."""


class Edit(Record):
    """Replaces the base's lines from `start` up to `end`, counted from 0, with `lines`."""

    start: int
    end: int
    lines: tuple[str, ...]

    @property
    def operation(self) -> Literal["ADD", "DELETE", "REPLACE"]:
        if self.start == self.end:
            return "ADD"
        return "REPLACE" if self.lines else "DELETE"


class Change(Record):
    """An edit as a proposer words it: by the text to find, and not by line numbers."""

    op: Literal["ADD", "DELETE", "REPLACE"]
    old: str = ""  # for an ADD, the text that it goes after; by default it goes last
    new: str = ""
    why: str = ""


class Patch(Record):
    """Proposed edits to one file, with the reasons for them."""

    target: str
    base: str | None  # the hash of the version that it edits; None for a new file
    edits: tuple[Edit, ...]
    hypothesis: str  # why it should help
    evidence: tuple[str, ...] = ()
    needs_owner: tuple[str, ...] = ()  # reasons why no evidence is enough
    warnings: tuple[str, ...] = ()
    reasons: dict[str, str] = {}  # noqa: RUF012 (why a line was written, by the line)
    removes: bool = False  # it deletes the file
    also: tuple["Patch", ...] = ()  # changes to other files, which are made with it or not at all

    @property
    def parts(self) -> tuple["Patch", ...]:
        """One patch for each file that is changed."""
        return (self, *self.also)


def edits_between(old: Sequence[str], new: Sequence[str]) -> tuple[Edit, ...]:
    """Return the edits that turn the old lines into the new."""
    opcodes = SequenceMatcher(None, old, new, autojunk=len(new) > 2000).get_opcodes()
    return tuple(
        Edit(start=start, end=end, lines=tuple(new[new_start:new_end]))
        for tag, start, end, new_start, new_end in opcodes
        if tag != "equal"
    )


def apply(edits: Sequence[Edit], base: Sequence[str], current: Sequence[str]) -> list[str]:
    """Make the edits to `current`, which is `base` with others' later changes. Raises ConflictError if they overlap."""
    theirs = edits_between(base, current)
    ours = [edit for edit in edits if edit not in theirs]
    for edit in ours:
        if any(_is_conflict(edit, other) for other in theirs):
            raise ConflictError(f"line {edit.start + 1} has been edited since")
    result = list(base)
    for edit in sorted((*ours, *theirs), key=lambda edit: (edit.start, edit.end), reverse=True):
        result[edit.start : edit.end] = edit.lines
    return result


def _is_conflict(one: Edit, other: Edit) -> bool:
    overlaps = max(one.start, other.start) < min(one.end, other.end)
    return overlaps or _is_added_inside(one, other) or _is_added_inside(other, one)


def _is_added_inside(addition: Edit, other: Edit) -> bool:
    """Whether an addition falls inside the other edit, or at the same place. Then there is no right order."""
    if addition.operation != "ADD":
        return False
    return other.start < addition.start < other.end or (other.start, other.end) == (addition.start, addition.end)
