"""What a client is told as a run goes on, beside its events. None of it is stored."""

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
    """A line for the owner. With `restart`, the text streamed so far is void."""

    text: str
    restart: bool = False


@dataclass(frozen=True)
class Progress:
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
    """The listener of a caller who only wants the result."""
