"""What is on its way to the owner or from them. A message is on disk before it is sent or acted on, and its key stays
after its text has gone, so that it is handled once."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from remit.core.base import Record
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore

OWNER = "owner"  # stands for wherever they are reached
TERMINAL, DESKTOP = "terminal", "desktop"
INCOMING = "from:"  # begins the name of a queue of what the owner sent
PAIRED = "paired:"  # begins the mark that names a chat channel's owner
KEYS_KEPT = timedelta(days=30)
FEWEST_KEYS = 1000
LONGEST_WAIT = timedelta(minutes=20)  # between two tries to send one


class Message(Record):
    text: str = ""
    about: str = ""  # the trigger, run or approval that it comes from
    verbatim: bool = False  # it is no Markdown, and every character matters
    buttons: dict[str, str] = {}  # noqa: RUF012 (by label: what pressing it says)
    files: tuple[str, ...] = ()
    quoted: dict[str, str] = {}  # noqa: RUF012 (other people's words that came with it, by where they are from)


@dataclass(frozen=True)
class Queued:
    id: int
    channel: str
    key: str
    time: datetime
    message: Message
    parts_sent: int
    tries: int
    not_before: float


class Outbox:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._marks = journal, KeyValueStore(journal)

    def chats(self) -> list[str]:
        return list(self._marks.under(PAIRED))

    def post(self, to: str, key: str, message: Message, time: datetime) -> None:
        """Nothing happens for a key that the channel has had."""
        for channel in (self.chats() or [TERMINAL, DESKTOP]) if to == OWNER else [to]:
            if not self.has(channel, key):
                query = "INSERT INTO messages (channel, key, time, body) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
                self._journal.change(query, channel, key, time.timestamp(), message.model_dump_json())

    def has(self, channel: str, key: str) -> bool:
        return bool(list(self._journal.rows("SELECT 1 FROM messages WHERE channel = ? AND key = ?", channel, key)))

    def open(self, channel: str, most: int = -1) -> list[Queued]:
        """Oldest first."""
        query = "SELECT * FROM messages WHERE channel = ? AND body IS NOT NULL ORDER BY id LIMIT ?"
        return [
            Queued(number, channel, key, datetime.fromtimestamp(time, UTC), Message.model_validate_json(body), *rest)
            for number, _, key, time, body, *rest in list(self._journal.rows(query, channel, most))
        ]

    def channels(self) -> list[str]:
        """Those that have something open."""
        return [name for (name,) in self._journal.rows("SELECT DISTINCT channel FROM messages WHERE body IS NOT NULL")]

    def progress(self, queued: Queued) -> Queued:
        values = (queued.parts_sent, queued.tries, queued.not_before, queued.id)
        self._journal.change("UPDATE messages SET (parts_sent, tries, not_before) = (?, ?, ?) WHERE id = ?", *values)
        return queued

    def merge(self, first: Queued, message: Message, others: Iterable[Queued]) -> Queued:
        with self._journal.transaction():
            self._journal.change("UPDATE messages SET body = ? WHERE id = ?", message.model_dump_json(), first.id)
            for each in others:
                self.close(each)
        return replace(first, message=message)

    def close(self, queued: Queued) -> None:
        self._journal.change("UPDATE messages SET body = NULL WHERE id = ?", queued.id)

    def prune(self, now: datetime) -> None:
        """Drop old keys. The latest stay at any age, since the clock may be wrong."""
        query = "DELETE FROM messages WHERE body IS NULL AND time < ? AND id < (SELECT max(id) FROM messages) - ?"
        self._journal.change(query, (now - KEYS_KEPT).timestamp(), FEWEST_KEYS)

    def follow_clock(self, now: datetime) -> None:
        """End the waits between tries that a clock which was ahead has set."""
        query = "UPDATE messages SET not_before = 0 WHERE body IS NOT NULL AND not_before > ?"
        self._journal.change(query, (now + LONGEST_WAIT).timestamp())
