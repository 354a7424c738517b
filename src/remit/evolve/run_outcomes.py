"""Work out what recent runs used and how each went, from its own ending and from what the owner did about it."""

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
from remit.engine.changes.steering_patches import Patches
from remit.store.journal.journal import Journal

MAX_RUNS = 2000
# An outage, a crash or a stop says nothing about a skill.
_OWN_FAILURES = (Failure.POSTCONDITION, Failure.REPORTED, Failure.STUCK, Failure.LIMIT, Failure.TIMEOUT)
_CORRECTION = re.compile(
    r"(?i)\s*(no[,.!:] (?!thank)|nope\b|wrong\b|not (that|like|what)|that('s| is| was) (not|wrong|incorrect)"
    r"|i (said|meant|asked)\b|you (forgot|missed|ignored|should have|did ?n.t)\b)"
)
# How heavily each sign of trouble counts against what a run used.
WEIGHTS = {"marked bad": 3, "corrected": 2, "undone": 2, "reverted": 2, "failed": 1, "rejected": 1, "edited": 1}


@dataclass(frozen=True)
class RunOutcome:
    """A finished run, with the signs that it went badly."""

    run: Run
    checkpoint: ev.Checkpoint
    events: list[Event]
    signs: tuple[str, ...]  # keys of WEIGHTS

    @property
    def subjects(self) -> list[str]:
        """The keys of what the outcome is credited to: the run's skills, or else its agent."""
        return [f"skill:{name}" for name in self.checkpoint.skills] or [f"agent:{self.checkpoint.agent}"]

    @property
    def used(self) -> set[str]:
        """The keys of the run's skills and of its agent."""
        return {*self.subjects, f"agent:{self.checkpoint.agent}"}

    @property
    def went_well(self) -> bool | None:
        """Whether the run went well. None if something outside cut it short."""
        if self.signs:
            return False
        return None if self.checkpoint.failure else True


def load_since(journal: Journal, patches: Patches, time: datetime) -> list[RunOutcome]:
    """Return the outcomes of the runs since `time`, oldest first, without Remit's own upkeep."""
    checkpoints = {event.run: event.payload for event in journal.since(time, "checkpoint", MAX_RUNS)}
    if len(checkpoints) > MAX_RUNS / 2:  # nothing before the first of these is of use
        time = max(time, journal.events(next(iter(checkpoints)))[0].time)
    verdicts = (event.payload for event in journal.since(time, "judged"))
    judged_good = {verdict.run: verdict.good for verdict in verdicts if isinstance(verdict, ev.Judged)}
    changes = (event.payload for event in journal.since(time, "changed"))
    written = {change.after for change in changes if isinstance(change, ev.Changed)}
    outcomes = []
    for run_id, checkpoint in checkpoints.items():
        events = journal.events(run_id)
        run = Run.fold(events)
        if not isinstance(checkpoint, ev.Checkpoint) or run.contract.upkeep or run.contract.chore:
            continue
        signs = {*_owner_reactions(journal, run, events, written), *_patch_statuses(patches, run)}
        if checkpoint.failure in _OWN_FAILURES:
            signs.add("failed")
        if judged_good.get(run_id):  # the owner's word overrides every sign
            signs.clear()
        elif run_id in judged_good:
            signs.add("marked bad")
        outcomes.append(RunOutcome(run, checkpoint, events, tuple(sign for sign in WEIGHTS if sign in signs)))
    return outcomes


def _patch_statuses(patches: Patches, run: Run) -> Iterator[str]:
    for name in run.patches:
        with suppress(NotFoundError):  # it was erased
            yield patches.get(name).status


def _owner_reactions(journal: Journal, run: Run, events: list[Event], written: set[str | None]) -> Iterator[str]:
    """Yield a sign for each thing that the owner undid, rejected, edited or corrected."""
    for payload in (event.payload for event in events):
        if isinstance(payload, ev.Undone):
            yield "undone"
        elif isinstance(payload, ev.ApprovalAnswered) and (not payload.approved or payload.arguments is not None):
            yield "edited" if payload.approved else "rejected"
    next_id = journal.successor(run.id)
    following = journal.started(next_id) if next_id else None
    if following and _CORRECTION.match(following.contract.intent):
        yield "corrected"
    created = [
        Path(change.path) for change in run.changes if change.after and not change.before and not change.by_command
    ]
    for path in created:
        changed_within_a_day = path.is_file() and 0 < path.stat().st_mtime - run.updated.timestamp() < 86_400
        if changed_within_a_day and digest(path.read_bytes()) not in written:  # by the owner, not by a run
            yield "edited"
