"""What the index holds, and what a search returns."""

from dataclasses import dataclass
from typing import Literal, get_args

Kind = Literal["skill", "tool", "agent", "note", "file"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True)
class Item:
    """A skill, a tool, an agent, or one paragraph of a note or file."""

    kind: Kind
    name: str
    path: str
    summary: str  # a description, or the headings above a paragraph
    body: str
    line: int = 1


@dataclass(frozen=True)
class Hit:
    item: Item
    score: float  # orders the hits of one search, and means nothing beyond it
    fits: bool  # close enough to be offered unasked
