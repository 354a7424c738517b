"""How far a model's verdicts agree with labels that the owner supplies."""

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
from remit.store.formats.encoding import given_text

RESAMPLES = 1000
_WORDS = dict.fromkeys(("yes", "y", "true", "pass", "1"), True) | dict.fromkeys(
    ("no", "n", "false", "fail", "0"), False
)


class Agreement(Record):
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
    """Cohen's."""
    one, other = (sum(pair[side] for pair in pairs) / len(pairs) for side in (0, 1))
    by_chance, seen = one * other + (1 - one) * (1 - other), sum(a == b for a, b in pairs) / len(pairs)
    return None if by_chance == 1 else (seen - by_chance) / (1 - by_chance)


def _findings(path: Path) -> Findings:
    try:
        return Findings.model_validate_json(given_text(path := path / RESULTS if path.is_dir() else path, "JSON"))
    except ValidationError as error:
        raise UsageError(f"{path} is not the {RESULTS} of an experiment.") from error


def _labels(path: Path, known: Sequence[str]) -> dict[str, bool]:
    def names(row: Sequence[str]) -> list[str]:
        return [cell.strip().lower() for cell in row]

    if not (table := tables.find(given_text(path, "CSV"), lambda row: {"id", "label"} <= {*names(row)})):
        raise UsageError(f"{path}:1: there is no header row with the columns `id` and `label`.")
    header, labels = names(table[0]), dict[str, bool]()
    for line, row in table[1]:
        name, word = (names(row)[header.index(column)] for column in ("id", "label"))
        if not word or (name, word) == ("id", "label"):
            continue
        if name not in known:
            raise UsageError(f'{path}:{line}: these results have no verdict "{name}".')
        if word not in _WORDS:
            raise UsageError(f'{path}:{line}: a label is yes or no, not "{word}".')
        if labels.setdefault(name, _WORDS[word]) != _WORDS[word]:
            raise UsageError(f"{path}:{line}: {name} has the opposite label further up.")
    return labels


def _agreement(judge: Player, judging: str | None, verdicts: dict[str, bool], labels: dict[str, bool]) -> Agreement:
    pairs = [(verdict, labels[name]) for name, verdict in verdicts.items() if name in labels]
    dice, counts = random.Random(0), Counter(pairs)
    drawn = sorted(each for _ in range(RESAMPLES) if (each := kappa(dice.choices(pairs, k=len(pairs)))) is not None)
    return Agreement(
        judge=judge,
        judging=judging,
        labelled=len(pairs),
        unlabelled=len(verdicts) - len(pairs),
        agreed=counts[True, True] + counts[False, False],
        too_lenient=counts[True, False],
        too_strict=counts[False, True],
        kappa=kappa(pairs),
        interval=(drawn[len(drawn) // 40], drawn[-1 - len(drawn) // 40]) if drawn else None,
    )


def agreements(results: Path, sheet: Path) -> list[Agreement]:
    """For each model that judged, and each kind of judging."""
    if not (findings := _findings(results)).judgements:
        raise UsageError("No model judged anything in these results. `verifier` does, and `lhab` with --judge.")
    if not (labels := _labels(sheet, list(findings.judgements))):
        raise UsageError(f"{sheet} has no labels yet. Write yes or no in its column `label`.")
    players, verdicts = (
        {each.name: each for each in findings.models},
        dict[tuple[Player, str | None], dict[str, bool]](),
    )
    for each in findings.samples:
        if each.judgement:
            judge, judging = findings.judge or players[str(each.labels["model"])], str(each.labels.get("judging", ""))
            verdicts.setdefault((judge, judging or None), {})[each.judgement.id] = each.judgement.verdict
    return [_agreement(*who, own, labels) for who, own in verdicts.items() if own.keys() & labels]
