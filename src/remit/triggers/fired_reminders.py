"""Keep track of the reminders that have fired lately, so that the owner can see, snooze or dismiss them anywhere."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from remit.store.config.settings import Settings
from remit.store.journal.key_value import KeyValueStore

KEPT_FOR = timedelta(days=7)
SNOOZE_MINUTES = (10, 60)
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


# Remit's own words around a reminder are English. In any other language it uses signs, and Babel's dates.


def _is_english(settings: Settings) -> bool:
    return (settings.language or "en").lower().partition("-")[0] == "en"


def format_text(settings: Settings, text: str, missed: datetime | None) -> str:
    """Return what a reminder says. `missed` is its time, if it comes late."""
    if _is_english(settings):
        return f"Reminder: {text}" + (f" (This was due on {missed:%A %d %B %Y at %H:%M}.)" if missed else "")
    return f"⏰ {text}" + (f" ({_format_time(settings, missed)})" if missed else "")


def format_done(settings: Settings) -> str:
    return "Done" if _is_english(settings) else "✓"


def format_snooze(settings: Settings, minutes: int) -> str:
    from babel.dates import format_timedelta

    length = format_timedelta(timedelta(minutes=minutes), format="short", locale=settings.locale)
    return f"Snooze {length}" if _is_english(settings) else f"💤 {length}"


def format_snoozed(settings: Settings, until: datetime) -> str:
    return f"Snoozed until {until:%A %H:%M}." if _is_english(settings) else f"💤 → {_format_time(settings, until)}"


def _format_time(settings: Settings, local: datetime) -> str:
    from babel.dates import format_date, format_time

    return f"{format_date(local, 'full', settings.locale)}, {format_time(local, 'short', locale=settings.locale)}"


def build_buttons(settings: Settings, run: str) -> dict[str, str]:
    """Return, by label, what each of a reminder's buttons says when it is pressed."""
    snoozes = {format_snooze(settings, minutes): f"snooze {run} {minutes}" for minutes in SNOOZE_MINUTES}
    return {format_done(settings): f"done {run}", **snoozes}
