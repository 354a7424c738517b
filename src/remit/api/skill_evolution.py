"""Evaluate and improve skills and agents."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from remit.api.run_options import Options
from remit.core import events as ev
from remit.core.base import digest
from remit.core.contract import MAIN, Contract
from remit.core.errors import HaltedError, RemitError, UsageError
from remit.core.events import Status
from remit.core.model import Model
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.changes.steering_patches import Sides
from remit.engine.run_context import RunContext
from remit.evolve import cases, evolution, report, splits, subjects
from remit.evolve.cases import Split
from remit.evolve.evaluate import Evaluation, evaluate
from remit.evolve.proposers import EVOLVER
from remit.evolve.subjects import Subject
from remit.evolve.trial import OpenTrial
from remit.models.scripted import no_model
from remit.runtime.eval_workspace import open_eval_workspace
from remit.runtime.run_setup import RunOptions, agent_trust_of
from remit.runtime.runner import Runner
from remit.store.config.settings import Settings
from remit.store.definitions import agents
from remit.store.formats import forms


def paying_limits(settings: Settings) -> dict[str, float]:
    """Return the limits of a run that pays for other runs. Only money and tokens really bound it."""
    return {"minutes": 7 * 24 * 60, "usd": settings.evolve.usd}


@dataclass(frozen=True)
class Evolved:
    subject: Subject
    verdict: str  # accepted, waiting or unchanged
    summary: str
    run: Run | None = None  # none if the evidence was too thin to start
    record: ev.Evolved | None = None
    report: Path | None = None


def opener_for(runtime: Runner, model: str | Model | None) -> OpenTrial:
    return partial(open_eval_workspace, runtime, RunOptions(model))


class Evolution:
    def __init__(self, runtime: Runner, make_run_options: Callable[[Options], RunOptions]) -> None:
        self._runtime = runtime
        self._run_options = make_run_options

    def _contract(self, intent: str, command: str) -> Contract:
        return Contract(intent=intent, agent=EVOLVER, folder=str(self._runtime.layout.root), upkeep=True, chore=command)

    def _paying_options(self, run_options: RunOptions, proposer: str | Model | None) -> RunOptions:
        """Return the options of the run that pays for the trials. It calls no model but the `proposer`."""
        limits = paying_limits(self._runtime.settings) | dict(run_options.limits)
        return replace(run_options, limits=limits, model=proposer)

    async def evaluate(
        self,
        name: str | None = None,
        *,
        against: str | None = None,
        split: Split | None = None,
        jobs: int | None = None,
        **options: Unpack[Options],
    ) -> Evaluation:
        """Run the cases of a skill or an agent. With a patch as `against`, run each case without it and with it."""
        runtime = self._runtime
        run_options = self._run_options(options)
        results: list[Evaluation] = []
        patch = self._patch_sides(against) if against else None
        suite = cases.load(subjects.find_by_name(runtime.layout, name) if name else self._subject_of(patch or {}))
        if split:
            suite = replace(suite, cases=getattr(splits.split(suite.cases), split))
        if not suite.cases:
            lacking = "no cases there" if split else "no cases"
            raise UsageError(f"{suite.subject.name} has {lacking}. Add some to {suite.subject.beside('.jsonl')}.")

        async def work(context: RunContext) -> None:
            opener = opener_for(runtime, run_options.model)
            results.append(await evaluate(context, suite, opener, jobs or context.settings.evolve.jobs, patch))
            if not patch:
                self._rate_agent(context, results[0])

        contract = self._contract(f"Evaluate {suite.subject.key}", f"remit eval {suite.subject.name}")
        _require_done(await runtime.start_builtin_job(contract, self._paying_options(run_options, no_model()), work))
        return results[0]

    def _rate_agent(self, context: RunContext, evaluation: Evaluation) -> None:
        """Let an agent on probation earn trust on the owner's cases. Each case counts once for a version."""
        runtime = self._runtime
        suite = evaluation.suite
        if suite.subject.kind != "agent" or suite.subject.name == MAIN or suite.settings.agent:
            return
        agent = agents.load(runtime.layout, suite.subject.path)
        # A stranger's agent may come with cases that it cannot fail.
        needed = Trust.VERIFIED if agent.origin == "third party" else Trust.MEDIUM
        files = [*suite.files, *filter(Path.exists, [suite.subject.beside(".yaml")])]
        on_probation = agent_trust_of(runtime, agent, context.settings, as_child=True).start is Trust.LOW
        if agent.team or not on_probation or any(runtime.labels.of(file).trust < needed for file in files):
            return
        ratings = (event.payload for event in runtime.journal.latest("appraised", "version", agent.hash))
        rated_cases = {rating.case for rating in ratings if isinstance(rating, ev.AgentRated)}
        for case, result in evaluation.rows:
            if case.trust >= Trust.MEDIUM and case.essence not in rated_cases:
                context.recorder.record(ev.AgentRated(version=agent.hash, passed=result.score == 1, case=case.essence))

    def _patch_sides(self, patch: str) -> dict[Path, Sides]:
        """Return each of a patch's files without it and with it, starting from the files as they are now."""
        patches = self._runtime.patches
        proposal = patches.get(patch)
        if proposal.status != "accepted":
            return patches.stage(proposal)
        return {path: (without, now) for path, (now, without) in patches.unstage(proposal).items()}

    def _subject_of(self, files: Mapping[Path, Sides]) -> Subject:
        """Return the one skill or agent with cases that these files belong to."""
        owners = [subjects.find_by_path(self._runtime.layout, path) for path in files]
        with_cases = [subject for subject in owners if subject and cases.case_files(subject)]
        if len(with_cases) != 1:
            raise UsageError("Name the skill or agent whose cases to run, as in `remit eval NAME`.")
        return with_cases[0]

    async def evolve(
        self,
        name: str,
        *,
        proposer: str | Model | None = None,
        wishes: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Evolved:
        """Improve a skill or an agent on its cases. Calling this again with the same arguments resumes it.

        `proposer` is "examples", or the model that suggests edits, if that is not the one being tuned.
        """
        runtime = self._runtime
        runtime.owner_only()
        runtime.recover()
        run_options, subject, by_examples = (
            self._run_options(options),
            subjects.find_by_name(runtime.layout, name),
            proposer == "examples",
        )
        wanted = forms.validate(
            evolution.EvolveOptions, {**(wishes or {}), "proposer": "examples" if by_examples else "model"}
        )
        suite = evolution.load_suite(runtime.layout, subject, wanted)
        too_few = evolution.explain_too_few_cases(suite)
        if too_few:
            return Evolved(subject, "unchanged", too_few)
        if by_examples and not any(case.expected for case in suite.cases):
            raise UsageError(
                "Examples are made from cases that have `expected`, and none of these has. Let a model propose."
            )
        models = [model if isinstance(model, str | None) else model.name for model in (run_options.model, proposer)]
        identity = (
            subject.key,
            digest(subject.data),
            [case.hash for case in suite.cases],
            suite.settings,
            wanted.model_copy(update={"jobs": None}),
            models,
        )
        run_id = runtime.records.unfinished_or_new("evolve", *identity)

        async def work(context: RunContext) -> None:
            if not self._record_of(context.run.id):  # else it was cut off at its very end
                await evolution.Evolution(
                    context, runtime.stores, suite, wanted, opener_for(runtime, run_options.model)
                ).run()

        paying = self._paying_options(run_options, no_model() if by_examples else proposer or run_options.model)
        contract = self._contract(f"Evolve {subject.key}", f"remit evolve {subject.name}")
        run = await runtime.start_or_resume(run_id, lambda: contract, paying, work)
        if not run:
            raise UsageError(f"Another process is evolving {subject.name}.")
        record = self._record_of(_require_done(run).id)
        assert record
        return Evolved(
            subject, record.verdict, record.summary, run, record, report.path_for(runtime.layout, subject, run.id)
        )

    def _record_of(self, run: str) -> ev.Evolved | None:
        payloads = (event.payload for event in self._runtime.journal.events(run))
        return next((payload for payload in payloads if isinstance(payload, ev.Evolved)), None)


def _require_done(run: Run) -> Run:
    if run.status is Status.HALTED:
        flag = f" Raise it with --max-{run.breaker}." if run.breaker in ("usd", "tokens", "minutes") else ""
        raise HaltedError(f"{run.reason}{flag} An evolution goes on from where it got to.")
    if run.status is not Status.DONE:
        raise RemitError(run.reason)
    return run
