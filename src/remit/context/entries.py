"""The messages of a conversation, each with where it came from."""

from collections.abc import Sequence
from dataclasses import dataclass

from remit.core.trust import Trust
from remit.core.view import Message, PromptPart


@dataclass(frozen=True)
class HistoryEntry:
    message: Message
    trust: Trust
    run: str
    pieces: tuple[PromptPart, ...] = ()
    request: str | None = None  # the owner's words, if it holds them
    handle: str | None = None  # of a result that could give way to it
    request_trust: Trust = Trust.VERIFIED  # less, if the request is another run's words or a task file's

    @property
    def holds_skill(self) -> bool:
        return any(piece.layer == "skills" for piece in self.pieces)


def group_by_step(entries: Sequence[HistoryEntry]) -> list[list[HistoryEntry]]:
    """A reply and its results are never parted."""
    found: list[list[HistoryEntry]] = []
    for entry in entries:
        if entry.message.role == "tool":
            found[-1].append(entry)
        else:
            found.append([entry])
    return found
