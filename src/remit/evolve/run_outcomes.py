"""What recent runs used, and how each went: by its own ending, and by what the owner did about it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from remit.core import events as ev
from remit.core.base import digest
from remit.core.errors import NotFoundError
from remit.core.events import Event, Failure
from remit.core.run import Run
from remit.engine.changes.patches import Patches
from remit.store.journal.journal import Journal

MOST_RUNS = 2000
# An outage, a crash or a stop says nothing about a skill.
_ITS_OWN = (Failure.POSTCONDITION, Failure.REPORTED, Failure.STUCK, Failure.LIMIT, Failure.TIMEOUT)
_CORRECTION = re.compile(
    r"(?i)\s*(no[,.!:] (?!thank)|nope\b|wrong\b|not (that|like|what)|that('s| is| was) (not|wrong|incorrect)"
    r"|i (said|meant|asked)\b|you (forgot|missed|ignored|should have|did ?n.t)\b)"
)
# How much each says against what a run used.
WEIGHTS = {"marked bad": 3, "corrected": 2, "undone": 2, "reverted": 2, "failed": 1, "rejected": 1, "edited": 1}


@dataclass(frozen=True)
class RunOutcome:
    run: Run
    point: ev.Checkpoint
    events: list[Event]
    signs: tuple[str, ...]  # of WEIGHTS

    @property
    def subjects(self) -> list[str]:
        """Whom it speaks of: its skills, or else its agent."""
        return [f"skill:{name}" for name in self.point.skills] or [f"agent:{self.point.agent}"]

    @property
    def used(self) -> set[str]:
        """Its skills and its agent."""
        return {*self.subjects, f"agent:{self.point.agent}"}

    @property
    def went_well(self) -> bool | None:
        """None if it was cut short from outside."""
        return False if self.signs else None if self.point.failure else True


def since(journal: Journal, patches: Patches, time: datetime) -> list[RunOutcome]:
    """Oldest first, and without Remit's own upkeep."""
    points = {event.run: event.payload for event in journal.since(time, "checkpoint", MOST_RUNS)}
    if len(points) > MOST_RUNS / 2:  # nothing before the first of these is of use
        time = max(time, journal.events(next(iter(points)))[0].time)
    verdicts = (event.payload for event in journal.since(time, "judged"))
    judged = {each.run: each.good for each in verdicts if isinstance(each, ev.Judged)}
    written = {each.payload.after for each in journal.since(time, "changed") if isinstance(each.payload, ev.Changed)}
    found = []
    for name, point in points.items():
        run = Run.fold(events := journal.events(name))
        if isinstance(point, ev.Checkpoint) and not (run.contract.upkeep or run.contract.chore):
            signs = [*_signs(journal, run, events, written), *_fates(patches, run)]
            signs += ["failed"] * (point.failure in _ITS_OWN) + ["marked bad"] * (judged.get(name) is False)
            found.append(
                RunOutcome(run, point, events, tuple(e for e in WEIGHTS if e in signs and not judged.get(name)))
            )
    return found


def _fates(patches: Patches, run: Run) -> Iterator[str]:
    for name in run.patches:
        with suppress(NotFoundError):  # it was erased
            yield patches.get(name).status


def _signs(journal: Journal, run: Run, events: list[Event], written: set[str | None]) -> Iterator[str]:
    for payload in (event.payload for event in events):
        if isinstance(payload, ev.Undone):
            yield "undone"
        elif isinstance(payload, ev.ApprovalAnswered) and (not payload.approved or payload.arguments is not None):
            yield "edited" if payload.approved else "rejected"
    following = (name := journal.successor(run.id)) and journal.started(name)
    if following and _CORRECTION.match(following.contract.intent):
        yield "corrected"
    for path in (Path(each.path) for each in run.changes if each.after and not each.before and not each.by_command):
        # The owner reworked what it made, within a day.
        soon = path.is_file() and 0 < path.stat().st_mtime - run.updated.timestamp() < 86_400
        if soon and digest(path.read_bytes()) not in written:
            yield "edited"
