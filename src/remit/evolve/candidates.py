"""What experience says should be improved, made into a skill, or taken back."""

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
from remit.engine.changes.patches import Patches, Proposal
from remit.engine.run_context import RunContext
from remit.evolve import cases, confidence, evolution, run_outcomes, subjects
from remit.evolve.optimizer import SIGNIFICANT
from remit.evolve.run_outcomes import WEIGHTS, RunOutcome
from remit.evolve.subjects import Subject
from remit.store.formats.managed_sections import inline
from remit.store.fs.layout import Layout, real
from remit.store.journal.journal import Journal
from remit.tasks.planner import RECURRING, recurring

DAYS = 90  # of experience
ENOUGH = 3  # weight
COMPARED = 30  # runs on either side of a change


@dataclass(frozen=True)
class Nomination:
    subject: Subject
    signs: Counter[str]  # since it last evolved
    hindrance: str | None  # why it cannot evolve by itself now

    @property
    def weight(self) -> int:
        return sum(WEIGHTS[sign] * count for sign, count in self.signs.items())

    def __str__(self) -> str:
        signs = ", ".join(f"{count} {sign}" for sign, count in self.signs.most_common())
        advice = self.hindrance or f"`remit evolve {self.subject.name}` would try to improve it"
        return f"The {self.subject.kind} {self.subject.name} has had trouble (runs: {signs}): {advice}."


@dataclass(frozen=True)
class Fall:
    subject: Subject
    patch: str
    before: Sequence[bool]
    after: Sequence[bool]

    def __str__(self) -> str:
        return (
            f"Since patch {self.patch}, {sum(self.after)} of {len(self.after)} runs of {self.subject.name} went well, "
            f"against {sum(self.before)} of {len(self.before)} before. "
            f"`remit patches revert {self.patch}` takes it back."
        )


@dataclass
class Life:
    layout: Layout
    journal: Journal
    patches: Patches
    now: datetime
    days_between: float

    @classmethod
    def of(cls, context: RunContext) -> "Life":
        return cls(
            context.layout, context.recorder.journal, context.patches, context.now, context.settings.evolve.days_between
        )

    @cached_property
    def outcomes(self) -> list[RunOutcome]:
        return run_outcomes.since(self.journal, self.patches, self.now - timedelta(DAYS))

    @cached_property
    def subjects(self) -> list[Subject]:
        return subjects.all_in(self.layout)

    @cached_property
    def proposals(self) -> list[Proposal]:
        return self.patches.all()

    def _to(self, subject: Subject, status: str) -> list[Proposal]:
        found = [each for each in self.proposals if each.status == status]
        target = real(subject.target) if found else None
        return [each for each in found if any(Path(part.target) == target for part in each.patch.parts)]

    def nominations(self) -> list[Nomination]:
        """The most troubled first."""
        troubled, found = {key for each in self.outcomes if each.signs for key in each.subjects}, []
        for subject in (each for each in self.subjects if each.key in troubled):
            last = next((event.time for event in self.journal.latest("evolved", "subject", subject.key, 1)), None)
            own = (e for e in self.outcomes if subject.key in e.subjects and not (last and e.run.updated < last))
            signs = Counter(sign for each in own for sign in each.signs)
            found.append(Nomination(subject, signs, self._hindrance(subject, last)))
        return sorted((each for each in found if each.weight >= ENOUGH), key=lambda each: -each.weight)

    def _hindrance(self, subject: Subject, last: datetime | None) -> str | None:
        try:
            thin = evolution.too_thin(cases.load(subject))
        except RemitError:
            return f"its cases cannot be read (`remit cases {subject.name}`)"
        if waiting := self._to(subject, "pending"):
            return f"patch {waiting[-1].id} waits for you"
        if last and self.now - last < timedelta(self.days_between):
            return f"it was last tried on {last:%d %B}"
        return "it needs more cases, from /good, /bad or `remit cases add RUN`" if thin else None

    def falls(self) -> Iterator[Fall]:
        """For the latest change to each skill and agent."""
        for subject in self.subjects:
            for proposal in self._to(subject, "accepted")[-1:]:
                time = self.journal.latest("settled", "id", proposal.id, 1)[0].time
                runs = [(e.run.started, e.went_well) for e in self.outcomes if subject.key in e.used]
                before = [well for started, well in runs if started < time and well is not None][-COMPARED:]
                after = [well for started, well in runs if started >= time and well is not None][:COMPARED]
                if before and after and confidence.fall(before, after) <= SIGNIFICANT:
                    yield Fall(subject, proposal.id, before, after)

    def procedures(self) -> Iterator[list[Run]]:
        """Requests that were worded alike and took several calls with no skill, and that no patch has come of yet."""
        cited = {each for proposal in self.proposals for each in proposal.patch.evidence[1:]}
        runs = [
            each.run
            for each in self.outcomes
            if each.went_well and not (each.point.skills or each.run.parent or each.run.contract.kind)
            if each.run.trust >= Trust.MEDIUM and len(each.run.attempts) >= 2
        ]
        groups = recurring(runs, lambda run: run.contract.intent)
        return (group for group in groups if cited.isdisjoint(f"run {run.id}" for run in group))

    def formations(self) -> Iterator[tuple[tuple[str, ...], list[Run]]]:
        """Agents that have often been given parts of one request in one order, and that no team has come of yet."""
        groups = defaultdict(list)
        for run in (each.run for each in self.outcomes if each.went_well and each.run.trust >= Trust.MEDIUM):
            own = (each.call.id for each in run.attempts)  # a team's members are no calls of a model
            slots = [slot for slot in own if slot in run.returns and run.contracts[slot].act.starts_a_run]
            members = tuple(run.contracts[slot].agent or "" for slot in slots)
            if len(set(members)) > 1 and all(run.returns[slot].status is Status.DONE for slot in slots):
                groups[members].append(run)
        saved = {each.run for each in self.proposals if Path(each.patch.target).parent.name == "teams"}
        for members, runs in groups.items():
            if len(runs) >= RECURRING and saved.isdisjoint(run.id for run in runs):
                yield members, runs

    def advice(self) -> list[str]:
        return [*map(str, self.falls()), *self.lessons()]

    def lessons(self) -> list[str]:
        """What has not been acted on, for an owner who may have left improving off."""
        ways = (
            f'You asked {len(group)} times for work like "{inline(group[-1].contract.intent, 80)}": '
            "`remit triggers run improve` would write a skill for it."
            for group in self.procedures()
        )
        teams = (
            f"{len(runs)} requests went well when shared among {', '.join(members)}: "
            f"`remit teams save {runs[-1].id} NAME` would keep that as a team."
            for members, runs in self.formations()
        )
        return [*map(str, self.nominations()), *ways, *teams]
