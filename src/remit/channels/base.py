"""The protocols that a channel implements. `core/registry.py` says how to add one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from remit.api.types import Message
from remit.core.errors import RemitError


class DeliveryError(RemitError):
    """A channel could not send or listen. Sending is tried again, unless the error is `hopeless`."""

    def __init__(self, message: str, *, retry_after: float | None = None, hopeless: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # seconds
        self.hopeless = hopeless


class Channel(Protocol):
    """A way to send messages to the owner."""

    def parts(self, message: Message) -> Sequence[Message]:
        """Split the message into parts that can each be sent."""

    async def send(self, part: Message, key: str, to: str | None) -> None:
        """Send one part, or raise DeliveryError. `key` is the same for each try. In a chat, `to` is the owner's id."""


class Inbox(Protocol):
    """What a chat channel hands its incoming messages to."""

    def admits(self, sender: str, text: str) -> bool:
        """Return whether the sender is the owner. Call this first for every message, and never answer anyone else.

        If the text is the pairing code, this pairs its sender and returns False.
        """

    def has(self, key: str) -> bool:
        """Return whether the message with this key has already been taken."""

    def save(self, name: str, key: str, data: bytes, *, by_owner: bool = False) -> Path:
        """Keep a file that came with a message.

        It is UNTRUSTED, unless the owner attached it and did not forward it.
        """

    def take(self, key: str, message: Message, *, pressed: bool = False) -> None:
        """Queue a message, or a button's press. It is on disk when this returns.

        Only the owner's own words may be its `text`. Anyone else's go in `quoted`.
        """

    def say(self, key: str, text: str) -> None:
        """Reply to the message with this key, without starting a run."""


@runtime_checkable
class ChatChannel(Channel, Protocol):
    """A two-way channel, in which the owner can also write."""

    async def listen(self, inbox: Inbox) -> None:
        """Pass incoming messages to the inbox, for ever. After an error, this is called again."""

    async def busy(self, to: str) -> None:
        """Show for a few seconds that an answer is coming."""
