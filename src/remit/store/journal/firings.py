"""The record of every time that a trigger was due, and what came of it.

A row claims its time slot, so it is added before anything runs.
"""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from remit.store.journal.journal import Journal

FiringOutcome = Literal[
    "queued", "running", "waiting", "done", "failed", "stopped",
    "capped",  # a budget left no room for it
    "declined",  # by its guard
    "missed",  # no service was running
    "overlap",  # the one before was still going
]  # fmt: skip
_OPEN = "outcome IN ('queued', 'running', 'waiting')"


@dataclass(frozen=True)
class Firing:
    """One time that a trigger was due."""

    id: int
    trigger: str
    slot: str  # what made it due; the same slot never fires twice
    time: datetime
    outcome: FiringOutcome
    count: int  # times that went the same way in a row can share a row
    run: str | None
    detail: str
    given: dict[str, Any]  # what it needs to start, or to finish after a crash; empty once it has


class Firings:
    """The table of firings."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.transaction = journal.transaction

    def _select(self, condition: str, *values: Any) -> list[Firing]:
        rows = list(self._journal.rows(f"SELECT * FROM firings WHERE {condition}", *values))
        firings = []
        for number, trigger, slot, timestamp, outcome, count, run, detail, given in rows:
            time = datetime.fromtimestamp(timestamp, UTC)
            firings.append(Firing(number, trigger, slot, time, outcome, count, run, detail, json.loads(given)))
        return firings

    def add(
        self,
        trigger: str,
        slot: str,
        time: datetime,
        outcome: FiringOutcome = "queued",
        *,
        count: int = 1,
        detail: str = "",
        given: dict[str, Any] | None = None,
    ) -> Firing | None:
        """Add a firing and return it, or return None if that slot has fired before."""
        row = (trigger, slot, time.timestamp(), outcome, count, detail, json.dumps(given or {}))
        query = """INSERT INTO firings (trigger, slot, time, outcome, count, detail, given)
                   VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id"""
        return next((self.get(number) for (number,) in self._journal.change(query, *row)), None)

    def get(self, number: int) -> Firing:
        return self._select("id = ?", number)[0]

    def update(self, firing: Firing) -> Firing:
        """Save the firing's outcome, run, detail and inputs."""
        values = (firing.outcome, firing.run, firing.detail, json.dumps(firing.given), firing.id)
        self._journal.change("UPDATE firings SET (outcome, run, detail, given) = (?, ?, ?, ?) WHERE id = ?", *values)
        return firing

    def fold(self, firing: Firing) -> None:
        """Merge the previous row into this one if it had the same outcome and no run.

        A trigger whose guard declines every minute then leaves only one row.
        """
        with self.transaction():
            for last in self._select("trigger = ? AND id < ? ORDER BY id DESC LIMIT 1", firing.trigger, firing.id):
                if last.outcome == firing.outcome and not last.run:
                    self._journal.change("UPDATE firings SET count = count + ? WHERE id = ?", last.count, firing.id)
                    self._journal.change("DELETE FROM firings WHERE id = ?", last.id)

    def open(self, trigger: str | None = None) -> list[Firing]:
        """Return the firings that are queued, running or waiting, oldest first."""
        return self._select(f"{_OPEN} AND coalesce(+trigger = ?, true) ORDER BY id", trigger)

    def of(self, trigger: str, most: int = -1) -> list[Firing]:
        """Return a trigger's firings, newest first."""
        return self._select("trigger = ? ORDER BY id DESC LIMIT ?", trigger, most)

    def latest(self, trigger: str, *outcomes: FiringOutcome, most: int = 1) -> list[Firing]:
        """Return a trigger's firings that have one of these outcomes, newest first."""
        among = "outcome IN (SELECT value FROM json_each(?))"
        return self._select(f"trigger = ? AND {among} ORDER BY id DESC LIMIT ?", trigger, json.dumps(outcomes), most)

    def counts(self, trigger: str) -> dict[str, int]:
        """Return how often the trigger has had each outcome."""
        return dict(self._journal.rows("SELECT outcome, sum(count) FROM firings WHERE trigger = ? GROUP BY 1", trigger))
