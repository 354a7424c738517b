"""The queues of messages to and from the owner.

A message is on disk before it is sent or acted on. Its key stays after its text has gone, so that it is handled once.
A copy of what Remit sent by itself is kept for a week, for the owner's next turn and for their reply to it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from remit.core.base import Record
from remit.core.trust import Trust
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore

OWNER = "owner"  # as a channel: wherever the owner is reached
TERMINAL = "terminal"
DESKTOP = "desktop"
INCOMING = "from:"  # begins the name of a queue of what the owner sent
KEPT = "sent:"  # begins the name of the copies of what a channel was sent, which the next turn is told of
SHOWN = "shown"  # as the channel of such a copy: the owner has had the terminal show this notice
PAIRED = "paired:"  # begins the mark that names a chat channel's owner
KEYS_KEPT = timedelta(days=30)
COPIES_KEPT = timedelta(days=7)
FEWEST_KEYS = 1000
LONGEST_WAIT = timedelta(minutes=20)  # between two tries to send one


class Message(Record):
    """A message to or from the owner."""

    text: str = ""
    about: str = ""  # the trigger, run or approval that it comes from
    verbatim: bool = False  # it is no Markdown, and every character matters
    buttons: dict[str, str] = {}  # noqa: RUF012 (by label: what pressing it says)
    files: tuple[str, ...] = ()
    quoted: dict[str, str] = {}  # noqa: RUF012 (other people's words that came with it, by where they are from)
    trust: Trust = Trust.LOW  # of the text, when a model is shown it
    run: str = ""  # the run whose work the text is
    is_news: bool = True  # it is no part of a conversation, so the owner's next turn is told of it
    is_notice: bool = False  # these are Remit's own words, which may advise a terminal command
    replies_to: str = ""  # the text of the message that the owner answered with this one
    marked: str = ""  # the part of that text that they selected


@dataclass(frozen=True)
class QueuedMessage:
    """A message in a channel's queue, and how far its delivery has got."""

    id: int
    channel: str
    key: str
    time: datetime
    message: Message
    parts_sent: int
    tries: int
    not_before: float


class Outbox:
    """The table of queued messages. A message is open until it has been delivered or handled."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._marks = KeyValueStore(journal)

    def chats(self) -> list[str]:
        """Return the chat channels that are paired with the owner."""
        return list(self._marks.under(PAIRED))

    def post(self, to: str, key: str, message: Message, time: datetime) -> None:
        """Queue a message. A channel that has had this key before is skipped."""
        channels = [to]
        if to == OWNER:
            channels = self.chats() or [TERMINAL, DESKTOP]
        for channel in channels:
            if self.has(channel, key):
                continue
            # The copy comes first, so that after a crash between the two the message is posted again.
            if message.is_news and not channel.startswith(INCOMING):
                self.keep_for_next_turn(channel, key, message, time)
            self._insert(channel, key, message, time)

    def keep_for_next_turn(self, channel: str, key: str, message: Message, time: datetime) -> None:
        """Keep a copy of what the owner was told in a channel."""
        self._insert(KEPT + channel, key, message, time)

    def _insert(self, channel: str, key: str, message: Message, time: datetime) -> None:
        query = "INSERT INTO messages (channel, key, time, body) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        self._journal.change(query, channel, key, time.timestamp(), message.model_dump_json())

    def kept(self, since: datetime) -> list[QueuedMessage]:
        """Return the copies of what the owner was told since that time, oldest first."""
        query = """SELECT * FROM messages WHERE substr(channel, 1, ?) = ? AND body IS NOT NULL AND time >= ?
                   ORDER BY id"""
        copies = self._read(query, len(KEPT), KEPT, since.timestamp())
        return [replace(copy, channel=copy.channel.removeprefix(KEPT)) for copy in copies]

    def has(self, channel: str, key: str) -> bool:
        return bool(list(self._journal.rows("SELECT 1 FROM messages WHERE channel = ? AND key = ?", channel, key)))

    def open(self, channel: str, most: int = -1) -> list[QueuedMessage]:
        """Return the channel's open messages, oldest first."""
        query = "SELECT * FROM messages WHERE channel = ? AND body IS NOT NULL ORDER BY id LIMIT ?"
        return self._read(query, channel, most)

    def _read(self, query: str, *values: object) -> list[QueuedMessage]:
        return [
            QueuedMessage(
                number, channel, key, datetime.fromtimestamp(time, UTC), Message.model_validate_json(body), *rest
            )
            for number, channel, key, time, body, *rest in list(self._journal.rows(query, *values))
        ]

    def channels(self) -> list[str]:
        """Return the channels that have open messages."""
        rows = self._journal.rows("SELECT DISTINCT channel FROM messages WHERE body IS NOT NULL")
        return [name for (name,) in rows if not name.startswith(KEPT)]

    def progress(self, queued: QueuedMessage) -> QueuedMessage:
        """Save how far the message's delivery has got."""
        values = (queued.parts_sent, queued.tries, queued.not_before, queued.id)
        self._journal.change("UPDATE messages SET (parts_sent, tries, not_before) = (?, ?, ?) WHERE id = ?", *values)
        return queued

    def merge(self, first: QueuedMessage, message: Message, others: Iterable[QueuedMessage]) -> QueuedMessage:
        """Put one message in the place of `first`, and close the others."""
        with self._journal.transaction():
            self._journal.change("UPDATE messages SET body = ? WHERE id = ?", message.model_dump_json(), first.id)
            for other in others:
                self.close(other)
        return replace(first, message=message)

    def close(self, queued: QueuedMessage) -> None:
        """Drop the message's text, and keep its key."""
        self._journal.change("UPDATE messages SET body = NULL WHERE id = ?", queued.id)

    def prune(self, now: datetime) -> None:
        """Drop old copies and old keys. The latest keys stay at any age, since the clock may be wrong."""
        query = "UPDATE messages SET body = NULL WHERE substr(channel, 1, ?) = ? AND body IS NOT NULL AND time < ?"
        self._journal.change(query, len(KEPT), KEPT, (now - COPIES_KEPT).timestamp())
        query = "DELETE FROM messages WHERE body IS NULL AND time < ? AND id < (SELECT max(id) FROM messages) - ?"
        self._journal.change(query, (now - KEYS_KEPT).timestamp(), FEWEST_KEYS)

    def follow_clock(self, now: datetime) -> None:
        """Cancel the retry delays that were set while the clock was ahead."""
        query = "UPDATE messages SET not_before = 0 WHERE body IS NOT NULL AND not_before > ?"
        self._journal.change(query, (now + LONGEST_WAIT).timestamp())
