"""Decide who the owner is in a chat channel: whoever first sends the code that the terminal showed."""

import hmac
import re
from datetime import UTC, datetime, timedelta

from remit.api.workspace import Workspace
from remit.core.base import digest
from remit.engine.recorder import new_id
from remit.store.fs.layout import Layout
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.outbox import PAIRED

CODE_LIFETIME = timedelta(minutes=10)


class Pairing:
    """One channel's paired owner, and the conversation that they are in."""

    def __init__(self, marks: KeyValueStore, channel: str) -> None:
        self._marks = marks
        self._owner_key = PAIRED + channel
        self._code_key = f"code:{channel}"
        self._conversation_key = f"conversation:{channel}"

    @classmethod
    def open(cls, layout: Layout, channel: str) -> "Pairing":
        return cls(KeyValueStore(Journal(layout.state)), channel)

    @classmethod
    def of(cls, workspace: Workspace, channel: str) -> "Pairing":
        return cls(workspace._runtime.marks, channel)

    @property
    def code_expires(self) -> datetime | None:
        """When the code expires, or None once it has been used."""
        code = self._marks.get(self._code_key)
        return datetime.fromtimestamp(code[1], UTC) if code else None

    @property
    def owner(self) -> str | None:
        owner: str | None = self._marks.get(self._owner_key)
        return owner

    @property
    def conversation(self) -> str | None:
        """The id of a run of the current conversation."""
        run: str | None = self._marks.get(self._conversation_key)
        return run

    def set_conversation(self, run: str | None) -> None:
        self._marks.set(self._conversation_key, run)

    def new_code(self, now: datetime) -> str:
        code = new_id()
        self._marks.set(self._code_key, [digest(code), (now + CODE_LIFETIME).timestamp()])
        return code

    def try_code(self, sender: str, text: str, now: datetime) -> bool:
        """If the text is the code, pair its sender in place of whoever was paired. A code works once."""
        expected, expires = self._marks.get(self._code_key, ("", 0))
        given = digest(re.sub(r"^/(start|pair)\s+", "", text.strip().lower()))
        if now.timestamp() > expires or not hmac.compare_digest(given, expected):
            return False
        self.unpair()
        self._marks.set(self._owner_key, sender)
        return True

    def unpair(self) -> None:
        for key in (self._code_key, self._owner_key, self._conversation_key):
            self._marks.set(key, None)
