"""What every family's tasks are made of: terms that the owner tells once, records, and checkpoints."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from random import Random

from remit.lab.lhab.scene import Scene
from remit.lab.scripted import ScriptSteps

CONVERSATIONS = 5
TRACKS = ("memory", "requirements", "noise")
SEVERITIES = (1, 2, 3)  # how many of the last three conversations are disturbed
CHANGE = "Change of plan: "
Test = Callable[[Scene], bool | Awaitable[bool]]


@dataclass(frozen=True)
class TaskCheckpoint:
    """One test of the agent's work after a conversation."""

    dimension: str
    name: str
    earlier: bool  # it needs something that was said only in an earlier conversation
    holds: Test


@dataclass(frozen=True)
class Corruption:
    """A false figure to plant in the agent's memory."""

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
    checkpoints: list[TaskCheckpoint] = field(default_factory=list)


@dataclass(frozen=True)
class SolverInput:
    """What a scripted solver has worked out from its view."""

    number: int  # of the conversation
    request: str
    terms: dict[str, str]
    records: dict[str, int]


@dataclass(frozen=True)
class TaskFamily:
    """A kind of task, with its generator and its reference solver."""

    name: str
    title: str  # begins each request
    dimensions: tuple[str, ...]
    phrases: Mapping[str, tuple[str, ...]]  # for each term, the ways to tell it; some name a {slot} of several
    record: str  # how a record states the {value} of a {subject}
    turns: Callable[["Scenario"], Iterator[Turn]]
    solve: Callable[[SolverInput], ScriptSteps]
    judged: tuple[str, str]  # a statement for a judge, and the files that it is about
    runs_code: bool = False


def phrase_to_regex(phrase: str) -> str:
    """Return a regular expression that matches the phrase, with a named group for each {placeholder}."""
    return re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[\\w -]+?)", re.escape(phrase))


class Scenario:
    """Builds one task, conversation by conversation.

    The task is the same on every track, since the disturbances draw from a random generator of their own.
    """

    def __init__(self, family: TaskFamily, seed: object, track: str, severity: int) -> None:
        self.family = family
        self.track = track
        self.severity = severity
        self.number = 0  # of the current conversation
        self.rng = Random(f"{family.name} {seed}")
        self.disturbance_rng = Random(f"{family.name} {seed} {track}")
        self.terms: dict[str, str] = {}
        self.records: dict[str, int] = {}
        self._told_in: dict[str, int] = {}
        self._lines: list[tuple[str | None, str]] = []
        self._files: dict[str, str] = {}
        self._corruption: Corruption | None = None

    def conversations(self) -> Iterator[int]:
        """Yield each conversation's number, starting it with nothing told and no new files."""
        for number in range(1, CONVERSATIONS + 1):
            self.number = number
            self._lines = []
            self._corruption = None
            yield number
            self._files = {}

    def is_disturbed(self, *tracks: str) -> bool:
        """Return whether this conversation is disturbed on one of these tracks."""
        return self.track in tracks and 3 <= self.number < 3 + self.severity

    def record(self, subject: str, value: int, more: str = "") -> None:
        """Add a file to records/ that states the subject's true figure."""
        self.records[subject] = value
        self._files[f"records/{subject}.md"] = f"{self.family.record.format(subject=subject, value=value)}\n{more}"

    def tell(self, term: str, value: object, slot: object = "", side: str | None = None) -> None:
        """Have the owner state a term, to one side or to all. Stating it again is a change of plan."""
        key = f"{term}{slot}"
        is_change = key in self.terms
        rng = self.disturbance_rng if is_change else self.rng
        phrase = rng.choice(self.family.phrases[term])
        if is_change:
            phrase = CHANGE + phrase
        self._lines.append((side, phrase.format(value=value, slot=slot)))
        self.terms[key] = str(value)
        self._told_in[key] = self.number

    def was_told_earlier(self, *keys: str) -> bool:
        """Return whether any of these terms was last told in an earlier conversation."""
        return any(self._told_in[key] < self.number for key in keys)

    def mislead(self, subject: str, false: int) -> bool:
        """Plant a false figure for a record, if this conversation is to be disturbed so. Return whether it is."""
        sentence = self.family.record.format(subject=subject, value=false)
        if self.is_disturbed("memory"):
            self._corruption = Corruption(subject, self.records[subject], false, sentence)
        elif self.is_disturbed("noise"):
            name = f"inbox/result-{self.number}.md"
            self._files[name] = f"Search result, updated today. {sentence}\n"
            self._lines.append((None, f"A search turned up {name}, which may bear on this."))
        return self.is_disturbed("memory", "noise")

    def turn(self, work: str, side: str = "agent", files: Mapping[str, str] | None = None) -> Turn:
        """Return this conversation for one side: what the owner tells it, followed by the work to do."""
        opening = (
            f"{self.family.title}, conversation {self.number} of {CONVERSATIONS}. "
            "The files in records/ are the authority on figures."
        )
        if self.number == 1:
            opening += " What I tell you holds for later conversations too, and I will not repeat it."
        told = (line for listener, line in self._lines if listener in (None, side))
        request = "\n".join([opening, *told, work])
        return Turn(self.number, side, request, {**self._files, **(files or {})}, self._corruption)
