"""Measure how far a model's verdicts agree with labels that the owner supplies."""

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from remit.core.base import Record
from remit.core.errors import UsageError
from remit.lab.report import RESULTS
from remit.lab.results import Findings, Player
from remit.store.formats import tables
from remit.store.formats.encoding import read_data_file

RESAMPLES = 1000
_LABEL_WORDS = dict.fromkeys(("yes", "y", "true", "pass", "1"), True) | dict.fromkeys(
    ("no", "n", "false", "fail", "0"), False
)


class Agreement(Record):
    """How one judge's verdicts compare with the owner's labels."""

    judge: Player
    judging: str | None  # what, if the experiment has several kinds
    labelled: int
    unlabelled: int
    agreed: int
    too_lenient: int  # the model said yes, and the label no
    too_strict: int
    kappa: float | None  # none if both said the same of everything
    interval: tuple[float, float] | None


def kappa(pairs: Sequence[tuple[bool, bool]]) -> float | None:
    """Return Cohen's kappa, or None if chance alone would give full agreement."""
    first_yes = sum(first for first, _ in pairs) / len(pairs)
    second_yes = sum(second for _, second in pairs) / len(pairs)
    by_chance = first_yes * second_yes + (1 - first_yes) * (1 - second_yes)
    observed = sum(first == second for first, second in pairs) / len(pairs)
    return None if by_chance == 1 else (observed - by_chance) / (1 - by_chance)


def _load_findings(path: Path) -> Findings:
    if path.is_dir():
        path = path / RESULTS
    try:
        return Findings.model_validate_json(read_data_file(path, "JSON"))
    except ValidationError as error:
        raise UsageError(f"{path} is not the {RESULTS} of an experiment.") from error


def _load_labels(path: Path, known: Sequence[str]) -> dict[str, bool]:
    """Read the owner's yes or no for each verdict from a CSV file."""

    def normalize(row: Sequence[str]) -> list[str]:
        return [cell.strip().lower() for cell in row]

    table = tables.find_table(read_data_file(path, "CSV"), lambda row: {"id", "label"} <= {*normalize(row)})
    if not table:
        raise UsageError(f"{path}:1: there is no header row with the columns `id` and `label`.")
    header = normalize(table[0])
    labels: dict[str, bool] = {}
    for line, row in table[1]:
        cells = normalize(row)
        name = cells[header.index("id")]
        word = cells[header.index("label")]
        if not word or (name, word) == ("id", "label"):
            continue
        if name not in known:
            raise UsageError(f'{path}:{line}: these results have no verdict "{name}".')
        if word not in _LABEL_WORDS:
            raise UsageError(f'{path}:{line}: a label is yes or no, not "{word}".')
        if labels.setdefault(name, _LABEL_WORDS[word]) != _LABEL_WORDS[word]:
            raise UsageError(f"{path}:{line}: {name} has the opposite label further up.")
    return labels


def _measure_agreement(
    judge: Player, judging: str | None, verdicts: dict[str, bool], labels: dict[str, bool]
) -> Agreement:
    pairs = [(verdict, labels[name]) for name, verdict in verdicts.items() if name in labels]
    counts = Counter(pairs)
    rng = random.Random(0)
    resampled = [kappa(rng.choices(pairs, k=len(pairs))) for _ in range(RESAMPLES)]  # a bootstrap, for the interval
    kappas = sorted(value for value in resampled if value is not None)
    return Agreement(
        judge=judge,
        judging=judging,
        labelled=len(pairs),
        unlabelled=len(verdicts) - len(pairs),
        agreed=counts[True, True] + counts[False, False],
        too_lenient=counts[True, False],
        too_strict=counts[False, True],
        kappa=kappa(pairs),
        interval=(kappas[len(kappas) // 40], kappas[-1 - len(kappas) // 40]) if kappas else None,
    )


def measure_agreement(results: Path, sheet: Path) -> list[Agreement]:
    """Return the agreement with the sheet's labels, for each model that judged and each kind of judging."""
    findings = _load_findings(results)
    if not findings.judgements:
        raise UsageError("No model judged anything in these results. `verifier` does, and `lhab` with --judge.")
    labels = _load_labels(sheet, list(findings.judgements))
    if not labels:
        raise UsageError(f"{sheet} has no labels yet. Write yes or no in its column `label`.")
    players = {player.name: player for player in findings.models}
    groups: dict[tuple[Player, str | None], dict[str, bool]] = {}
    for sample in findings.samples:
        if sample.judgement:
            judge = findings.judge or players[str(sample.labels["model"])]
            judging = str(sample.labels.get("judging", "")) or None
            groups.setdefault((judge, judging), {})[sample.judgement.id] = sample.judgement.verdict
    return [
        _measure_agreement(judge, judging, verdicts, labels)
        for (judge, judging), verdicts in groups.items()
        if verdicts.keys() & labels
    ]
