"""Keep a workspace's skills and agents in shape: their history, cases, health, tidying and design."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Unpack

from remit.api.file_editor import FileEditor, text_of, with_edits
from remit.api.options import Options
from remit.api.request import draft, result_of
from remit.core import events as ev
from remit.core.contract import Contract
from remit.core.errors import NotFoundError, RemitError, ToolError, UsageError
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.changes.patches import Proposal, Sides
from remit.engine.run_context import RunContext
from remit.evolve import blame, cases, cases_from_runs, lint, splits, subjects
from remit.evolve import design as evolve_design
from remit.evolve import health as evolve_health
from remit.evolve.candidates import DAYS, Life
from remit.evolve.cases import Suite
from remit.evolve.subjects import Subject
from remit.models.scripted import no_model
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.fs import control_files
from remit.store.fs.layout import real

LONGEST_HEALTH_DAYS = DAYS  # how far back `health` can look
_EDITED = "It was edited, and accepted as patch "


class Maintenance:
    def __init__(self, runtime: Runner, folder: Path, terms: Callable[[Options], RunOptions]) -> None:
        self._runtime, self._folder, self._terms = runtime, folder, terms

    def _life(self) -> Life:
        runtime = self._runtime
        return Life(
            runtime.layout, runtime.journal, runtime.patches, runtime.clock(), runtime.settings.evolve.days_between
        )

    async def _by_code(self, command: str, work: Callable[[RunContext], None]) -> None:
        """As a run, which a patch must come from."""

        async def chore(context: RunContext) -> None:
            work(context)

        contract = Contract(intent=command, folder=str(self._runtime.layout.root), upkeep=True, chore=command)
        result_of(await self._runtime.chore(contract, RunOptions(no_model()), chore), "patch")

    async def _propose(self, command: str, files: dict[Path, Sides], trust: Trust, why: str, run: Run) -> Proposal:
        made = list[str]()

        def work(context: RunContext) -> None:
            try:
                made.append(
                    context.patches.propose_all(context.recorder, files, trust, why, evidence=[f"run {run.id}"])
                )
            except ToolError as error:
                raise UsageError(f"It cannot be proposed: {error}.") from error

        await self._by_code(command, work)
        return self._runtime.patches.get(made[0])

    async def amend(self, patch: str, texts: Mapping[Path, str]) -> Proposal:
        """Accept a patch with these texts in place of its own. That makes a patch of its own, to revert like any."""
        (runtime := self._runtime).owner_only()
        if (proposal := runtime.patches.get(patch)).status != "pending":
            raise UsageError(f"Patch {proposal.id} is {proposal.status}, not pending.")
        runtime.patches.stage(proposal)
        files = dict(offered := runtime.patches.sides(proposal))
        for path, (base, after) in offered.items():
            if after is not None and path in texts:
                files[path] = base, (edited := with_edits(after, text_of(after), texts[path]))
                if edited != after:
                    FileEditor(runtime).vet(path, edited, base, alone=not proposal.patch.also)
        if files == offered:
            return runtime.patches.accept(proposal.id)
        # The reason was written for the text before the edit. A trigger's names its time, so it is written anew.
        target = Path(proposal.patch.target)
        reason = FileEditor(runtime).describe_trigger(target, files[target][1] or b"")
        reason = reason or f"Your own version of this proposal: {proposal.patch.hypothesis}"
        why, run = f"{reason} (Patch {proposal.id}, edited.)", runtime.records.get(proposal.run)
        made = runtime.patches.accept((await self._propose("Edit a patch", files, proposal.trust, why, run)).id)
        runtime.patches.reject(proposal.id, f"{_EDITED}{made.id}.")
        return made

    def as_amended(self, patch: str) -> Proposal:
        """The patch, or the one that took its place when the owner edited it."""
        proposal = self._runtime.patches.get(patch)
        note = proposal.verdict.note if proposal.verdict else ""
        if note.startswith(_EDITED):
            return self._runtime.patches.get(note.removeprefix(_EDITED).rstrip("."))
        return proposal

    def history(self, path: str | Path) -> tuple[Path, blame.Palimpsest]:
        """Why each part of a file is there. `path` may also be the name of a skill or an agent."""
        runtime = self._runtime
        places = [real(base / Path(path).expanduser()) for base in (self._folder, runtime.layout.root)]
        places = [each / "SKILL.md" if each.is_dir() else each for each in places]
        if not (found := next((each for each in places if each.is_file() or runtime.patches.to(each)), None)):
            try:
                found = real(subjects.named(runtime.layout, str(path)).path)
            except NotFoundError as error:
                raise NotFoundError(f"There is no file {path}, nor a skill or agent of that name.") from error
        return found, blame.read(runtime.stores, runtime.journal, found)

    def cases(self, name: str | None = None, warn: Callable[[str], None] = warnings.warn) -> list[Suite]:
        """Of one skill or agent; or of all that have any, with a warning for each whose cases cannot be read."""
        layout, found = self._runtime.layout, []
        if name:
            return [cases.load(subjects.named(layout, name), graded=False)]
        for subject in filter(cases.files_of, subjects.all_in(layout)):
            try:
                found.append(cases.load(subject, graded=False))
            except UsageError as error:
                warn(f"The cases of {subject.name} are left out. {error}")
        return found

    def split_cases(self, suite: Suite) -> splits.Splits:
        """Divide a suite's cases into those for training, validation and testing."""
        return splits.split(suite.cases)

    def import_cases(self, name: str, file: Path) -> Suite:
        """It is copied as it is, if it can be read and agrees with the cases that are there."""
        (runtime := self._runtime).owner_only()
        subject = subjects.named(runtime.layout, name)
        if file.suffix.lower() not in cases.SUFFIXES or not cases.read(file):
            raise UsageError(f"{file} has no cases. They are read from {', '.join(cases.SUFFIXES)} files.")
        target = subject.beside("") / file.name.lstrip(".~")
        if target.exists() and target.read_bytes() != file.read_bytes():
            raise UsageError(f"{target} is there already. Edit it, or rename the new file.")
        cases.load(subject, graded=False, more=[file])
        control_files.save(runtime.layout.state, target, file.read_bytes())
        return cases.load(subject, graded=False)

    def _subject_for(self, run: Run) -> Subject:
        """The last of the workspace's own skills that it used, or else its agent."""
        points = (each.payload for each in self._runtime.journal.events(run.id))
        skills = [name for each in points if isinstance(each, ev.Checkpoint) for name in each.skills]
        known = {each.key: each for each in subjects.all_in(self._runtime.layout)}
        keys = (*(f"skill:{name}" for name in reversed(skills)), f"agent:{run.contract.agent}")
        if not (found := next((known[key] for key in keys if key in known), None)):
            raise UsageError(f"Run {run.id} used no skill or agent that can have cases here. Name one with --to.")
        return found

    async def add_case(
        self, run: str | Run, *, to: str | None = None, expected: str | None = None, fault: str = ""
    ) -> tuple[Subject, Proposal]:
        """Later answers are held to this run's, or else to what is `expected`, or must not have its `fault`."""
        (runtime := self._runtime).owner_only()
        found = runtime.records.get(runtime.records.id_of(run))
        subject = subjects.named(runtime.layout, to) if to else self._subject_for(found)
        earlier = runtime.records.get(found.previous) if found.previous else None
        events = runtime.journal.events(found.id)
        case = cases_from_runs.case_of(runtime.layout, runtime.history, events, earlier, expected, fault)
        path, old, new = cases_from_runs.with_case(subject, case)
        if old == new:
            raise UsageError(f"Run {found.id} is a case of {subject.name} already.")
        why = f"You made run {found.id} a case."
        proposal = await self._propose("remit cases add", {real(path): (old, new)}, Trust.HIGH, why, found)
        return subject, runtime.patches.accept(proposal.id)

    async def judge(self, run: str | Run | None, good: bool, why: str = "") -> str:
        """The owner's /good or /bad. Returns what to tell them."""
        (runtime := self._runtime).owner_only()
        if not run:
            raise UsageError("There is no answer to judge yet.")
        verdict = ev.Judged(run=runtime.records.id_of(run), good=good, why=runtime.secrets().mask(why))
        runtime.journal.note(verdict, Trust.VERIFIED, runtime.clock())
        if not (good or why.strip()):
            return "Noted. With /bad and what was wrong, it also becomes a case."
        try:
            subject, proposal = await self.add_case(run, fault="" if good else verdict.why)
        except RemitError as error:
            return f"Noted, but not as a case. {error}"
        return f"Noted, and kept as a case of {subject.name} (patch {proposal.id})."

    def advice(self) -> list[str]:
        """What has got worse, what has had trouble, and what could be a skill."""
        return self._life().advice()

    def health(self, days: int = 30) -> list[evolve_health.Measure]:
        return evolve_health.measures(self._life(), days)

    def checkup(self, days: int = 30) -> tuple[list[evolve_health.Measure], list[str]]:
        """Both, from one reading of the runs."""
        return evolve_health.measures(life := self._life(), days), life.advice()

    async def tidy(self, *, propose: bool = True) -> list[lint.Finding]:
        found = list(lint.Maintainer(self._life(), self._runtime.settings.evolve.tokens).findings())
        if propose and any(each.files for each in found):
            await self._by_code("remit tidy", lambda context: lint.propose(context, found))
        return found

    async def design(self, text: str, **options: Unpack[Options]) -> Proposal:
        """A model designs it. It is one patch until the owner accepts it."""
        run = await draft(self._runtime, self._folder, "design", text, self._terms(options))
        root = self._runtime.layout.root
        files: dict[Path, Sides] = {
            real(root / e): (None, data) for e, data in evolve_design.files_of(run.value).items()
        }
        return await self._propose("remit design", files, run.trust, f"The owner asked for: {text}", run)
