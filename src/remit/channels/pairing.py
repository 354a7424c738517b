"""Who the owner is in a chat channel: whoever first sends the code that the terminal showed."""

import hmac
import re
from datetime import datetime, timedelta

from remit.core.base import digest
from remit.engine.recorder import new_id
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.outbox import PAIRED

VALID = timedelta(minutes=10)


def owner_of(marks: KeyValueStore, channel: str) -> str | None:
    found: str | None = marks.get(PAIRED + channel)
    return found


def new_code(marks: KeyValueStore, channel: str, now: datetime) -> str:
    marks.set(f"code:{channel}", [digest(code := new_id()), (now + VALID).timestamp()])
    return code


def pair(marks: KeyValueStore, channel: str, sender: str, text: str, now: datetime) -> bool:
    """A code works once. Its sender takes the place of whoever was paired."""
    wanted, until = marks.get(f"code:{channel}", ("", 0))
    given = digest(re.sub(r"^/(start|pair)\s+", "", text.strip().lower()))
    if now.timestamp() > until or not hmac.compare_digest(given, wanted):
        return False
    unpair(marks, channel)
    marks.set(PAIRED + channel, sender)
    return True


def unpair(marks: KeyValueStore, channel: str) -> None:
    for name in (f"code:{channel}", PAIRED + channel, f"conversation:{channel}"):
        marks.set(name, None)
