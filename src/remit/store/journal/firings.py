"""Every time that a trigger was due, and what came of it. A row is the claim on that time, so it is made first."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from remit.store.journal.journal import Journal

Outcome = Literal[
    "queued", "running", "waiting", "done", "failed", "stopped",
    "capped",  # a budget left no room for it
    "declined",  # by its guard
    "missed",  # no service was running
    "overlap",  # the one before was still going
]  # fmt: skip
_OPEN = "outcome IN ('queued', 'running', 'waiting')"


@dataclass(frozen=True)
class Firing:
    id: int
    trigger: str
    slot: str  # what made it due; the same slot never fires twice
    time: datetime
    outcome: Outcome
    count: int  # times that went the same way in a row can share a row
    run: str | None
    detail: str
    given: dict[str, Any]  # what it needs to start, or to finish after a crash; empty once it has


class Firings:
    def __init__(self, journal: Journal) -> None:
        self._journal, self.transaction = journal, journal.transaction

    def _where(self, condition: str, *values: Any) -> list[Firing]:
        return [
            Firing(
                number, name, slot, datetime.fromtimestamp(time, UTC), outcome, count, run, detail, json.loads(given)
            )
            for number, name, slot, time, outcome, count, run, detail, given in list(
                self._journal.rows(f"SELECT * FROM firings WHERE {condition}", *values)
            )
        ]

    def add(
        self,
        trigger: str,
        slot: str,
        time: datetime,
        outcome: Outcome = "queued",
        *,
        count: int = 1,
        detail: str = "",
        given: dict[str, Any] | None = None,
    ) -> Firing | None:
        """None if that slot has fired before."""
        row = (trigger, slot, time.timestamp(), outcome, count, detail, json.dumps(given or {}))
        query = """INSERT INTO firings (trigger, slot, time, outcome, count, detail, given)
                   VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id"""
        return next((self.get(number) for (number,) in self._journal.change(query, *row)), None)

    def get(self, number: int) -> Firing:
        return self._where("id = ?", number)[0]

    def update(self, firing: Firing) -> Firing:
        values = (firing.outcome, firing.run, firing.detail, json.dumps(firing.given), firing.id)
        self._journal.change("UPDATE firings SET (outcome, run, detail, given) = (?, ?, ?, ?) WHERE id = ?", *values)
        return firing

    def fold(self, firing: Firing) -> None:
        """Take in the row before, if it went the same way. A guard that is asked each minute then leaves one row."""
        with self.transaction():
            for last in self._where("trigger = ? AND id < ? ORDER BY id DESC LIMIT 1", firing.trigger, firing.id):
                if last.outcome == firing.outcome and not last.run:
                    self._journal.change("UPDATE firings SET count = count + ? WHERE id = ?", last.count, firing.id)
                    self._journal.change("DELETE FROM firings WHERE id = ?", last.id)

    def open(self, trigger: str | None = None) -> list[Firing]:
        """Oldest first."""
        return self._where(f"{_OPEN} AND coalesce(+trigger = ?, true) ORDER BY id", trigger)

    def of(self, trigger: str, most: int = -1) -> list[Firing]:
        """Newest first."""
        return self._where("trigger = ? ORDER BY id DESC LIMIT ?", trigger, most)

    def latest(self, trigger: str, *outcomes: Outcome, most: int = 1) -> list[Firing]:
        among = "outcome IN (SELECT value FROM json_each(?))"
        return self._where(f"trigger = ? AND {among} ORDER BY id DESC LIMIT ?", trigger, json.dumps(outcomes), most)

    def counts(self, trigger: str) -> dict[str, int]:
        return dict(self._journal.rows("SELECT outcome, sum(count) FROM firings WHERE trigger = ? GROUP BY 1", trigger))
