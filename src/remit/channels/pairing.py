"""Pair a chat channel with its owner, who is whoever first sends the code that the terminal showed."""

import hmac
import re
from datetime import datetime, timedelta

from remit.core.base import digest
from remit.engine.recorder import new_id
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.outbox import PAIRED

CODE_LIFETIME = timedelta(minutes=10)


def owner_of(marks: KeyValueStore, channel: str) -> str | None:
    """Return the paired owner's id in this channel."""
    owner: str | None = marks.get(PAIRED + channel)
    return owner


def new_code(marks: KeyValueStore, channel: str, now: datetime) -> str:
    """Return a new pairing code. Only its hash is stored."""
    code = new_id()
    marks.set(f"code:{channel}", [digest(code), (now + CODE_LIFETIME).timestamp()])
    return code


def pair(marks: KeyValueStore, channel: str, sender: str, text: str, now: datetime) -> bool:
    """Pair the sender if the text is the code. A code works once, and its sender replaces whoever was paired."""
    expected_hash, expires = marks.get(f"code:{channel}", ("", 0))
    text_hash = digest(re.sub(r"^/(start|pair)\s+", "", text.strip().lower()))
    if now.timestamp() > expires or not hmac.compare_digest(text_hash, expected_hash):
        return False
    unpair(marks, channel)
    marks.set(PAIRED + channel, sender)
    return True


def unpair(marks: KeyValueStore, channel: str) -> None:
    """Forget the owner, the code and the current conversation."""
    for name in (f"code:{channel}", PAIRED + channel, f"conversation:{channel}"):
        marks.set(name, None)
