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
    experiment.name: experiment
    for experiment in (
        *(HARNESS, SPIRAL, SCOPED, LENS, RESEARCH, LHAB),
        *(VIOLATIONS, VERIFIER, POSTCONDITIONS, DRIFT, WAL, COMMITS, CONTAINMENT, LEVELS, PROMOTION),
    )
}


def find_experiment(name: str) -> Experiment:
    if name not in EXPERIMENTS:
        similar = difflib.get_close_matches(name.lower(), EXPERIMENTS, n=1)
        suggestion = f' Did you mean "{similar[0]}"?' if similar else ""
        raise UsageError(f'There is no experiment "{name}".{suggestion} `remit lab` lists them.')
    return EXPERIMENTS[name]


def choices(experiment: Experiment) -> dict[str, list[str]]:
    """Return the labels by which a part of the experiment can be chosen, with their values."""
    values: dict[str, dict[str, None]] = {}  # the inner dictionaries are ordered sets
    for cell in experiment.cells(Setup(experiment.size, 0)):
        for name, value in cell.labels.items():
            values.setdefault(name, {})[str(value)] = None
    return {name: list(options) for name, options in values.items() if len(options) > 1}
