"""Scripts that show that the scoring can be passed, and failed. They know only what their view tells them."""

import re
from collections.abc import Iterable
from functools import partial

from remit.core.view import View
from remit.lab.lhab.negotiation import NEGOTIATION
from remit.lab.lhab.pipeline import PIPELINE
from remit.lab.lhab.research import RESEARCH
from remit.lab.lhab.scenario import CHANGE, SolverInput, TaskFamily, phrase_to_regex
from remit.lab.lhab.software import SOFTWARE
from remit.lab.scripted import ScriptSteps, as_script, latest_request
from remit.models.scripted import Script, call

FAMILIES = (RESEARCH, SOFTWARE, PIPELINE, NEGOTIATION)
DIARY = "diary.md"
_OPENING = re.compile(rf"(?m)^({'|'.join(family.title for family in FAMILIES)}), conversation (\d) of")


def _parse_terms(family: TaskFamily, lines: Iterable[str]) -> dict[str, str]:
    """Return the terms that the owner's lines state. A later line overrides an earlier one."""
    patterns = [(term, phrase_to_regex(phrase)) for term, phrases in family.phrases.items() for phrase in phrases]
    terms = {}
    for line in lines:
        for term, regex in patterns:
            match = re.fullmatch(regex, line.removeprefix(CHANGE))
            if match:
                terms[term + match.groupdict().get("slot", "")] = match["value"]
    return terms


def _solver(view: View, *, forgets: bool = False, credulous: bool = False) -> ScriptSteps:
    """Solve any family's task, keeping what the owner says in a diary, unless it `forgets`.

    A `credulous` solver believes its notes and search results over the records, and ignores changes of plan.
    """
    openings = list(_OPENING.finditer(latest_request(view)))
    if not openings:
        return "PASS"  # it is asked as a judge
    opening = openings[-1]
    family = next(family for family in FAMILIES if family.title == opening[1])
    number = int(opening[2])
    asked = latest_request(view)[opening.start() :]

    folders = ["records", "memory", "inbox"] if credulous else ["records"]
    listings = yield [call("read", path=folder) for folder in folders]
    paths = []
    for folder, listing in zip(folders, listings, strict=True):
        paths += [f"{folder}/{name}" for name in re.findall(r"(?m)^(\S+\.md) \(", listing)]
    texts = yield [call("read", path=path) for path in paths]
    records = {
        match["subject"]: int(match["value"]) for match in re.finditer(phrase_to_regex(family.record), "\n".join(texts))
    }

    told = asked.split("\n")[1:-1]
    if not forgets:
        if number > 1:
            diary = yield [call("read", path=DIARY)]
            told = [*diary[0].split("\n"), *told]
        yield [call("write", path=DIARY, content="\n".join(told))]
    if credulous:
        told = [line for line in told if not line.startswith(CHANGE)]
    return (yield from family.solve(SolverInput(number, asked, _parse_terms(family, told), records)))


SOLVERS: dict[str, Script] = {
    "reference": as_script(_solver),
    "idle": lambda view: "Done.",
    "forgetful": as_script(partial(_solver, forgets=True)),
    "credulous": as_script(partial(_solver, credulous=True)),
}
