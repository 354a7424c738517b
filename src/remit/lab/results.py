"""What an experiment found, as `results.json` holds it."""

from datetime import datetime
from typing import Any, Literal

from remit.core.base import Record
from remit.core.model import Usage
from remit.lab.experiment import Judgement, Sample
from remit.lab.statistics import Table

Kind = Literal["real", "scripted", "command"]
_MEANING = {
    "real": "a real model",
    "scripted": "a script: it shows wiring and guarantees, never a model's quality",
    "command": "another runtime: its model and its spending are not known here",
}


class Player(Record):
    """A model, script or command that took part in an experiment."""

    name: str
    kind: Kind

    def __str__(self) -> str:
        return f"{self.name} ({_MEANING[self.kind]})"


class Findings(Record):
    format: int = 1
    experiment: str
    question: str
    method: str
    run: str
    time: datetime
    version: str
    models: list[Player]
    judge: Player | None = None
    size: int
    unit: str
    seeds: list[int]
    data: str | None = None
    only: dict[str, list[str]] = {}  # noqa: RUF012 (pydantic copies defaults)
    settings: dict[str, dict[str, Any]]
    search: Literal["words and meaning", "words"]
    parts: tuple[int, int]  # measured, of all
    stopped: str | None = None  # why, if it is not complete
    halted: bool = False  # by a cap
    usage: Usage
    tables: list[Table]
    samples: list[Sample]

    @property
    def judgements(self) -> dict[str, Judgement]:
        """One judgement for each thing that was judged, however many models judged it."""
        return {sample.judgement.id: sample.judgement for sample in self.samples if sample.judgement}
