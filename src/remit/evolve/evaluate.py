"""Run a subject's cases once, or on both sides of a patch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

from remit.core.events import CaseEvaluated
from remit.core.formatting import visible
from remit.core.model import Usage
from remit.engine.changes.steering_patches import Sides
from remit.engine.run_context import RunContext
from remit.evolve import confidence
from remit.evolve.cases import Case, Suite
from remit.evolve.scoring import open_scorer
from remit.evolve.trial import OpenTrial


@dataclass(frozen=True)
class Evaluation:
    """The results of running a suite's cases."""

    suite: Suite
    run: str
    results: list[CaseEvaluated]  # one for each case; with the patch, if there is one
    without: list[CaseEvaluated] | None = None  # the results without the patch

    @property
    def score(self) -> float:
        return fmean(result.score for result in self.results)

    @property
    def interval(self) -> tuple[float, float]:
        return confidence.interval(self.score, len(self.results))

    @property
    def usage(self) -> Usage:
        return sum((result.usage for result in (*self.results, *(self.without or ()))), Usage())

    @property
    def comparison(self) -> tuple[float, int, int, float] | None:
        """The score without the patch, the cases won and lost with it, and the chance that the lead is luck."""
        if self.without is None:
            return None
        before = [result.score for result in self.without]
        after = [result.score for result in self.results]
        won, lost, chance = confidence.paired(before, after)
        if lost > won:
            _, _, chance = confidence.paired(after, before)
        return fmean(before), won, lost, chance

    @property
    def rows(self) -> list[tuple[Case, CaseEvaluated]]:
        return list(zip(self.suite.cases, self.results, strict=True))

    def junit(self) -> str:
        """Return the results as JUnit XML."""
        name = _xml_safe(self.suite.subject.key)
        failed = sum(result.score < 1 for result in self.results)
        seconds = sum(result.seconds for result in self.results)
        totals = {"tests": str(len(self.results)), "failures": str(failed), "errors": "0"}
        root = ElementTree.Element("testsuites", totals)
        suite = ElementTree.SubElement(root, "testsuite", totals, name=name, time=f"{seconds:.3f}")
        for case, result in self.rows:
            element = ElementTree.SubElement(
                suite, "testcase", classname=name, name=_xml_safe(case.name), time=f"{result.seconds:.3f}"
            )
            if result.score < 1:
                expected = "" if case.expected is None else f"Expected: {case.expected}\n"
                failure = ElementTree.SubElement(element, "failure", message=_xml_safe(result.why))
                failure.text = _xml_safe(f"{case.place}\nInput: {case.input}\n{expected}Answer: {result.answer}")
        ElementTree.indent(root)
        return str(ElementTree.tostring(root, "us-ascii", xml_declaration=True).decode())


def _xml_safe(text: str) -> str:
    return visible(text).replace("\ufffe", "").replace("\uffff", "")


async def evaluate(
    context: RunContext, suite: Suite, opener: OpenTrial, jobs: int, patch: Mapping[Path, Sides] | None
) -> Evaluation:
    """Run the suite's cases. With a patch, run them both without and with it."""
    async with open_scorer(context, suite, opener, jobs) as scorer:
        if not patch:
            return Evaluation(suite, context.run.id, await scorer.run_cases({}, suite.cases))
        scorer.label = "Without the patch"
        old_files = {scorer.trial_path(path): old for path, (old, _) in patch.items()}
        without_patch = await scorer.run_cases(old_files, suite.cases)
        scorer.label = "With the patch"
        new_files = {scorer.trial_path(path): new for path, (_, new) in patch.items()}
        with_patch = await scorer.run_cases(new_files, suite.cases)
        return Evaluation(suite, context.run.id, with_patch, without_patch)
