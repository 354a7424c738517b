"""Statistics for each skill and agent, from the checkpoints that runs leave."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from remit.store.journal.journal import Journal, format_time


@dataclass
class Tally:
    """The totals for one skill or agent."""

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
        """Count one more run."""
        tokens = int((usage["input_tokens"] or 0) + (usage["output_tokens"] or 0))
        self.runs += 1
        self.tokens += tokens
        if usage["cost_usd"] is None:
            self.unpriced_tokens += tokens
        else:
            self.cost_usd += usage["cost_usd"]
        if failure:
            self.failures_in_a_row += 1
            self.last_failure = failure
            self.last_failed_run = run
        else:
            self.clean += 1
            self.failures_in_a_row = 0


def _last_checkpoints(journal: Journal, since: datetime) -> Iterator[tuple[str, str]]:
    last = "SELECT max(id) FROM events WHERE type = 'checkpoint' AND time >= ? GROUP BY run"
    return journal.rows(f"SELECT run, body FROM events WHERE id IN ({last}) ORDER BY id", format_time(since))


def tallies(journal: Journal, since: datetime) -> dict[str, list[Tally]]:
    """Return the tallies of "skills" and of "agents", the most used first.

    A skill is charged all that its runs cost, and an agent only its own calls.
    """
    skills: dict[str, Tally] = {}
    agents: dict[str, Tally] = {}
    for run, body in _last_checkpoints(journal, since):
        checkpoint = json.loads(body)
        for skill in checkpoint["skills"]:
            skills.setdefault(skill, Tally(skill)).add(run, checkpoint["failure"], checkpoint["usage"])
        agent = checkpoint["agent"]
        agents.setdefault(agent, Tally(agent)).add(run, checkpoint["failure"], checkpoint["own"])
    return {"skills": _most_used_first(skills), "agents": _most_used_first(agents)}


def _most_used_first(by_name: dict[str, Tally]) -> list[Tally]:
    return sorted(by_name.values(), key=lambda tally: (-tally.runs, tally.name))
