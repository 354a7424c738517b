"""Pause and resume a trigger, and count the failures that pause it."""

from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta

from remit.core.trust import Trust
from remit.store.journal.firings import Firing
from remit.triggers import cursors
from remit.triggers.definitions import Trigger
from remit.triggers.host import HasMarks, TriggerHost

OFFLINE_GRACE = timedelta(days=1)  # for so long, an unreachable server is taken to mean that the laptop is offline


@dataclass(frozen=True)
class TriggerHealth:
    """A trigger's pause and failures. The field names are stored."""

    paused: bool | None = None  # None leaves it to the file
    file_said: bool = False  # the file's `paused` when that was decided; a later edit of it wins
    failures: int = 0  # in a row
    failing_since: float = 0.0
    of_guard: bool = False  # all of those failures were the guard's, and none a run's
    error: str = ""  # the last one
    switched: str = ""  # the file's `switched` when the pause was decided; a later one wins too


def load_health(host: HasMarks, trigger: Trigger) -> TriggerHealth:
    """Load a trigger's health."""
    return TriggerHealth(**host.marks.get(f"health:{trigger.name}", {}))


def _save_health(host: TriggerHost, trigger: Trigger, health: TriggerHealth) -> None:
    host.marks.set(f"health:{trigger.name}", None if health == TriggerHealth() else asdict(health))


def is_paused(host: HasMarks, trigger: Trigger) -> bool:
    health = load_health(host, trigger)
    paused_in_file = trigger.heading.paused
    file_says = (paused_in_file, str(trigger.heading.switched or ""))
    was_edited_since = not trigger.problem and (health.file_said, health.switched) != file_says
    if health.paused is None or was_edited_since:
        return paused_in_file
    return health.paused


def set_paused(host: TriggerHost, trigger: Trigger, paused: bool) -> None:
    """Pause or resume a trigger. Resuming forgets its failures."""
    health = load_health(host, trigger) if paused else TriggerHealth()
    spec = trigger.heading
    _save_health(
        host, trigger, replace(health, paused=paused, file_said=spec.paused, switched=str(spec.switched or ""))
    )


def skip_missed_times(host: HasMarks, trigger: Trigger, now: datetime) -> None:
    """Have a series that is about to be resumed count from now."""
    if trigger.timing and not trigger.timing.once:
        cursor = cursors.load_cursor(host, trigger, now)
        cursors.save_cursor(host, trigger, replace(cursor, upto=max(now, cursor.upto)))


def record_outcome(host: TriggerHost, trigger: Trigger, firing: Firing, *, transient: bool = False) -> None:
    """Count a failure, or clear the count after a success. A guard's "no" clears only the guard's own failures."""
    health = load_health(host, trigger)
    if firing.outcome == "failed":
        _record_failure(host, trigger, firing, health, transient)
    elif firing.outcome in ("done", "waiting") or (firing.outcome == "declined" and health.of_guard):
        _save_health(host, trigger, TriggerHealth(health.paused, health.file_said, switched=health.switched))


def _record_failure(
    host: TriggerHost, trigger: Trigger, firing: Firing, health: TriggerHealth, transient: bool
) -> None:
    """Count the failure. Tell the owner if the trigger was a one-off, or pause it if it has failed too often."""
    now = host.clock().timestamp()
    health = replace(
        health,
        failures=health.failures + 1,
        failing_since=min(health.failing_since or now, now),
        of_guard=not firing.run and (health.of_guard or not health.failures),
        error=firing.detail,
    )
    _save_health(host, trigger, health)
    may_be_offline = transient and now - health.failing_since < OFFLINE_GRACE.total_seconds()
    run = host.find(firing.run) if firing.run and not trigger.heading.script else None
    trust = run.trust if run else Trust.LOW  # a script's or a server's own words may be in the detail
    if trigger.timing and trigger.timing.once:
        host.tell(f"failed-{firing.id}", f"The trigger {trigger.name} failed. {firing.detail}", trigger.name, trust)
    elif health.failures >= host.settings().triggers.failures and not may_be_offline and not is_paused(host, trigger):
        set_paused(host, trigger, True)
        text = f"The trigger {trigger.name} is paused: it failed {health.failures} times in a row. {firing.detail}"
        text += f"\nAsk me to resume it. In a terminal: `remit triggers resume {trigger.name}`"
        host.tell(f"paused-{firing.id}", text, trigger.name, trust)
