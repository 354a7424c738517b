"""One evolution of a skill or an agent, from its cases to its patch."""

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
from remit.engine.changes.patches import OWNER
from remit.engine.run_context import RunContext
from remit.engine.stores import Stores
from remit.evolve import blame, cases, proposers, report, splits, subjects
from remit.evolve.cases import Case, Suite
from remit.evolve.genetic import Breeding
from remit.evolve.optimizer import Finding, Proposer, Reflection, Search, Step
from remit.evolve.scoring import Scorer, bench
from remit.evolve.subjects import Subject
from remit.evolve.trial import Opener
from remit.evolve.versions import LONGEST_EDIT, Variation, Version
from remit.store.config.settings import Count
from remit.store.definitions.skills import MAX_DESCRIPTION
from remit.store.fs.layout import Layout, real

FEWEST = 4  # cases
BY = "evidence"


class Wishes(Record):
    """What is left out is as the settings have it."""

    proposer: Literal["model", "examples"] = "model"
    description: bool = False  # tune that against retrieval, and not the body
    population: Annotated[int, Field(ge=0, le=64)] = 0
    epochs: Count | None = None
    batch: Count | None = None
    edits: Annotated[int, Field(gt=0, le=20)] | None = None
    tokens: Count | None = None
    jobs: Count | None = None
    seed: int = 0
    review: bool = False  # the patch waits for the owner, whatever the evidence
    gated: bool = True


def suite_for(layout: Layout, subject: Subject, wishes: Wishes) -> Suite:
    if wishes.description and (subject.kind != "skill" or wishes.population):
        raise UsageError("Only a skill's description can be tuned, and not with a population.")
    if not wishes.description:
        return cases.load(subject)
    suite = cases.load(subject, graded=False)
    own = [Case(input=each.input, expected=subject.name, split=each.split, trust=each.trust) for each in suite.cases]
    return Suite(subject, cases.SuiteSettings(), list({each.essence: each for each in own}.values()), suite.files)


def too_thin(suite: Suite) -> str | None:
    """Why there is no point in starting."""
    parts, count = splits.split(suite.cases), len(suite.cases)
    if count >= FEWEST and parts.train and parts.validation:
        return None
    has = counted(count, "case") + f" ({parts})" * (count >= FEWEST)
    return (
        f"The evidence is too thin: {suite.subject.name} has {has}, so nothing was changed. "
        f"It takes at least {FEWEST} to suggest a change, and about {6 * splits.ENOUGH} to accept one without you. "
        f"Add some to {suite.subject.beside('.jsonl')}."
    )


@dataclass
class Evolution:
    context: RunContext
    stores: Stores
    suite: Suite
    wishes: Wishes
    opener: Opener
    _trust: Trust = Trust.HIGH  # of all that the proposer has been shown
    _suggested: dict[str, tuple[Change, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._subject, self._journal = self.suite.subject, self.context.recorder.journal
        self._key = self._subject.key + " description" * self.wishes.description
        self._target = real(self._subject.target)
        self._story = blame.read(self.stores, self._journal, self._target)
        found = (each.payload for each in self._journal.latest("evolved", "subject", self._key, 50))
        self._earlier = [each for each in found if isinstance(each, ev.Evolved)]
        own = (each.payload for each in self._journal.events(self.context.run.id))
        self._suggested = {each.key: each.changes for each in own if isinstance(each, ev.EditsSuggested)}

    def _file(self, text: str) -> bytes:
        return self._subject.with_description(text) if self.wishes.description else self._subject.with_body(text)

    async def run(self) -> ev.Evolved:
        context, wishes, subject = self.context, self.wishes, self._subject
        chosen = context.settings.evolve.model_dump() | wishes.model_dump(exclude_none=True)
        self._trust = min(map(context.trust_of, (subject.path, *self.suite.files)))
        async with bench(context, self.suite, self.opener, 1 if wishes.description else chosen["jobs"]) as trials:

            async def score(version: Version, some: Sequence[Case]) -> list[ev.CaseEvaluated]:
                files = {trials.inside(self._target): self._file(version.text)}
                return await (
                    trials.found(files, some) if wishes.description else trials.graded(files, some, version.variation)
                )

            search = Search(
                Version(subject.description if wishes.description else subject.body),
                await self._splits(trials),
                score,
                self._proposer(),
                **{name: chosen[name] for name in ("epochs", "batch", "edits", "seed", "gated")},
                tokens=MAX_DESCRIPTION // 4 if wishes.description else chosen["tokens"],
                at_once=chosen["jobs"],
                rejected=[change for each in reversed(self._earlier[:5]) for change in each.rejected],
                on_step=self._tell,
            )
            inherited = len(search.rejected)
            context.listener(Notice(f"{subject.name}: {search.splits}."))
            await search.run()
            if wishes.population > 1:
                await Breeding(search, wishes.population, self._nearby(trials)).run()
            trials.label = "Untouched cases"
            finding = await search.test()
        return self._conclude(search, finding, tuple(search.rejected[inherited:]))

    def _tell(self, step: Step) -> None:
        self.context.listener(Notice(report.line(step)))

    async def _splits(self, trials: Scorer) -> splits.Splits:
        """A description must also not draw the requests of other skills, of which the nearest are tried."""
        own = splits.split(self.suite.cases)
        if not self.wishes.description:
            return own
        layout, mine = trials.snapshot.layout, {each.essence for each in self.suite.cases}
        finder, everyone = (
            trials.snapshot.finder(layout.root),
            {e.name: e for e in subjects.all_in(self.context.layout) if e.kind == "skill"},
        )
        await in_thread(lambda: finder.refresh(("skill",), ignore, patience=600))
        hits = await in_thread(lambda: [finder.search(each.input, ("skill",), 5) for each in own.train[:10]])
        rivals = dict.fromkeys(hit.item.name for row in zip(*hits, strict=False) for hit in row)
        theirs = []
        for name in [name for name in rivals if name != self._subject.name and name in everyone][:8]:
            try:
                theirs += [Case(input=each.input) for each in cases.load(everyone[name], graded=False).cases]
            except UsageError:
                continue
        theirs = list({each.essence: each for each in theirs if each.essence not in mine}.values())
        theirs = random.Random(0).sample(theirs, min(len(theirs), 3 * len(mine)))
        halves = [[each for each in theirs if int(each.essence[-2:], 16) % 2 == side] for side in (0, 1)]
        return splits.Splits(own.train, own.validation + halves[0], own.test + halves[1], own.thin)

    def _proposer(self) -> Proposer:
        subject, tuning = self._subject, self.wishes.description
        what = f"the {'searchable description' if tuning else 'text'} of the {subject.kind} {subject.name}"
        ask: Proposer = proposers.by_missing_words if tuning else proposers.by_confusions
        if self.wishes.proposer == "model":
            ask = proposers.ByModel(self.context, what, blame.for_the_evolver(self._story))

        async def propose(asked: Reflection) -> list[Change]:
            self._trust = min([self._trust, *(each.tried.level for each in (*asked.failures, *asked.successes))])
            if (key := fingerprint(self._key, asked.key, asked.text)[:24]) not in self._suggested:
                self.context.recorder.record(made := ev.EditsSuggested(key=key, changes=tuple(await ask(asked))))
                self._suggested[key] = made.changes
            return list(self._suggested[key])

        return propose

    def _nearby(self, trials: Scorer) -> Callable[[str], Awaitable[Variation]]:
        finder = trials.snapshot.finder(trials.snapshot.layout.root)

        def look(request: str) -> Variation:
            finder.refresh(("skill", "note"), ignore, patience=600)
            skills, notes = (finder.search(request, (kind,), 3) for kind in ("skill", "note"))
            usable = (hit.item for hit in notes if self.context.may_read(self.context.layout.root / hit.item.name))
            return Variation(
                skills=tuple(hit.item.name for hit in skills if hit.item.name != self._subject.name),
                context=tuple(item.body for item in usable if 0 < len(item.body) <= LONGEST_EDIT),
            )

        return lambda request: in_thread(lambda: look(request))

    def _doubts(self, search: Search, finding: Finding | None) -> list[str]:
        """Why the owner must decide."""
        settings, now = self.context.settings.evolve, self.context.now
        looks = sum(each.tests == search.splits.tests for each in self._earlier)
        unseen = (each for each in self._story.patches if each.verdict and each.verdict.by != OWNER)
        doubts = {
            f"the evidence is too thin ({search.splits})": search.splits.thin,
            "its gain could be luck": not search.splits.thin and not (finding and finding.convinces(looks)),
            "it was made without the gate": not search.gated,
            "you asked to review it": self.wishes.review,
            f"this file was changed without you in the last {settings.days_between:g} days": any(
                now - each.time < timedelta(settings.days_between) for each in unseen
            ),
            "too little would be left of the text that you last saw": (
                blame.drift(self._story, self._file(search.best.text)) > settings.drift
            ),
        }
        return [doubt for doubt, holds in doubts.items() if holds]

    def _conclude(self, search: Search, finding: Finding | None, rejected: tuple[Change, ...]) -> ev.Evolved:
        context, patch, said = self.context, None, report.verdict(search, finding)
        gained = search.best.text != search.base.text and (
            not finding
            or finding.after > finding.before
            or not search.gated
            or (search.splits.thin and finding.after == finding.before)
        )
        verdict: Literal["accepted", "waiting", "unchanged"] = "unchanged"
        if gained:
            try:
                patch = self._propose(search, finding, said)
                verdict, fate = self._settle(patch)
            except ToolError as error:
                fate = f"It cannot be a patch: {error}."
        else:
            fate = "Nothing was changed." + f" The evidence is thin ({search.splits})." * search.splits.thin
        done = ev.Evolved(
            subject=self._key,
            verdict=verdict,
            patch=patch,
            tests=search.splits.tests if finding else "",
            curve=tuple((step.score, step.kept) for step in search.steps),
            before=finding.before if finding else None,
            after=finding.after if finding else None,
            chance=finding.chance if finding else None,
            rejected=rejected[-100:],
            summary=f"{said} {fate}",
        )
        diff = context.patches.diff(context.patches.get(patch), context.layout.root) if patch else ""
        text = report.whole(self._key, context, search, done.summary, diff)
        context.services.staged_commit.deliver(
            context.recorder, self._key, {self.report: text.encode(errors="replace")}, min(self._trust, Trust.MEDIUM)
        )
        context.recorder.record(done, durable=True)
        return done

    @property
    def report(self) -> Path:
        return report.path_for(self.context.layout, self._subject, self.context.run.id)

    def _propose(self, search: Search, finding: Finding | None, said: str) -> str:
        before = self._subject.data if self._subject.path == self._subject.target else None
        reasons = {
            line.strip(): each.why
            for each in search.best.changes
            for line in each.new.split("\n")
            if line.strip() and each.why
        }
        return self.context.patches.propose_all(
            self.context.recorder,
            {self._target: (before, self._file(search.best.text))},
            min(self._trust, self.context.run.trust),
            said,
            needs_owner=self._doubts(search, finding),
            reasons=reasons,
        )

    def _settle(self, patch: str) -> tuple[Literal["accepted", "waiting"], str]:
        waits = f"Patch {patch} waits for you: "
        if doubts := self.context.patches.get(patch).patch.needs_owner:
            return "waiting", f"{waits}{'; '.join(doubts)}."
        if self._target.exists() and self._target.read_bytes() != self._subject.data:
            return "waiting", f"{waits}you edited the file meanwhile."
        try:
            self.context.patches.accept(patch, BY)
        except RemitError as error:
            return "waiting", f"{waits}{error}"
        return "accepted", f"Patch {patch} is accepted. `remit patches revert {patch}` takes it back."
