"""Evolve one skill or agent: search for better text on its cases, then propose that as a patch."""

import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from remit.core import events as ev
from remit.core.base import Record, fingerprint
from remit.core.errors import RemitError, ToolError, UsageError
from remit.core.formatting import counted
from remit.core.patch import Change
from remit.core.threads import in_thread
from remit.core.trust import Trust
from remit.core.updates import Notice, ignore
from remit.engine.changes.steering_patches import OWNER
from remit.engine.file_change_stores import Stores
from remit.engine.run_context import RunContext
from remit.evolve import blame, cases, proposers, report, splits, subjects
from remit.evolve.cases import Case, Suite
from remit.evolve.genetic import GeneticSearch
from remit.evolve.optimizer import Comparison, Proposer, Reflection, Search, SearchStep
from remit.evolve.scoring import Scorer, open_scorer
from remit.evolve.subjects import Subject
from remit.evolve.trial import OpenTrial
from remit.evolve.versions import LONGEST_EDIT, Variation, Version
from remit.store.config.settings import Count
from remit.store.definitions.skills import MAX_DESCRIPTION
from remit.store.fs.layout import Layout, real

MIN_CASES = 4
ACCEPTED_BY = "evidence"  # recorded as who accepted a patch that needed no review


class EvolveOptions(Record):
    """The options of one evolution. Those left as None come from the [evolve] settings."""

    proposer: Literal["model", "examples"] = "model"
    description: bool = False  # tune the description for search, instead of the body
    population: Annotated[int, Field(ge=0, le=64)] = 0
    epochs: Count | None = None
    batch: Count | None = None
    edits: Annotated[int, Field(gt=0, le=20)] | None = None
    tokens: Count | None = None
    jobs: Count | None = None
    seed: int = 0
    review: bool = False  # the patch waits for the owner, whatever the evidence
    gated: bool = True


def load_suite(layout: Layout, subject: Subject, wishes: EvolveOptions) -> Suite:
    """Load the cases to evolve on. To tune a description, each input becomes a search that should find the skill."""
    if wishes.description and (subject.kind != "skill" or wishes.population):
        raise UsageError("Only a skill's description can be tuned, and not with a population.")
    if not wishes.description:
        return cases.load(subject)
    suite = cases.load(subject, graded=False)
    retrieval_cases = [
        Case(input=case.input, expected=subject.name, split=case.split, trust=case.trust) for case in suite.cases
    ]
    return Suite(
        subject, cases.SuiteSettings(), list({case.essence: case for case in retrieval_cases}.values()), suite.files
    )


def explain_too_few_cases(suite: Suite) -> str | None:
    """Return a message for the owner if there are too few cases to start."""
    parts = splits.split(suite.cases)
    count = len(suite.cases)
    if count >= MIN_CASES and parts.train and parts.validation:
        return None
    has = counted(count, "case")
    if count >= MIN_CASES:
        has += f" ({parts})"
    return (
        f"The evidence is too thin: {suite.subject.name} has {has}, so nothing was changed. "
        f"It takes at least {MIN_CASES} to suggest a change, "
        f"and about {6 * splits.MIN_HELD_OUT} to accept one without you. "
        f"Add some to {suite.subject.beside('.jsonl')}."
    )


@dataclass
class Evolution:
    """One evolution of a subject. Scores and suggested edits are journaled, so running it again resumes it."""

    context: RunContext
    stores: Stores
    suite: Suite
    wishes: EvolveOptions
    opener: OpenTrial
    _trust: Trust = Trust.HIGH  # of all that the proposer has been shown
    _suggested: dict[str, tuple[Change, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._subject = self.suite.subject
        self._journal = self.context.recorder.journal
        self._key = f"{self._subject.key} description" if self.wishes.description else self._subject.key
        self._target = real(self._subject.target)
        self._history = blame.read(self.stores, self._journal, self._target)
        evolutions = (payload.payload for payload in self._journal.latest("evolved", "subject", self._key, 50))
        self._earlier = [payload for payload in evolutions if isinstance(payload, ev.Evolved)]
        this_run = (payload.payload for payload in self._journal.events(self.context.run.id))
        self._suggested = {
            payload.key: payload.changes for payload in this_run if isinstance(payload, ev.EditsSuggested)
        }

    def _file_with(self, text: str) -> bytes:
        return self._subject.with_description(text) if self.wishes.description else self._subject.with_body(text)

    async def run(self) -> ev.Evolved:
        context = self.context
        wishes = self.wishes
        subject = self._subject
        options = context.settings.evolve.model_dump() | wishes.model_dump(exclude_none=True)
        self._trust = min(map(context.trust_of, (subject.path, *self.suite.files)))
        async with open_scorer(
            context, self.suite, self.opener, 1 if wishes.description else options["jobs"]
        ) as scorer:

            async def score(version: Version, batch: Sequence[Case]) -> list[ev.CaseEvaluated]:
                files = {scorer.trial_path(self._target): self._file_with(version.text)}
                if wishes.description:
                    return await scorer.search_cases(files, batch)
                return await scorer.run_cases(files, batch, version.variation)

            search = Search(
                Version(subject.description if wishes.description else subject.body),
                await self._make_splits(scorer),
                score,
                self._make_proposer(),
                **{name: options[name] for name in ("epochs", "batch", "edits", "seed", "gated")},
                tokens=MAX_DESCRIPTION // 4 if wishes.description else options["tokens"],
                at_once=options["jobs"],
                rejected=[change for evolution in reversed(self._earlier[:5]) for change in evolution.rejected],
                on_step=self._announce_step,
            )
            inherited = len(search.rejected)
            context.listener(Notice(f"{subject.name}: {search.splits}."))
            await search.run()
            if wishes.population > 1:
                await GeneticSearch(search, wishes.population, self._make_nearby_search(scorer)).run()
            scorer.label = "Untouched cases"
            comparison = await search.test()
        return self._conclude(search, comparison, tuple(search.rejected[inherited:]))

    def _announce_step(self, step: SearchStep) -> None:
        self.context.listener(Notice(report.describe_step(step)))

    async def _make_splits(self, scorer: Scorer) -> splits.Splits:
        """Split the cases. To tune a description, add other skills' requests, which must not find this skill."""
        own = splits.split(self.suite.cases)
        if not self.wishes.description:
            return own
        rival_cases = await self._rival_cases(scorer, own.train[:10])
        even = [case for case in rival_cases if int(case.essence[-2:], 16) % 2 == 0]
        odd = [case for case in rival_cases if int(case.essence[-2:], 16) % 2 == 1]
        return splits.Splits(own.train, own.validation + even, own.test + odd, own.thin)

    async def _rival_cases(self, scorer: Scorer, queries: list[Case]) -> list[Case]:
        """Return a sample of the requests of the skills that a search for these queries also finds."""
        searcher = scorer.snapshot.searcher(scorer.snapshot.layout.root)
        skills = {
            subject.name: subject for subject in subjects.list_subjects(self.context.layout) if subject.kind == "skill"
        }
        await in_thread(lambda: searcher.refresh(("skill",), ignore, patience=600))
        hits = await in_thread(lambda: [searcher.search(case.input, ("skill",), 5) for case in queries])
        ranked_names = dict.fromkeys(hit.item.name for rank in zip(*hits, strict=False) for hit in rank)
        rivals = [name for name in ranked_names if name != self._subject.name and name in skills]
        requests = []
        for name in rivals[:8]:
            try:
                requests += [Case(input=case.input) for case in cases.load(skills[name], graded=False).cases]
            except UsageError:
                continue
        own = {case.essence for case in self.suite.cases}
        unique = list({case.essence: case for case in requests if case.essence not in own}.values())
        return random.Random(0).sample(unique, min(len(unique), 3 * len(own)))

    def _make_proposer(self) -> Proposer:
        """Return the chosen proposer, wrapped so that its suggestions are journaled and never asked for twice."""
        subject = self._subject
        tuning = self.wishes.description
        what = f"the {'searchable description' if tuning else 'text'} of the {subject.kind} {subject.name}"
        ask: Proposer = proposers.propose_missing_words if tuning else proposers.propose_examples
        if self.wishes.proposer == "model":
            ask = proposers.ModelProposer(self.context, what, blame.describe_for_proposer(self._history))

        async def propose(reflection: Reflection) -> list[Change]:
            shown = (*reflection.failures, *reflection.successes)
            self._trust = min([self._trust, *(example.result.level for example in shown)])
            key = fingerprint(self._key, reflection.key, reflection.text)[:24]
            if key not in self._suggested:
                suggested = ev.EditsSuggested(key=key, changes=tuple(await ask(reflection)))
                self.context.recorder.record(suggested)
                self._suggested[key] = suggested.changes
            return list(self._suggested[key])

        return propose

    def _make_nearby_search(self, scorer: Scorer) -> Callable[[str], Awaitable[Variation]]:
        """Return a function that finds the skills and passages of notes that match a request."""
        searcher = scorer.snapshot.searcher(scorer.snapshot.layout.root)

        def search(request: str) -> Variation:
            searcher.refresh(("skill", "note"), ignore, patience=600)
            skills, notes = (searcher.search(request, (kind,), 3) for kind in ("skill", "note"))
            usable = (hit.item for hit in notes if self.context.may_read(self.context.layout.root / hit.item.name))
            return Variation(
                skills=tuple(hit.item.name for hit in skills if hit.item.name != self._subject.name),
                context=tuple(item.body for item in usable if 0 < len(item.body) <= LONGEST_EDIT),
            )

        return lambda request: in_thread(lambda: search(request))

    def _reasons_for_review(self, search: Search, comparison: Comparison | None) -> list[str]:
        """Return the reasons why the owner must decide on the patch. With none, it can be accepted at once."""
        settings = self.context.settings.evolve
        now = self.context.now
        earlier_looks = sum(evolution.tests == search.splits.tests for evolution in self._earlier)
        unreviewed = [patch for patch in self._history.patches if patch.verdict and patch.verdict.by != OWNER]
        reasons = []
        if search.splits.thin:
            reasons.append(f"the evidence is too thin ({search.splits})")
        elif not (comparison and comparison.is_significant(earlier_looks)):
            reasons.append("its gain could be luck")
        if not search.gated:
            reasons.append("it was made without the gate")
        if self.wishes.review:
            reasons.append("you asked to review it")
        if any(now - patch.time < timedelta(settings.days_between) for patch in unreviewed):
            reasons.append(f"this file was changed without you in the last {settings.days_between:g} days")
        if blame.drift(self._history, self._file_with(search.best.text)) > settings.drift:
            reasons.append("too little would be left of the text that you last saw")
        return reasons

    def _conclude(self, search: Search, comparison: Comparison | None, rejected: tuple[Change, ...]) -> ev.Evolved:
        """Propose a patch if the search gained anything, write the report, and record the result."""
        context = self.context
        evidence = report.summarize(search, comparison)
        patch = None
        verdict: Literal["accepted", "waiting", "unchanged"] = "unchanged"
        if _is_worth_proposing(search, comparison):
            try:
                patch = self._propose_patch(search, comparison, evidence)
                verdict, outcome = self._accept_if_safe(patch)
            except ToolError as error:
                outcome = f"It cannot be a patch: {error}."
        else:
            outcome = "Nothing was changed."
            if search.splits.thin:
                outcome += f" The evidence is thin ({search.splits})."
        evolved = ev.Evolved(
            subject=self._key,
            verdict=verdict,
            patch=patch,
            tests=search.splits.tests if comparison else "",
            curve=tuple((step.score, step.kept) for step in search.steps),
            before=comparison.before if comparison else None,
            after=comparison.after if comparison else None,
            chance=comparison.chance if comparison else None,
            rejected=rejected[-100:],
            summary=f"{evidence} {outcome}",
        )
        diff = context.patches.diff(context.patches.get(patch), context.layout.root) if patch else ""
        text = report.render(self._key, context, search, evolved.summary, diff)
        context.services.staged_commit.deliver(
            context.recorder, self._key, {self.report: text.encode(errors="replace")}, min(self._trust, Trust.MEDIUM)
        )
        context.recorder.record(evolved, durable=True)
        return evolved

    @property
    def report(self) -> Path:
        return report.path_for(self.context.layout, self._subject, self.context.run.id)

    def _propose_patch(self, search: Search, comparison: Comparison | None, hypothesis: str) -> str:
        before = self._subject.data if self._subject.path == self._subject.target else None
        reasons: dict[str, str] = {}
        for change in search.best.changes:
            if change.why:
                reasons |= {line.strip(): change.why for line in change.new.split("\n") if line.strip()}
        return self.context.patches.propose_all(
            self.context.recorder,
            {self._target: (before, self._file_with(search.best.text))},
            min(self._trust, self.context.run.trust),
            hypothesis,
            needs_owner=self._reasons_for_review(search, comparison),
            reasons=reasons,
        )

    def _accept_if_safe(self, patch: str) -> tuple[Literal["accepted", "waiting"], str]:
        """Accept the patch unless it needs the owner. Return the verdict, and a sentence about it."""
        waits = f"Patch {patch} waits for you: "
        doubts = self.context.patches.get(patch).patch.needs_owner
        if doubts:
            return "waiting", f"{waits}{'; '.join(doubts)}."
        if self._target.exists() and self._target.read_bytes() != self._subject.data:
            return "waiting", f"{waits}you edited the file meanwhile."
        try:
            self.context.patches.accept(patch, ACCEPTED_BY)
        except RemitError as error:
            return "waiting", f"{waits}{error}"
        return "accepted", f"Patch {patch} is accepted. `remit patches revert {patch}` takes it back."


def _is_worth_proposing(search: Search, comparison: Comparison | None) -> bool:
    if search.best.text == search.base.text:
        return False
    if not comparison or not search.gated:
        return True
    return comparison.after > comparison.before or (search.splits.thin and comparison.after == comparison.before)
