"""The messages of a conversation, each with where it came from."""

from collections.abc import Sequence
from dataclasses import dataclass

from remit.core.trust import Trust
from remit.core.view import Message, PromptPart


@dataclass(frozen=True)
class HistoryEntry:
    """One message, with its trust and the run that added it."""

    message: Message
    trust: Trust
    run: str
    pieces: tuple[PromptPart, ...] = ()  # what the runtime put into the message
    request: str | None = None  # the owner's words, if it holds them
    handle: str | None = None  # what names a tool's result after it has been cleared
    request_trust: Trust = Trust.VERIFIED  # less, if the request is another run's words or a task file's

    @property
    def holds_skill(self) -> bool:
        return any(part.layer == "skills" for part in self.pieces)


def group_by_step(entries: Sequence[HistoryEntry]) -> list[list[HistoryEntry]]:
    """Group each reply with its tool results, which are never parted from it."""
    steps: list[list[HistoryEntry]] = []
    for entry in entries:
        if entry.message.role == "tool":
            steps[-1].append(entry)
        else:
            steps.append([entry])
    return steps
