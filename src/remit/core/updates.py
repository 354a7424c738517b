"""Live updates that a client gets as a run goes on, beside its events. None of them is stored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from remit.core.events import Event


@dataclass(frozen=True)
class Delta:
    """More of the model's text."""

    text: str


@dataclass(frozen=True)
class Notice:
    """A line for the owner. With `restart`, the text that was streamed so far must be discarded."""

    text: str
    restart: bool = False


@dataclass(frozen=True)
class Progress:
    """How far a long job, such as a download, has got."""

    label: str
    done: int
    total: int
    in_bytes: bool = False


@dataclass(frozen=True)
class CommandOutput:
    """More lines that a running command has printed."""

    call: str
    text: str


Update: TypeAlias = "Event | Delta | Notice | Progress | CommandOutput"
Listener: TypeAlias = Callable[[Update], None]


def ignore(update: Update) -> None:
    """Do nothing. This is the listener of a caller that only wants the result."""
