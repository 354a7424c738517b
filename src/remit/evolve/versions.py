"""A version of the text that evolves, and the bounded edits that lead from one to the next."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from remit.core.base import Record, fingerprint
from remit.core.patch import Change

LONGEST_EDIT = 600  # characters, on either side: a rule, and never a rewrite


class Variation(Record):
    """What a run is given besides the text. Only the genetic search varies it, and none of it is kept as it is."""

    skills: tuple[str, ...] = ()  # loaded too
    without: tuple[str, ...] = ()  # tools
    context: tuple[str, ...] = ()  # passages of the owner's notes


@dataclass(frozen=True)
class Version:
    text: str
    changes: tuple[Change, ...] = ()  # since the first
    variation: Variation = field(default_factory=Variation)

    @property
    def hash(self) -> str:
        return fingerprint(self.text, self.variation.model_dump())

    def changed(self, changes: Iterable[Change]) -> "Version":
        """Without those that do not fit."""
        text, made = self.text, []
        for change in changes:
            if (after := applied(text, change)) is not None:
                text = after
                made.append(change)
        return Version(text, (*self.changes, *made), self.variation)


def applied(text: str, change: Change) -> str | None:
    """None if it is out of bounds, does not name one place, or changes nothing."""
    old, new = change.old.strip(), change.new.strip()
    if max(len(old), len(new)) > LONGEST_EDIT or (change.op != "DELETE" and not new) or re.search(r"(?m)^---\s*$", new):
        return None
    if change.op == "ADD":
        end = text.find("\n", text.find(old) + len(old)) if old and text.count(old) == 1 else -1
        end = len(text) if end < 0 else end
        return None if new in text else f"{text[:end]}\n{change.new.rstrip()}{text[end:]}"
    if not old or text.count(old) != 1:
        return None
    if change.op == "REPLACE":
        return None if old == new else text.replace(old, new)
    whole_lines = re.sub(rf"(?m)^[ \t]*(?:[-*] |\d+\. )?{re.escape(old)}[ \t]*(\n|\Z)", "", text)
    return (whole_lines if whole_lines != text else text.replace(old, "")).rstrip()


def essence(change: Change) -> tuple[str, str]:
    """The same for an edit that is offered again in another place or spacing."""
    return " ".join(change.old.split()) * (change.op != "ADD"), " ".join(change.new.casefold().split())


def edit_budget(first: int, step: int, steps: int) -> int:
    """It shrinks along a cosine, to a quarter."""
    least = math.ceil(first / 4)
    return round(least + (first - least) * (1 + math.cos(math.pi * step / max(1, steps - 1))) / 2)
