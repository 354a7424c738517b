"""How each skill and agent has done, from the checkpoints that runs leave."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from remit.store.journal.journal import Journal, stamp_of


@dataclass
class Tally:
    name: str
    runs: int = 0
    clean: int = 0
    failures_in_a_row: int = 0
    last_failure: str | None = None
    last_failed_run: str | None = None
    tokens: int = 0
    cost_usd: float = 0.0
    unpriced_tokens: int = 0

    @property
    def clean_rate(self) -> float:
        return self.clean / self.runs

    def add(self, run: str, failure: str | None, usage: dict[str, float | None]) -> None:
        tokens = int((usage["input_tokens"] or 0) + (usage["output_tokens"] or 0))
        self.runs, self.clean, self.tokens = self.runs + 1, self.clean + (not failure), self.tokens + tokens
        self.cost_usd += usage["cost_usd"] or 0.0
        self.unpriced_tokens += tokens * (usage["cost_usd"] is None)
        self.failures_in_a_row = self.failures_in_a_row + 1 if failure else 0
        if failure:
            self.last_failure, self.last_failed_run = failure, run


def _latest(journal: Journal, since: datetime) -> Iterator[tuple[str, str]]:
    last = "SELECT max(id) FROM events WHERE type = 'checkpoint' AND time >= ? GROUP BY run"
    return journal.rows(f"SELECT run, body FROM events WHERE id IN ({last}) ORDER BY id", stamp_of(since))


def tallies(journal: Journal, since: datetime) -> dict[str, list[Tally]]:
    """By "skills" and "agents", the most used first. A skill has all that its runs cost, and an agent only its own."""
    found: dict[str, dict[str, Tally]] = {"skills": {}, "agents": {}}
    for run, body in _latest(journal, since):
        point = json.loads(body)
        for kind, names, usage in (("skills", point["skills"], "usage"), ("agents", [point["agent"]], "own")):
            for name in names:
                found[kind].setdefault(name, Tally(name)).add(run, point["failure"], point[usage])
    return {kind: sorted(each.values(), key=lambda tally: (-tally.runs, tally.name)) for kind, each in found.items()}
