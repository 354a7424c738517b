"""Keep track of the reminders that have fired lately, so that the owner can see, snooze or dismiss them anywhere."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from remit.store.journal.key_value import KeyValueStore

KEPT_FOR = timedelta(days=7)
_MOST_KEPT = 200
_PREFIX = "fired:"


@dataclass(frozen=True)
class FiredReminder:
    """One firing. Its text is in its run, so erasing that run erases it."""

    run: str
    trigger: str
    time: datetime
    answered: bool  # it is done, or snoozed


def note(marks: KeyValueStore, run: str, trigger: str, now: datetime) -> None:
    """Note a firing, once, and drop the old ones."""
    if not marks.get(_PREFIX + run):
        marks.set(_PREFIX + run, {"trigger": trigger, "time": now.timestamp(), "answered": False})
    for number, fired in enumerate(newest_first(marks)):
        if number >= _MOST_KEPT or now - fired.time > KEPT_FOR:
            marks.set(_PREFIX + fired.run, None)


def newest_first(marks: KeyValueStore) -> list[FiredReminder]:
    fired = [
        FiredReminder(run, stored["trigger"], datetime.fromtimestamp(stored["time"], UTC), stored["answered"])
        for run, stored in marks.under(_PREFIX).items()
    ]
    return sorted(fired, key=lambda reminder: reminder.time, reverse=True)


def mark_answered(marks: KeyValueStore, fired: FiredReminder) -> None:
    marks.set(_PREFIX + fired.run, {"trigger": fired.trigger, "time": fired.time.timestamp(), "answered": True})
