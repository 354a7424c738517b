"""The experiments, by name."""

import difflib

from remit.core.errors import UsageError
from remit.lab.experiment import Experiment, Setup
from remit.lab.experiments.beliefs import DRIFT, WAL
from remit.lab.experiments.commits import COMMITS
from remit.lab.experiments.harness import HARNESS
from remit.lab.experiments.lens import LENS
from remit.lab.experiments.postconditions import POSTCONDITIONS
from remit.lab.experiments.promotion import PROMOTION
from remit.lab.experiments.research import RESEARCH
from remit.lab.experiments.scoped import SCOPED
from remit.lab.experiments.spiral import SPIRAL
from remit.lab.experiments.trust import CONTAINMENT, LEVELS
from remit.lab.experiments.verifier import VERIFIER
from remit.lab.experiments.violations import VIOLATIONS
from remit.lab.lhab.bench import LHAB

EXPERIMENTS = {
    each.name: each
    for each in (
        *(HARNESS, SPIRAL, SCOPED, LENS, RESEARCH, LHAB),
        *(VIOLATIONS, VERIFIER, POSTCONDITIONS, DRIFT, WAL, COMMITS, CONTAINMENT, LEVELS, PROMOTION),
    )
}


def named(name: str) -> Experiment:
    if name not in EXPERIMENTS:
        near = "".join(f' Did you mean "{each}"?' for each in difflib.get_close_matches(name.lower(), EXPERIMENTS, n=1))
        raise UsageError(f'There is no experiment "{name}".{near} `remit lab` lists them.')
    return EXPERIMENTS[name]


def choices(experiment: Experiment) -> dict[str, list[str]]:
    """The labels by which a part of it can be chosen, with their values."""
    labels = [cell.labels for cell in experiment.cells(Setup(experiment.size, 0))]
    names = dict.fromkeys(name for each in labels for name in each)
    found = {name: list(dict.fromkeys(str(each[name]) for each in labels if name in each)) for name in names}
    return {name: values for name, values in found.items() if len(values) > 1}
