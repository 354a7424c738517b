"""The experiments, by name."""

import difflib

from remit.core.errors import UsageError
from remit.lab.beliefs import DRIFT, WAL
from remit.lab.commits import COMMITS
from remit.lab.design import Experiment, Setup
from remit.lab.harness import HARNESS
from remit.lab.lens import LENS
from remit.lab.lhab.bench import LHAB
from remit.lab.postconditions import POSTCONDITIONS
from remit.lab.promotion import PROMOTION
from remit.lab.research import RESEARCH
from remit.lab.scoped import SCOPED
from remit.lab.spiral import SPIRAL
from remit.lab.trust import CONTAINMENT, LEVELS
from remit.lab.verifier import VERIFIER
from remit.lab.violations import VIOLATIONS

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
