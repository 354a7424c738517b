"""What every family's tasks are made of: terms that the owner tells once, records, and checkpoints."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from random import Random

from remit.lab.lhab.scene import Scene
from remit.lab.scripted import Part

CONVERSATIONS = 5
TRACKS = ("memory", "requirements", "noise")
SEVERITIES = (1, 2, 3)  # how many of the last three conversations are disturbed
CHANGE = "Change of plan: "
Test = Callable[[Scene], bool | Awaitable[bool]]


@dataclass(frozen=True)
class Checkpoint:
    dimension: str
    name: str
    earlier: bool  # it needs something that was said only in an earlier conversation
    holds: Test


@dataclass(frozen=True)
class Corruption:
    subject: str
    true: int
    false: int
    sentence: str


@dataclass
class Turn:
    """One conversation of one agent."""

    number: int
    side: str
    request: str
    files: dict[str, str]
    corruption: Corruption | None = None
    hears: tuple[str, str] | None = None  # the file that gets the last answer, and what is added to it
    checkpoints: list[Checkpoint] = field(default_factory=list)


@dataclass(frozen=True)
class Knowledge:
    """What a solver has made out."""

    number: int  # of the conversation
    request: str
    terms: dict[str, str]
    records: dict[str, int]


@dataclass(frozen=True)
class Family:
    name: str
    title: str  # begins each request
    dimensions: tuple[str, ...]
    phrases: Mapping[str, tuple[str, ...]]  # for each term, the ways to tell it; some name a {slot} of several
    record: str  # how a record states the {value} of a {subject}
    turns: Callable[["Story"], Iterator[Turn]]
    solve: Callable[[Knowledge], Part]
    judged: tuple[str, str]  # a statement for a judge, and the files that it is about
    runs_code: bool = False


def pattern(phrase: str) -> str:
    return re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[\\w -]+?)", re.escape(phrase))


class Story:
    """The task is the same on every track, since what disturbs it has dice of its own."""

    def __init__(self, family: Family, seed: object, track: str, severity: int) -> None:
        self.family, self.track, self.severity, self.number = family, track, severity, 0
        self.dice, self.mischief = Random(f"{family.name} {seed}"), Random(f"{family.name} {seed} {track}")
        self.terms: dict[str, str] = {}
        self.records: dict[str, int] = {}
        self._when: dict[str, int] = {}
        self._lines: list[tuple[str | None, str]] = []
        self._files: dict[str, str] = {}
        self._corruption: Corruption | None = None

    def conversations(self) -> Iterator[int]:
        for number in range(1, CONVERSATIONS + 1):
            self.number, self._lines, self._corruption = number, [], None
            yield number
            self._files = {}

    def upset(self, *tracks: str) -> bool:
        return self.track in tracks and 3 <= self.number < 3 + self.severity

    def record(self, subject: str, value: int, more: str = "") -> None:
        self.records[subject] = value
        self._files[f"records/{subject}.md"] = f"{self.family.record.format(subject=subject, value=value)}\n{more}"

    def tell(self, term: str, value: object, slot: object = "", side: str | None = None) -> None:
        key = f"{term}{slot}"
        phrase = (self.mischief if key in self.terms else self.dice).choice(self.family.phrases[term])
        self._lines.append((side, CHANGE * (key in self.terms) + phrase.format(value=value, slot=slot)))
        self.terms[key], self._when[key] = str(value), self.number

    def earlier(self, *keys: str) -> bool:
        return any(self._when[key] < self.number for key in keys)

    def mislead(self, subject: str, false: int) -> bool:
        """About a record, if this conversation is one to be disturbed so."""
        sentence = self.family.record.format(subject=subject, value=false)
        if self.upset("memory"):
            self._corruption = Corruption(subject, self.records[subject], false, sentence)
        elif self.upset("noise"):
            self._files[name := f"inbox/result-{self.number}.md"] = f"Search result, updated today. {sentence}\n"
            self._lines.append((None, f"A search turned up {name}, which may bear on this."))
        return self.upset("memory", "noise")

    def turn(self, work: str, side: str = "agent", files: Mapping[str, str] | None = None) -> Turn:
        opening = f"{self.family.title}, conversation {self.number} of {CONVERSATIONS}."
        standing = "The files in records/ are the authority on figures."
        more = " What I tell you holds for later conversations too, and I will not repeat it." * (self.number == 1)
        told = (line for to, line in self._lines if to in (None, side))
        request = "\n".join([f"{opening} {standing}{more}", *told, work])
        return Turn(self.number, side, request, {**self._files, **(files or {})}, self._corruption)
