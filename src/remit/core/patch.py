"""The only way that an agent changes a file which steers later runs."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Literal

from remit.core.base import Record
from remit.core.errors import RemitError


class ConflictError(RemitError):
    """The file was edited where the patch would change it."""


class Edit(Record):
    """Puts `lines` in place of the base's lines from `start` up to `end`, counted from 0."""

    start: int
    end: int
    lines: tuple[str, ...]

    @property
    def operation(self) -> Literal["ADD", "DELETE", "REPLACE"]:
        return "ADD" if self.start == self.end else "REPLACE" if self.lines else "DELETE"


class Change(Record):
    """An edit as a proposer words it, by the text and not by its place."""

    op: Literal["ADD", "DELETE", "REPLACE"]
    old: str = ""  # for an ADD, the text that it goes after; by default it goes last
    new: str = ""
    why: str = ""


class Patch(Record):
    target: str
    base: str | None  # the hash of the version that it edits; None for a new file
    edits: tuple[Edit, ...]
    hypothesis: str  # why it should help
    evidence: tuple[str, ...] = ()
    needs_owner: tuple[str, ...] = ()  # reasons why no evidence is enough
    warnings: tuple[str, ...] = ()
    reasons: dict[str, str] = {}  # noqa: RUF012 (why a line was written, by the line)
    removes: bool = False  # the file
    also: tuple["Patch", ...] = ()  # changes to other files, which are made with it or not at all

    @property
    def parts(self) -> tuple["Patch", ...]:
        return (self, *self.also)


def edits_between(old: Sequence[str], new: Sequence[str]) -> tuple[Edit, ...]:
    found = SequenceMatcher(None, old, new, autojunk=len(new) > 2000).get_opcodes()
    return tuple(Edit(start=i, end=j, lines=tuple(new[k:m])) for tag, i, j, k, m in found if tag != "equal")


def apply(edits: Sequence[Edit], base: Sequence[str], current: Sequence[str]) -> list[str]:
    """Make the edits to `current`, which is `base` as others have changed it since. Never over their changes."""
    theirs = edits_between(base, current)
    ours = [edit for edit in edits if edit not in theirs]
    for one, other in ((one, other) for one in ours for other in theirs):
        if max(one.start, other.start) < min(one.end, other.end) or _inside(one, other) or _inside(other, one):
            raise ConflictError(f"line {one.start + 1} has been edited since")
    result = list(base)
    for edit in sorted((*ours, *theirs), key=lambda each: (each.start, each.end), reverse=True):
        result[edit.start : edit.end] = edit.lines
    return result


def _inside(addition: Edit, other: Edit) -> bool:
    """Two additions at one place have no right order, and one inside a changed stretch has no place."""
    if addition.operation != "ADD":
        return False
    return other.start < addition.start < other.end or (other.start, other.end) == (addition.start, addition.end)
