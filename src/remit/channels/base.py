"""What a channel is. A new one is a file with such a class, and a line in `courier.channels_in`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from remit.api.types import Message
from remit.core.errors import RemitError


class DeliveryError(RemitError):
    """It is tried again, unless it is `hopeless`."""

    def __init__(self, message: str, *, retry_after: float | None = None, hopeless: bool = False) -> None:
        super().__init__(message)
        self.retry_after, self.hopeless = retry_after, hopeless


class Channel(Protocol):
    def parts(self, message: Message) -> Sequence[Message]:
        """The message in pieces that can each be sent."""

    async def send(self, part: Message, key: str, to: str | None) -> None:
        """`to` is the paired owner, in a chat. `key` is the same for each try. Raises DeliveryError."""


class Inbox(Protocol):
    """What a chat channel hands its incoming messages to."""

    def admits(self, sender: str, text: str) -> bool:
        """Ask first, for everything. Whoever is not admitted gets no answer at all."""

    def has(self, key: str) -> bool: ...

    def save(self, name: str, key: str, data: bytes, *, by_owner: bool = False) -> Path:
        """Keep a file that came with a message.

        It is UNTRUSTED, unless the owner attached it and did not forward it.
        """

    def take(self, key: str, message: Message, *, pressed: bool = False) -> None:
        """It is on disk when this returns. Only the owner's own words are its `text`."""

    def say(self, key: str, text: str) -> None: ...


@runtime_checkable
class ChatChannel(Channel, Protocol):
    async def listen(self, inbox: Inbox) -> None:
        """For ever. After a DeliveryError it is called again."""

    async def busy(self, to: str) -> None:
        """Show for a few seconds that an answer is coming."""
