"""How far a timed trigger has got, also after the clock has been set back."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from remit.store.journal.clock_changes import SLACK, SetBack
from remit.triggers.definitions import Trigger
from remit.triggers.host import Host

JUST_PASSED = timedelta(minutes=1)  # a moment that is saved so soon after its time still fires
CORRECTION = timedelta(hours=3)  # as in cron, a clock that is set back by less repeats nothing


@dataclass(frozen=True)
class Cursor:
    anchor: datetime  # when its times were first seen
    upto: datetime  # every time up to this one is recorded
    leapt: bool = False  # it got there after a gap, which may have been a jump of the clock
    round: int = 0  # a time that fired while the clock was ahead fires again, in the next round
    set_back: SetBack | None = None  # until it is known which time was right
    too_late: bool = False  # its one moment had passed when it was saved

    def slot(self, time: datetime) -> str:
        return f"{time.isoformat()} #{self.round}" if self.round else time.isoformat()


def cursor_of(host: Host, trigger: Trigger, now: datetime) -> Cursor:
    """Changed times count from now, and one moment from when its file was saved."""
    timing = trigger.timing
    assert timing
    kept = host.marks.get(f"cursor:{trigger.name}")
    # One moment that has fired does not fire again because the owner has travelled to another zone.
    if kept and (kept["times"] == timing.signature or (timing.once and kept["times"].startswith(f"{timing.rule} "))):
        return _follow_clock(_from_mark(kept), now)
    round_ = kept.get("round", 0) if kept else 0
    if not timing.once:
        return Cursor(now, now, round=round_)
    start = min(trigger.saved or now, now) - JUST_PASSED
    return Cursor(now, start, leapt=True, round=round_, too_late=next(timing.after(start, now), None) is None)


def _follow_clock(cursor: Cursor, now: datetime) -> Cursor:
    set_back = cursor.set_back
    if set_back and set_back.is_over(now.timestamp()):
        if set_back.is_undone(now.timestamp()):  # it was behind, so the times that it went back over are dealt with
            cursor = replace(cursor, upto=max(cursor.upto, datetime.fromtimestamp(set_back.reached, UTC)))
        cursor, set_back = replace(cursor, set_back=None), None
    if cursor.upto <= now + SLACK:
        return cursor
    reached = max(cursor.upto.timestamp(), set_back.reached if set_back else 0)
    was_ahead = cursor.leapt or cursor.upto - now > CORRECTION
    return Cursor(cursor.anchor, now, round=cursor.round + was_ahead, set_back=SetBack(reached, now.timestamp()))


def _from_mark(kept: dict[str, Any]) -> Cursor:
    return Cursor(
        datetime.fromisoformat(kept["anchor"]),
        datetime.fromisoformat(kept["upto"]),
        leapt=kept.get("leapt", False),
        round=kept.get("round", 0),
        set_back=SetBack(*kept["set_back"]) if kept.get("set_back") else None,
        too_late=kept.get("too_late", False),
    )


def keep_cursor(host: Host, trigger: Trigger, cursor: Cursor) -> None:
    assert trigger.timing
    kept = {
        "times": trigger.timing.signature,
        "once": trigger.timing.once,
        "anchor": cursor.anchor.isoformat(),
        "upto": cursor.upto.isoformat(),
        "leapt": cursor.leapt,
        "round": cursor.round,
        "set_back": [cursor.set_back.reached, cursor.set_back.to] if cursor.set_back else None,
        "too_late": cursor.too_late,
    }
    host.marks.set(f"cursor:{trigger.name}", kept)


def is_too_late(host: Host, trigger: Trigger, now: datetime) -> bool:
    return bool(trigger.timing and trigger.timing.once and cursor_of(host, trigger, now).too_late)


def explain_too_late(trigger: Trigger) -> str:
    return (
        f"Its time, {trigger.heading.at:%Y-%m-%d %H:%M}, had passed when it was saved, so it does not fire. "
        f"Change `at`, or run it now with `remit triggers run {trigger.name}`."
    )
