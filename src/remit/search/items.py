"""What the index holds, and what a search returns."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal, get_args

from remit.core.base import digest
from remit.core.trust import Trust
from remit.search.tokenizer import name_to_words
from remit.store.formats.notes import NoteCard, NoteState

Kind = Literal["skill", "tool", "agent", "note", "file", "turn", "feature", "manual"]
KINDS: tuple[Kind, ...] = get_args(Kind)
PARAGRAPHS: tuple[Kind, ...] = ("note", "file")
RECALLED: tuple[Kind, ...] = (*PARAGRAPHS, "turn")  # the kinds that memory is recalled from
ABOUT_REMIT: tuple[Kind, ...] = ("feature", "manual")  # the kinds that come with Remit, and are not the owner's
CLAIM = " "  # the summary of a remembered claim, which has no heading and needs none
_EMBEDDED_CHARACTERS = 1500
_EMBEDDED_MANUAL_CHARACTERS = 300  # a section starts with what it is about
_LONG_PARAGRAPH_BYTES = 500
_SENTENCE_END = re.compile(r"(?<=[.!?\u061f\u0964])\s+|(?<=[\u3002\uff01\uff1f])")  # also Arabic, Indic and Chinese
_SHORTEST_SENTENCE = 15  # characters
_MOST_SENTENCES = 16
_SENTENCES_WEIGHT = 2.0  # of all together, against 1 for the whole; their mean is shorter than one vector
# A longer description is shortened to its start and its end.
_MAX_DESCRIPTION_CHARS = 220
_DESCRIPTION_START_CHARS = 150
_DESCRIPTION_END_CHARS = 65


@dataclass(frozen=True, slots=True)
class Item:
    """A skill, tool, agent or feature, a paragraph of a note or file, a section of the manual, or a side of a turn."""

    kind: Kind
    name: str
    path: str
    summary: str  # a description, or the headings above a paragraph
    body: str
    line: int = 1
    tokens: int = 0  # what loading it whole would cost
    prose: bool = True  # code and data are searched by words only
    signature: str = ""  # a tool's arguments, in brackets
    day: str = ""  # as ISO 8601, if its note or heading gives one
    until: str = ""  # when it ceased to hold
    state: NoteState = ""
    speaker: str = ""
    trust: int = Trust.VERIFIED  # of a turn, whose name is its run; a file's is kept by its labels
    card: NoteCard | None = None  # of its note, on the first paragraph, while that is being indexed

    @property
    def searched_name(self) -> str:
        """The name whose words can be searched for. Of a full path, that is the file and its own folder."""
        path = PurePath(self.name)
        return "/".join(path.parts[-2:]) if path.is_absolute() else self.name

    @property
    def texts(self) -> dict[str, float]:
        """The texts that its vector is mixed from, with their weights. A long body alone would drown the name."""
        if self.kind == "turn" or self.summary == CLAIM:
            return {self.body: 1.0}
        if self.kind == "manual":
            return {f"{self.summary}: {self.body[:_EMBEDDED_MANUAL_CHARACTERS]}": 1.0}
        if self.kind in PARAGRAPHS:
            title = self.summary or name_to_words(self.name.rpartition("/")[2].rpartition(".")[0])
            return _weigh_sentences(self.body) | {f"{title}: {self.body}": 1.0}
        name = name_to_words(self.name.rpartition("/")[2])  # a server's name would make all its tools look alike
        head = f"{name}: {self.summary}"[:_EMBEDDED_CHARACTERS]
        if not self.body:
            return {name: 0.5, head: 2.0}
        whole = f"{head}\n{self.body[:_EMBEDDED_CHARACTERS]}"
        return {name: 0.5, head: 1.0, whole: 1.0}

    @property
    def hash(self) -> str:
        return content_hash(self.texts)


def _weigh_sentences(paragraph: str) -> dict[str, float]:
    """Return the sentences of a long paragraph, with equal weights.

    The vector of the whole leans to its start, and misses what lies past the model's limit.
    """
    if len(paragraph.encode(errors="replace")) < _LONG_PARAGRAPH_BYTES:
        return {}
    sentences = [sentence for sentence in _SENTENCE_END.split(paragraph) if len(sentence) > _SHORTEST_SENTENCE]
    if not 1 < len(sentences) <= _MOST_SENTENCES:
        return {}
    return dict.fromkeys(sentences, _SENTENCES_WEIGHT / len(sentences))


def content_hash(texts: Mapping[str, float]) -> str:
    return digest("\0".join(f"{weight}{text}" for text, weight in texts.items()))[:32]


@dataclass(frozen=True)
class Hit:
    """An item that a search found."""

    item: Item
    score: float  # roughly a cosine, plus up to about a half for shared words
    fits: bool  # close enough to be offered unasked
    why: str = ""
    brief: str | None = None  # a model's better description
    before: Item | None = None  # its neighbours
    after: Item | None = None
    is_close: bool = False  # it fits by the stricter measure that past conversations are held to

    @property
    def line(self) -> str:
        """The line that offers the item to a model. A long description keeps its end, where look-alikes differ."""
        description = self.brief or self.item.summary
        if len(description) > _MAX_DESCRIPTION_CHARS:
            description = f"{description[:_DESCRIPTION_START_CHARS].rstrip()}…{description[-_DESCRIPTION_END_CHARS:]}"
        return f"- {self.item.name}{self.item.signature}: {description}"


class UnreadableDocumentError(Exception):
    """A document cannot be indexed. The message is for the owner."""


@dataclass(frozen=True)
class IndexSource:
    """Documents that are kept up to date together, such as the notes, or one working folder's files."""

    name: str
    stamps: Mapping[str, str]  # by document; a stamp changes when its document does
    read: Callable[[str], Iterable[Item]]
    warnings: tuple[str, ...] = ()
