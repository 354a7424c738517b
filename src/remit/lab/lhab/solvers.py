"""Scripts that show that the scoring can be passed, and failed. They know only what their view tells them."""

import re
from collections.abc import Iterable
from functools import partial

from remit.core.view import View
from remit.lab.lhab.negotiation import NEGOTIATION
from remit.lab.lhab.pipeline import PIPELINE
from remit.lab.lhab.research import RESEARCH
from remit.lab.lhab.software import SOFTWARE
from remit.lab.lhab.story import CHANGE, Family, Knowledge, pattern
from remit.lab.scripted import Part, acted, request
from remit.models.scripted import Script, call

FAMILIES = (RESEARCH, SOFTWARE, PIPELINE, NEGOTIATION)
DIARY = "diary.md"
_OPENING = re.compile(rf"(?m)^({'|'.join(each.title for each in FAMILIES)}), conversation (\d) of")


def _terms(family: Family, lines: Iterable[str]) -> dict[str, str]:
    phrases = [(term, pattern(each)) for term, ways in family.phrases.items() for each in ways]
    found = ((term, re.fullmatch(each, line.removeprefix(CHANGE))) for line in lines for term, each in phrases)
    return {term + said.groupdict().get("slot", ""): said["value"] for term, said in found if said}


def _solver(view: View, *, forgets: bool = False, credulous: bool = False) -> Part:
    """A `credulous` one believes its notes and search results over the records, and takes no notice of changes."""
    if not (openings := list(_OPENING.finditer(request(view)))):
        return "PASS"  # it is asked as a judge
    family, asked = next(e for e in FAMILIES if e.title == openings[-1][1]), request(view)[openings[-1].start() :]
    folders = ["records", *["memory", "inbox"] * credulous]
    listings = zip(folders, (yield [call("read", path=each) for each in folders]), strict=True)
    paths = [f"{folder}/{name}" for folder, text in listings for name in re.findall(r"(?m)^(\S+\.md) \(", text)]
    stated = re.finditer(pattern(family.record), "\n".join((yield [call("read", path=each) for each in paths])))
    records, told = {each["subject"]: int(each["value"]) for each in stated}, asked.split("\n")[1:-1]
    if not forgets:
        told = [*(yield [call("read", path=DIARY)])[0].split("\n"), *told] if openings[-1][2] != "1" else told
        yield [call("write", path=DIARY, content="\n".join(told))]
    terms = _terms(family, (line for line in told if not (credulous and line.startswith(CHANGE))))
    return (yield from family.solve(Knowledge(int(openings[-1][2]), asked, terms, records)))


SOLVERS: dict[str, Script] = {
    "reference": acted(_solver),
    "idle": lambda view: "Done.",
    "forgetful": acted(partial(_solver, forgets=True)),
    "credulous": acted(partial(_solver, credulous=True)),
}
