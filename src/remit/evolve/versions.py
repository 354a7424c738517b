"""A version of the text that evolves, and the bounded edits that lead from one to the next."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from remit.core.base import Record, fingerprint
from remit.core.patch import Change

LONGEST_EDIT = 600  # characters, on either side: a rule, and never a rewrite


class Variation(Record):
    """What a run is given besides the text. Only the genetic search varies it, and it is never saved."""

    skills: tuple[str, ...] = ()  # loaded too
    without: tuple[str, ...] = ()  # tools
    context: tuple[str, ...] = ()  # passages of the owner's notes


@dataclass(frozen=True)
class Version:
    """A candidate text, with the edits that led to it."""

    text: str
    changes: tuple[Change, ...] = ()  # since the first
    variation: Variation = field(default_factory=Variation)

    @property
    def hash(self) -> str:
        return fingerprint(self.text, self.variation.model_dump())

    def with_changes(self, changes: Iterable[Change]) -> "Version":
        """Return a version with the changes applied. Those that do not apply are skipped."""
        text = self.text
        made = []
        for change in changes:
            after = apply_change(text, change)
            if after is not None:
                text = after
                made.append(change)
        return Version(text, (*self.changes, *made), self.variation)


def apply_change(text: str, change: Change) -> str | None:
    """Return the edited text. None if the edit is out of bounds, does not name one place, or changes nothing."""
    old, new = change.old.strip(), change.new.strip()
    is_too_long = max(len(old), len(new)) > LONGEST_EDIT
    lacks_new_text = change.op != "DELETE" and not new
    could_open_front_matter = re.search(r"(?m)^---\s*$", new)
    if is_too_long or lacks_new_text or could_open_front_matter:
        return None
    names_one_place = bool(old) and text.count(old) == 1
    if change.op == "ADD":
        if new in text:
            return None
        end = text.find("\n", text.find(old) + len(old)) if names_one_place else -1
        if end < 0:
            end = len(text)
        return f"{text[:end]}\n{change.new.rstrip()}{text[end:]}"
    if not names_one_place:
        return None
    if change.op == "REPLACE":
        return None if old == new else text.replace(old, new)
    without_line = re.sub(rf"(?m)^[ \t]*(?:[-*] |\d+\. )?{re.escape(old)}[ \t]*(\n|\Z)", "", text)
    if without_line != text:
        return without_line.rstrip()
    return text.replace(old, "").rstrip()


def change_key(change: Change) -> tuple[str, str]:
    """Return a key that stays the same when an edit is offered again in another place or with other spacing."""
    old = "" if change.op == "ADD" else " ".join(change.old.split())
    return old, " ".join(change.new.casefold().split())


def edit_budget(first: int, step: int, steps: int) -> int:
    """Return how many edits a step may make. The number shrinks along a cosine, from `first` to a quarter of it."""
    least = math.ceil(first / 4)
    return round(least + (first - least) * (1 + math.cos(math.pi * step / max(1, steps - 1))) / 2)
