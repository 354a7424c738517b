"""Track how far through its times a timed trigger has got, even after the clock has been set back."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from remit.store.journal.clock_changes import SLACK, SetBack
from remit.triggers.definitions import Trigger
from remit.triggers.host import HasMarks
from remit.triggers.schedule import Timing

JUST_PASSED = timedelta(minutes=1)  # a one-off time that is saved this soon after it has passed still fires
CLOCK_CORRECTION = timedelta(hours=3)  # as in cron, a clock that is set back by less repeats nothing


@dataclass(frozen=True)
class Cursor:
    anchor: datetime  # when its times were first seen
    upto: datetime  # every time up to this one is recorded
    leapt: bool = False  # it got there after a gap, which may have been a jump of the clock
    round: int = 0  # a time that fired while the clock was ahead fires again, in the next round
    set_back: SetBack | None = None  # kept until it is known which time was right
    too_late: bool = False  # its one-off time had passed when it was saved

    def slot(self, time: datetime) -> str:
        """Return the key of a due time. One key never fires twice."""
        return f"{time.isoformat()} #{self.round}" if self.round else time.isoformat()


def load_cursor(host: HasMarks, trigger: Trigger, now: datetime) -> Cursor:
    """Load a trigger's cursor. A new or changed schedule counts from now, and a one-off from when it was saved."""
    timing = trigger.timing
    assert timing
    stored = host.marks.get(f"cursor:{trigger.name}")
    if stored and _has_same_times(timing, stored["times"]):
        return _adjust_for_clock(_parse_cursor(stored), now)
    round_number = stored.get("round", 0) if stored else 0
    if not timing.once:
        return Cursor(anchor=now, upto=now, round=round_number)
    start = min(trigger.saved or now, now) - JUST_PASSED
    too_late = next(timing.after(start, now), None) is None
    return Cursor(anchor=now, upto=start, leapt=True, round=round_number, too_late=too_late)


def _has_same_times(timing: Timing, signature: str) -> bool:
    # A one-off that has fired does not fire again because the owner has travelled to another zone.
    return signature == timing.signature or (timing.once and signature.startswith(f"{timing.rule} "))


def _adjust_for_clock(cursor: Cursor, now: datetime) -> Cursor:
    """Move the cursor back if the clock has been set back, and forward again if that is undone."""
    set_back = cursor.set_back
    if set_back and set_back.is_over(now.timestamp()):
        if set_back.is_undone(now.timestamp()):  # it was behind, so the times that it went back over are dealt with
            cursor = replace(cursor, upto=max(cursor.upto, datetime.fromtimestamp(set_back.reached, UTC)))
        cursor = replace(cursor, set_back=None)
    if cursor.upto <= now + SLACK:
        return cursor
    reached = max(cursor.upto.timestamp(), cursor.set_back.reached if cursor.set_back else 0)
    was_ahead = cursor.leapt or cursor.upto - now > CLOCK_CORRECTION
    round_number = cursor.round + 1 if was_ahead else cursor.round
    return Cursor(cursor.anchor, upto=now, round=round_number, set_back=SetBack(reached, now.timestamp()))


def _parse_cursor(stored: dict[str, Any]) -> Cursor:
    return Cursor(
        datetime.fromisoformat(stored["anchor"]),
        datetime.fromisoformat(stored["upto"]),
        leapt=stored.get("leapt", False),
        round=stored.get("round", 0),
        set_back=SetBack(*stored["set_back"]) if stored.get("set_back") else None,
        too_late=stored.get("too_late", False),
    )


def save_cursor(host: HasMarks, trigger: Trigger, cursor: Cursor) -> None:
    """Save a trigger's cursor."""
    assert trigger.timing
    stored = {
        "times": trigger.timing.signature,
        "once": trigger.timing.once,
        "anchor": cursor.anchor.isoformat(),
        "upto": cursor.upto.isoformat(),
        "leapt": cursor.leapt,
        "round": cursor.round,
        "set_back": [cursor.set_back.reached, cursor.set_back.to] if cursor.set_back else None,
        "too_late": cursor.too_late,
    }
    host.marks.set(f"cursor:{trigger.name}", stored)


def is_too_late(host: HasMarks, trigger: Trigger, now: datetime) -> bool:
    """Return whether a one-off trigger's time had passed when its file was saved."""
    return bool(trigger.timing and trigger.timing.once and load_cursor(host, trigger, now).too_late)


def explain_too_late(trigger: Trigger) -> str:
    return (
        f"Its time, {trigger.heading.at:%Y-%m-%d %H:%M}, had passed when it was saved, so it does not fire. "
        f"Change `at`, or run it now with `remit triggers run {trigger.name}`."
    )
