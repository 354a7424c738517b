"""Whether a trigger is paused, and the failures that pause it."""

from dataclasses import asdict, dataclass, replace
from datetime import timedelta

from remit.store.journal.firings import Firing
from remit.triggers.definitions import Trigger
from remit.triggers.host import Host

OUT_OF_REACH = timedelta(days=1)  # for so long, a server that cannot be reached is taken for a laptop that is offline


@dataclass(frozen=True)
class Health:
    paused: bool | None = None  # None leaves it to the file
    file_said: bool = False  # when that was decided; a later edit of `paused` wins
    failures: int = 0  # in a row
    failing_since: float = 0.0
    of_guard: bool = False  # none of them was a run's
    error: str = ""  # the last


def of(host: Host, trigger: Trigger) -> Health:
    return Health(**host.marks.get(f"health:{trigger.name}", {}))


def _keep(host: Host, trigger: Trigger, health: Health) -> None:
    host.marks.set(f"health:{trigger.name}", None if health == Health() else asdict(health))


def is_paused(host: Host, trigger: Trigger) -> bool:
    health, written = of(host, trigger), trigger.heading.paused
    overruled = health.paused is not None and (trigger.problem or health.file_said == written)
    return bool(health.paused) if overruled else written


def set_paused(host: Host, trigger: Trigger, paused: bool) -> None:
    health = of(host, trigger) if paused else Health()
    _keep(host, trigger, replace(health, paused=paused, file_said=trigger.heading.paused))


def note(host: Host, trigger: Trigger, firing: Firing, *, transient: bool = False) -> None:
    """A guard's no ends only a run of the guard's own failures."""
    health, now = of(host, trigger), host.clock().timestamp()
    if firing.outcome in ("done", "waiting") or (firing.outcome == "declined" and health.of_guard):
        _keep(host, trigger, Health(health.paused, health.file_said))
    if firing.outcome != "failed":
        return
    health = replace(
        health,
        failures=health.failures + 1,
        failing_since=min(health.failing_since or now, now),
        of_guard=not firing.run and (health.of_guard or not health.failures),
        error=firing.detail,
    )
    _keep(host, trigger, health)
    patient = transient and now - health.failing_since < OUT_OF_REACH.total_seconds()
    if trigger.timing and trigger.timing.once:
        host.tell(f"failed-{firing.id}", f"The trigger {trigger.name} failed. {firing.detail}", trigger.name)
    elif health.failures >= host.settings().triggers.failures and not patient and not is_paused(host, trigger):
        set_paused(host, trigger, True)
        text = f"The trigger {trigger.name} is paused: it failed {health.failures} times in a row. {firing.detail}"
        host.tell(f"paused-{firing.id}", f"{text}\nTo go on: `remit triggers resume {trigger.name}`", trigger.name)
