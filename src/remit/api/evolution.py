"""Evaluate and improve skills and agents."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from remit.api.options import Options
from remit.core import events as ev
from remit.core.base import digest
from remit.core.contract import MAIN, Contract
from remit.core.errors import HaltedError, RemitError, UsageError
from remit.core.events import Status
from remit.core.model import Model
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.changes.patches import Sides
from remit.engine.run_context import RunContext
from remit.evolve import cases, evolution, report, splits, subjects
from remit.evolve import evaluate as evolve_evaluate
from remit.evolve.cases import Split
from remit.evolve.evaluate import Evaluation
from remit.evolve.proposers import EVOLVER
from remit.evolve.subjects import Subject
from remit.evolve.trial import Opener
from remit.models.scripted import no_model
from remit.runtime.eval_workspace import trial_of
from remit.runtime.run_setup import RunOptions, level_of
from remit.runtime.runner import Runner
from remit.store.config.settings import Settings
from remit.store.definitions import agents
from remit.store.formats import forms


def paying_limits(settings: Settings) -> dict[str, float]:
    """Of a run that pays for others. Money and tokens are what bound it."""
    return {"minutes": 7 * 24 * 60, "usd": settings.evolve.usd}


@dataclass(frozen=True)
class Evolved:
    subject: Subject
    verdict: str  # accepted, waiting or unchanged
    summary: str
    run: Run | None = None  # none if the evidence was too thin to start
    record: ev.Evolved | None = None
    report: Path | None = None


def opener_for(runtime: Runner, model: str | Model | None) -> Opener:
    return partial(trial_of, runtime, RunOptions(model))


class Evolution:
    def __init__(self, runtime: Runner, terms: Callable[[Options], RunOptions]) -> None:
        self._runtime, self._terms = runtime, terms

    def _contract(self, intent: str, command: str) -> Contract:
        return Contract(intent=intent, agent=EVOLVER, folder=str(self._runtime.layout.root), upkeep=True, chore=command)

    def _paying(self, terms: RunOptions, proposer: str | Model | None) -> RunOptions:
        """For the run that pays for the trials. With no `proposer`, it calls no model itself."""
        limits = paying_limits(self._runtime.settings) | dict(terms.limits)
        return replace(terms, limits=limits, model=proposer)

    async def evaluate(
        self,
        name: str | None = None,
        *,
        against: str | None = None,
        split: Split | None = None,
        jobs: int | None = None,
        **options: Unpack[Options],
    ) -> Evaluation:
        """Run its cases in a trial. `against` is a patch: each case is then run without it and with it."""
        runtime, terms, found = self._runtime, self._terms(options), list[Evaluation]()
        patch = self._sides(against) if against else None
        suite = cases.load(subjects.named(runtime.layout, name) if name else self._subject_of(patch or {}))
        suite = replace(suite, cases=getattr(splits.split(suite.cases), split)) if split else suite
        if not suite.cases:
            raise UsageError(
                f"{suite.subject.name} has no cases{' there' * bool(split)}. "
                f"Add some to {suite.subject.beside('.jsonl')}."
            )

        async def work(context: RunContext) -> None:
            opener = opener_for(runtime, terms.model)
            found.append(
                await evolve_evaluate.evaluate(context, suite, opener, jobs or context.settings.evolve.jobs, patch)
            )
            if not patch:
                self._appraise(context, found[0])

        contract = self._contract(f"Evaluate {suite.subject.key}", f"remit eval {suite.subject.name}")
        _ended(await runtime.chore(contract, self._paying(terms, no_model()), work))
        return found[0]

    def _appraise(self, context: RunContext, evaluation: Evaluation) -> None:
        """An agent that has its trust to earn can earn it on the owner's cases. Each counts once for a version."""
        runtime, suite = self._runtime, evaluation.suite
        if suite.subject.kind != "agent" or suite.subject.name == MAIN or suite.settings.agent:
            return
        agent = agents.load(runtime.layout, suite.subject.path)
        # A stranger's agent may come with cases that it cannot fail.
        needed = Trust.VERIFIED if agent.origin == "third party" else Trust.MEDIUM
        files = [*suite.files, *filter(Path.exists, [suite.subject.beside(".yaml")])]
        on_probation = level_of(runtime, agent, context.settings, as_child=True).start is Trust.LOW
        if agent.team or not on_probation or any(runtime.labels.of(each).trust < needed for each in files):
            return
        record = (each.payload for each in runtime.journal.latest("appraised", "version", agent.hash))
        counted = {each.case for each in record if isinstance(each, ev.AgentRated)}
        for case, tried in evaluation.rows:
            if case.trust >= Trust.MEDIUM and case.essence not in counted:
                context.recorder.record(ev.AgentRated(version=agent.hash, passed=tried.score == 1, case=case.essence))

    def _sides(self, patch: str) -> dict[Path, Sides]:
        """The files without it and with it, as things now stand."""
        patches = self._runtime.patches
        if (proposal := patches.get(patch)).status != "accepted":
            return patches.stage(proposal)
        return {path: (without, now) for path, (now, without) in patches.unstage(proposal).items()}

    def _subject_of(self, files: Mapping[Path, Sides]) -> Subject:
        found = [each for path in files if (each := subjects.at(self._runtime.layout, path)) and cases.files_of(each)]
        if len(found) != 1:
            raise UsageError("Name the skill or agent whose cases to run, as in `remit eval NAME`.")
        return found[0]

    async def evolve(
        self,
        name: str,
        *,
        proposer: str | Model | None = None,
        wishes: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Evolved:
        """`proposer` is "examples", or another model than the one being tuned. The same call resumes it."""
        (runtime := self._runtime).owner_only()
        runtime.recover()
        terms, subject, by_counting = self._terms(options), subjects.named(runtime.layout, name), proposer == "examples"
        wanted = forms.filled(evolution.Wishes, {**(wishes or {}), "proposer": "examples" if by_counting else "model"})
        suite = evolution.suite_for(runtime.layout, subject, wanted)
        if thin := evolution.too_thin(suite):
            return Evolved(subject, "unchanged", thin)
        if by_counting and not any(case.expected for case in suite.cases):
            raise UsageError(
                "Examples are made from cases that have `expected`, and none of these has. Let a model propose."
            )
        models = [each if isinstance(each, str | None) else each.name for each in (terms.model, proposer)]
        same = (
            subject.key,
            digest(subject.data),
            [c.hash for c in suite.cases],
            suite.settings,
            wanted.model_copy(update={"jobs": None}),
            models,
        )
        run_id = runtime.records.unfinished_or_new("evolve", *same)

        async def work(context: RunContext) -> None:
            if not self._record_of(context.run.id):  # else it was cut off at its very end
                await evolution.Evolution(
                    context, runtime.stores, suite, wanted, opener_for(runtime, terms.model)
                ).run()

        paying = self._paying(terms, no_model() if by_counting else proposer or terms.model)
        contract = self._contract(f"Evolve {subject.key}", f"remit evolve {subject.name}")
        if not (run := await runtime.once(run_id, lambda: contract, paying, work)):
            raise UsageError(f"Another process is evolving {subject.name}.")
        record = self._record_of(_ended(run).id)
        assert record
        return Evolved(
            subject, record.verdict, record.summary, run, record, report.path_for(runtime.layout, subject, run.id)
        )

    def _record_of(self, run: str) -> ev.Evolved | None:
        return next((e.payload for e in self._runtime.journal.events(run) if isinstance(e.payload, ev.Evolved)), None)


def _ended(run: Run) -> Run:
    if run.status is Status.HALTED:
        flag = f" Raise it with --max-{run.breaker}." * (run.breaker in ("usd", "tokens", "minutes"))
        raise HaltedError(f"{run.reason}{flag} An evolution goes on from where it got to.")
    if run.status is not Status.DONE:
        raise RemitError(run.reason)
    return run
