"""Find, from recent runs, what should be improved, made into a skill or team, or reverted."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

from remit.core.errors import RemitError
from remit.core.events import Status
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.changes.steering_patches import Patches, Proposal
from remit.engine.language.phrases import Phrase
from remit.engine.language.wording import Wording
from remit.engine.run_context import RunContext
from remit.evolve import cases, confidence, evolution, run_outcomes, subjects
from remit.evolve.optimizer import SIGNIFICANT
from remit.evolve.run_outcomes import WEIGHTS, RunOutcome
from remit.evolve.subjects import Subject
from remit.store.formats.managed_sections import inline
from remit.store.fs.layout import Layout, real
from remit.store.journal.journal import Journal
from remit.tasks.planner import RECURRING, group_recurring

EXPERIENCE_DAYS = 90  # how far back runs are looked at
MIN_WEIGHT = 3  # of a subject's signs of trouble, for it to be nominated
RUNS_COMPARED = 30  # runs on either side of a change


@dataclass(frozen=True)
class Suggestion:
    """Something that could be better, in words."""

    finding: str
    text: str  # the finding, and the command that acts on it


def _suggest(finding: str, advice: str) -> Suggestion:
    return Suggestion(finding, f"{finding}: {advice}.")


@dataclass(frozen=True)
class Nomination:
    """A skill or agent that has had enough trouble to be worth improving."""

    subject: Subject
    signs: Counter[str]  # since it last evolved
    obstacle: str | None  # why it cannot evolve by itself now

    @property
    def weight(self) -> int:
        return sum(WEIGHTS[sign] * count for sign, count in self.signs.items())

    def describe(self, wording: Wording) -> Suggestion:
        name = self.subject.name
        signs = ", ".join(f"{count} {sign}" for sign, count in self.signs.most_common())
        phrase = Phrase.SKILL_HAD_TROUBLE if self.subject.kind == "skill" else Phrase.AGENT_HAD_TROUBLE
        advice = self.obstacle or wording.say(Phrase.COMMAND_IMPROVES, command=f"`remit evolve {name}`")
        return _suggest(wording.say(phrase, name=name, signs=signs), advice)


@dataclass(frozen=True)
class Regression:
    """A patch after which significantly fewer runs went well."""

    subject: Subject
    patch: str
    before: Sequence[bool]
    after: Sequence[bool]

    def describe(self, wording: Wording) -> Suggestion:
        counts = {"good": sum(self.after), "runs": len(self.after), "was": sum(self.before), "of": len(self.before)}
        finding = wording.say(Phrase.WORSE_SINCE_PATCH, patch=self.patch, name=self.subject.name, **counts)
        advice = wording.say(Phrase.COMMAND_REVERTS, command=f"`remit patches revert {self.patch}`")
        return Suggestion(finding, f"{finding} {advice}")

    def __str__(self) -> str:
        return self.describe(Wording()).text


@dataclass
class Experience:
    """The workspace's recent runs and patches, with the conclusions that can be drawn from them."""

    layout: Layout
    journal: Journal
    patches: Patches
    now: datetime
    days_between: float

    @classmethod
    def of(cls, context: RunContext) -> "Experience":
        return cls(
            context.layout, context.recorder.journal, context.patches, context.now, context.settings.evolve.days_between
        )

    @cached_property
    def outcomes(self) -> list[RunOutcome]:
        return run_outcomes.load_since(self.journal, self.patches, self.now - timedelta(EXPERIENCE_DAYS))

    @cached_property
    def subjects(self) -> list[Subject]:
        return subjects.list_subjects(self.layout)

    @cached_property
    def proposals(self) -> list[Proposal]:
        return self.patches.all()

    def _patches_to(self, subject: Subject, status: str) -> list[Proposal]:
        proposals = [proposal for proposal in self.proposals if proposal.status == status]
        if not proposals:
            return []
        target = real(subject.target)
        return [proposal for proposal in proposals if any(Path(part.target) == target for part in proposal.patch.parts)]

    def nominations(self) -> list[Nomination]:
        """Return the subjects that are worth improving, the most troubled first."""
        troubled = {key for outcome in self.outcomes if outcome.signs for key in outcome.subjects}
        nominations = [self._nominate(subject) for subject in self.subjects if subject.key in troubled]
        worthwhile = [nomination for nomination in nominations if nomination.weight >= MIN_WEIGHT]
        return sorted(worthwhile, key=lambda nomination: -nomination.weight)

    def _nominate(self, subject: Subject) -> Nomination:
        last_evolved = next((event.time for event in self.journal.latest("evolved", "subject", subject.key, 1)), None)
        signs: Counter[str] = Counter()
        for outcome in self.outcomes:
            is_outdated = last_evolved and outcome.run.updated < last_evolved
            if subject.key in outcome.subjects and not is_outdated:
                signs.update(outcome.signs)
        return Nomination(subject, signs, self._find_obstacle(subject, last_evolved))

    def _find_obstacle(self, subject: Subject, last_evolved: datetime | None) -> str | None:
        """Return why the subject cannot evolve by itself now, if there is a reason."""
        try:
            too_few_cases = evolution.explain_too_few_cases(cases.load(subject))
        except RemitError:
            return f"its cases cannot be read (`remit cases {subject.name}`)"
        waiting = self._patches_to(subject, "pending")
        if waiting:
            return f"patch {waiting[-1].id} waits for you"
        if last_evolved and self.now - last_evolved < timedelta(self.days_between):
            return f"it was last tried on {last_evolved:%d %B}"
        return "it needs more cases, from /good, /bad or `remit cases add RUN`" if too_few_cases else None

    def regressions(self) -> Iterator[Regression]:
        """Yield a regression for each skill or agent whose latest accepted patch made its runs worse."""
        for subject in self.subjects:
            for proposal in self._patches_to(subject, "accepted")[-1:]:
                accepted_at = self.journal.latest("settled", "id", proposal.id, 1)[0].time
                runs = [
                    (outcome.run.started, outcome.went_well) for outcome in self.outcomes if subject.key in outcome.used
                ]
                before = [well for started, well in runs if started < accepted_at and well is not None][-RUNS_COMPARED:]
                after = [well for started, well in runs if started >= accepted_at and well is not None][:RUNS_COMPARED]
                if before and after and confidence.regression_p_value(before, after) <= SIGNIFICANT:
                    yield Regression(subject, proposal.id, before, after)

    def skill_candidates(self) -> Iterator[list[Run]]:
        """Yield groups of similar requests that could become a skill.

        Each took several calls and used no skill, and no patch has come of the group yet.
        """
        cited = {source for proposal in self.proposals for source in proposal.patch.evidence[1:]}
        runs = []
        for outcome in self.outcomes:
            run = outcome.run
            is_plain_request = not (outcome.checkpoint.skills or run.parent or run.contract.kind)
            if outcome.went_well and is_plain_request and run.trust >= Trust.MEDIUM and len(run.call_states) >= 2:
                runs.append(run)
        groups = group_recurring(runs, lambda run: run.contract.intent)
        return (group for group in groups if cited.isdisjoint(f"run {run.id}" for run in group))

    def team_candidates(self) -> Iterator[tuple[tuple[str, ...], list[Run]]]:
        """Yield lists of agents that often shared a request in the same order and are not yet a team, with the runs."""
        groups = defaultdict(list)
        for outcome in self.outcomes:
            run = outcome.run
            if not outcome.went_well or run.trust < Trust.MEDIUM:
                continue
            call_ids = (state.call.id for state in run.call_states)  # a team starts its members without a model's call
            slots = [slot for slot in call_ids if slot in run.returns and run.contracts[slot].act.starts_a_run]
            members = tuple(run.contracts[slot].agent or "" for slot in slots)
            if len(set(members)) > 1 and all(run.returns[slot].status is Status.DONE for slot in slots):
                groups[members].append(run)
        saved = {proposal.run for proposal in self.proposals if Path(proposal.patch.target).parent.name == "teams"}
        for members, runs in groups.items():
            if len(runs) >= RECURRING and saved.isdisjoint(run.id for run in runs):
                yield members, runs

    def advice(self) -> list[str]:
        """Return the regressions and the suggestions, in English."""
        return [*map(str, self.regressions()), *(suggestion.text for suggestion in self.suggestions(Wording()))]

    def suggestions(self, wording: Wording) -> Iterator[Suggestion]:
        """Yield the suggestions that nobody has acted on, for an owner who may have turned improving off."""
        for nomination in self.nominations():
            yield nomination.describe(wording)
        for group in self.skill_candidates():
            request = inline(group[-1].contract.intent, 80)
            finding = wording.say(Phrase.REPEATED_REQUEST, count=len(group), request=request)
            yield _suggest(finding, wording.say(Phrase.COMMAND_WRITES_SKILL, command="`remit triggers run improve`"))
        for members, runs in self.team_candidates():
            finding = wording.say(Phrase.GOOD_TEAM, count=len(runs), agents=", ".join(members))
            command = f"`remit teams save {runs[-1].id} NAME`"
            yield _suggest(finding, wording.say(Phrase.COMMAND_SAVES_TEAM, command=command))
