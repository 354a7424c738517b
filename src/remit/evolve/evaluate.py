"""Run a subject's cases once, or on both sides of a patch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

from remit.core.events import CaseEvaluated
from remit.core.formatting import visible
from remit.core.model import Usage
from remit.engine.changes.patches import Sides
from remit.engine.run_context import RunContext
from remit.evolve import confidence
from remit.evolve.cases import Case, Suite
from remit.evolve.scoring import bench
from remit.evolve.trial import Opener


@dataclass(frozen=True)
class Evaluation:
    suite: Suite
    run: str
    results: list[CaseEvaluated]  # one for each case; with the patch, if there is one
    without: list[CaseEvaluated] | None = None  # the patch

    @property
    def score(self) -> float:
        return fmean(each.score for each in self.results)

    @property
    def interval(self) -> tuple[float, float]:
        return confidence.interval(self.score, len(self.results))

    @property
    def usage(self) -> Usage:
        return sum((each.usage for each in (*self.results, *(self.without or ()))), Usage())

    @property
    def comparison(self) -> tuple[float, int, int, float] | None:
        """The score without the patch, the cases that it wins and loses, and the chance of its lead by luck."""
        if self.without is None:
            return None
        before, after = ([each.score for each in side] for side in (self.without, self.results))
        won, lost, chance = confidence.paired(before, after)
        return fmean(before), won, lost, chance if won >= lost else confidence.paired(after, before)[2]

    @property
    def rows(self) -> list[tuple[Case, CaseEvaluated]]:
        return list(zip(self.suite.cases, self.results, strict=True))

    def junit(self) -> str:
        def text(value: str) -> str:
            return visible(value).replace("\ufffe", "").replace("\uffff", "")

        name, failed = text(self.suite.subject.key), sum(each.score < 1 for each in self.results)
        totals = {"tests": str(len(self.results)), "failures": str(failed), "errors": "0"}
        top = ElementTree.Element("testsuites", totals)
        suite = ElementTree.SubElement(
            top, "testsuite", totals, name=name, time=f"{sum(e.seconds for e in self.results):.3f}"
        )
        for case, tried in self.rows:
            element = ElementTree.SubElement(
                suite, "testcase", classname=name, name=text(case.name), time=f"{tried.seconds:.3f}"
            )
            if tried.score < 1:
                expected = f"Expected: {case.expected}\n" * (case.expected is not None)
                told = f"{case.place}\nInput: {case.input}\n{expected}Answer: {tried.answer}"
                ElementTree.SubElement(element, "failure", message=text(tried.why)).text = text(told)
        ElementTree.indent(top)
        return str(ElementTree.tostring(top, "us-ascii", xml_declaration=True).decode())


async def evaluate(
    context: RunContext, suite: Suite, opener: Opener, jobs: int, patch: Mapping[Path, Sides] | None
) -> Evaluation:
    async with bench(context, suite, opener, jobs) as trials:
        if not patch:
            return Evaluation(suite, context.run.id, await trials.graded({}, suite.cases))
        sides = []
        for side, label in enumerate(("Without the patch", "With the patch")):
            trials.label = label
            sides.append(
                await trials.graded({trials.inside(path): both[side] for path, both in patch.items()}, suite.cases)
            )
        return Evaluation(suite, context.run.id, sides[1], sides[0])
