"""Maintain a workspace's skills and agents: their history, test cases, health, tidying and design."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Unpack

from remit.api.file_editor import FileEditor, text_of, with_edits
from remit.api.request_contract import draft, require_result
from remit.api.run_options import Options
from remit.core import events as ev
from remit.core.contract import Contract
from remit.core.errors import NotFoundError, RemitError, ToolError, UsageError
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.changes.steering_patches import Proposal, Sides
from remit.engine.deliveries import ADD_CASE
from remit.engine.run_context import RunContext
from remit.evolve import blame, cases, cases_from_runs, lint, splits, subjects
from remit.evolve.candidates import EXPERIENCE_DAYS, Experience
from remit.evolve.cases import Suite
from remit.evolve.design import design_files
from remit.evolve.health import Measure, compute_measures
from remit.evolve.skills_behind_answer import list_skills_used
from remit.evolve.subjects import Subject
from remit.models.scripted import no_model
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.fs import control_files
from remit.store.fs.layout import real

LONGEST_HEALTH_DAYS = EXPERIENCE_DAYS  # how far back `health` can look
_EDITED_NOTE = "It was edited, and accepted as patch "


class Maintenance:
    def __init__(self, runtime: Runner, folder: Path, make_run_options: Callable[[Options], RunOptions]) -> None:
        self._runtime = runtime
        self._folder = folder
        self._run_options = make_run_options

    def _usage_history(self) -> Experience:
        runtime = self._runtime
        return Experience(
            runtime.layout, runtime.journal, runtime.patches, runtime.clock(), runtime.settings.evolve.days_between
        )

    async def _run_without_model(self, command: str, work: Callable[[RunContext], None]) -> None:
        """Do work as a run that calls no model, since a patch must come from a run."""

        async def chore(context: RunContext) -> None:
            work(context)

        contract = Contract(intent=command, folder=str(self._runtime.layout.root), upkeep=True, chore=command)
        require_result(await self._runtime.start_builtin_job(contract, RunOptions(no_model()), chore), "patch")

    async def _propose(self, command: str, files: dict[Path, Sides], trust: Trust, why: str, run: Run) -> Proposal:
        patch_ids: list[str] = []

        def work(context: RunContext) -> None:
            try:
                patch_ids.append(
                    context.patches.propose_all(context.recorder, files, trust, why, evidence=[f"run {run.id}"])
                )
            except ToolError as error:
                raise UsageError(f"It cannot be proposed: {error}.") from error

        await self._run_without_model(command, work)
        return self._runtime.patches.get(patch_ids[0])

    async def amend(self, patch: str, texts: Mapping[Path, str]) -> Proposal:
        """Accept a patch with these texts in place of its own. That makes a new patch, which can be reverted."""
        runtime = self._runtime
        runtime.owner_only()
        proposal = runtime.patches.get(patch)
        if proposal.status != "pending":
            raise UsageError(f"Patch {proposal.id} is {proposal.status}, not pending.")
        runtime.patches.stage(proposal)
        offered = runtime.patches.sides(proposal)
        files = dict(offered)
        for path, (base, after) in offered.items():
            if after is not None and path in texts:
                edited = with_edits(after, text_of(after), texts[path])
                files[path] = base, edited
                if edited != after:
                    FileEditor(runtime).vet(path, edited, base, alone=not proposal.patch.also)
        if files == offered:
            return runtime.patches.accept(proposal.id)
        # The reason was written for the text before the edit. A trigger's names its time, so it is written anew.
        target = Path(proposal.patch.target)
        reason = FileEditor(runtime).describe_trigger(target, files[target][1] or b"")
        reason = reason or f"Your own version of this proposal: {proposal.patch.hypothesis}"
        why = f"{reason} (Patch {proposal.id}, edited.)"
        run = runtime.records.get(proposal.run)
        accepted = runtime.patches.accept((await self._propose("Edit a patch", files, proposal.trust, why, run)).id)
        runtime.patches.reject(proposal.id, f"{_EDITED_NOTE}{accepted.id}.")
        return accepted

    def latest_version_of(self, patch: str) -> Proposal:
        """Return the patch, or the one that took its place when the owner edited it."""
        proposal = self._runtime.patches.get(patch)
        note = proposal.verdict.note if proposal.verdict else ""
        if note.startswith(_EDITED_NOTE):
            return self._runtime.patches.get(note.removeprefix(_EDITED_NOTE).rstrip("."))
        return proposal

    def history(self, path: str | Path) -> tuple[Path, blame.Palimpsest]:
        """Return a file's path, and why each part of it is there. `path` may also name a skill or an agent."""
        runtime = self._runtime
        candidates = [real(base / Path(path).expanduser()) for base in (self._folder, runtime.layout.root)]
        candidates = [candidate / "SKILL.md" if candidate.is_dir() else candidate for candidate in candidates]
        file = next(
            (candidate for candidate in candidates if candidate.is_file() or runtime.patches.to(candidate)), None
        )
        if not file:
            try:
                file = real(subjects.find_by_name(runtime.layout, str(path)).path)
            except NotFoundError as error:
                raise NotFoundError(f"There is no file {path}, nor a skill or agent of that name.") from error
        return file, blame.read(runtime.stores, runtime.journal, file)

    def cases(self, name: str | None = None, warn: Callable[[str], None] = warnings.warn) -> list[Suite]:
        """Load the cases of one skill or agent, or of all. In the second case, unreadable ones cause a warning."""
        layout = self._runtime.layout
        suites = []
        if name:
            return [cases.load(subjects.find_by_name(layout, name), graded=False)]
        for subject in filter(cases.case_files, subjects.list_subjects(layout)):
            try:
                suites.append(cases.load(subject, graded=False))
            except UsageError as error:
                warn(f"The cases of {subject.name} are left out. {error}")
        return suites

    def split_cases(self, suite: Suite) -> splits.Splits:
        """Divide a suite's cases into those for training, validation and testing."""
        return splits.split(suite.cases)

    def import_cases(self, name: str, file: Path) -> Suite:
        """Copy a file of cases as it is, if it can be read and agrees with the cases that are there."""
        runtime = self._runtime
        runtime.owner_only()
        subject = subjects.find_by_name(runtime.layout, name)
        if file.suffix.lower() not in cases.SUFFIXES or not cases.read(file):
            raise UsageError(f"{file} has no cases. They are read from {', '.join(cases.SUFFIXES)} files.")
        target = subject.beside("") / file.name.lstrip(".~")
        if target.exists() and target.read_bytes() != file.read_bytes():
            raise UsageError(f"{target} is there already. Edit it, or rename the new file.")
        cases.load(subject, graded=False, more=[file])
        control_files.save(runtime.layout.state, target, file.read_bytes())
        return cases.load(subject, graded=False)

    def _subject_for(self, run: Run) -> Subject:
        """Return the last of the workspace's own skills that the run's conversation used, or else its agent."""
        listed = subjects.list_subjects(self._runtime.layout)
        known = {subject.key: subject for subject in listed}
        skills = list_skills_used(self._runtime.journal, run.id, listed)
        for key in (*(f"skill:{name}" for name in skills), f"agent:{run.contract.agent}"):
            if key in known:
                return known[key]
        raise UsageError(f"Run {run.id} used no skill or agent that can have cases here. Name one with --to.")

    async def add_case(
        self, run: str | Run, *, to: str | None = None, expected: str | None = None, fault: str = ""
    ) -> tuple[Subject, Proposal]:
        """Make a case of a run. Later answers must match its answer or `expected`, or must avoid its `fault`."""
        runtime = self._runtime
        runtime.owner_only()
        source = runtime.records.get(runtime.records.id_of(run))
        subject = subjects.find_by_name(runtime.layout, to) if to else self._subject_for(source)
        earlier = runtime.records.get(source.previous) if source.previous else None
        events = runtime.journal.events(source.id)
        case = cases_from_runs.case_from_run(runtime.layout, runtime.history, events, earlier, expected, fault)
        path, old, new = cases_from_runs.with_case(subject, case)
        if old == new:
            raise UsageError(f"Run {source.id} is a case of {subject.name} already.")
        why = f"You made run {source.id} a case."
        proposal = await self._propose(ADD_CASE, {real(path): (old, new)}, Trust.HIGH, why, source)
        return subject, runtime.patches.accept(proposal.id)

    async def judge(self, run: str | Run | None, good: bool, why: str = "") -> str:
        """Record the owner's /good or /bad, and return what to tell them."""
        runtime = self._runtime
        runtime.owner_only()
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
        text = f"Noted, and kept as a case of {subject.name} (patch {proposal.id})."
        foreign_skill = next(list_skills_used(runtime.journal, verdict.run, ()), None)
        if foreign_skill and subject.kind == "agent":
            text += f" The skill {foreign_skill} is not the workspace's own, so it can have no cases."
        return text

    def advice(self) -> list[str]:
        """List what has got worse, what has had trouble, and what could become a skill."""
        return self._usage_history().advice()

    def health(self, days: int = 30) -> list[Measure]:
        return compute_measures(self._usage_history(), days)

    def health_and_advice(self, days: int = 30) -> tuple[list[Measure], list[str]]:
        """Return both `health` and `advice`, reading the runs only once."""
        history = self._usage_history()
        return compute_measures(history, days), history.advice()

    async def tidy(self, *, propose: bool = True) -> list[lint.LintFinding]:
        """Find problems in the skills and agents, and propose patches for those that can be fixed."""
        findings = list(lint.Linter(self._usage_history(), self._runtime.settings.evolve.tokens).findings())
        if propose and any(finding.files for finding in findings):
            await self._run_without_model("remit tidy", lambda context: lint.propose(context, findings))
        return findings

    async def design(self, text: str, **options: Unpack[Options]) -> Proposal:
        """Have a model design agents, skills and triggers, as one patch for the owner to accept."""
        run = await draft(self._runtime, self._folder, "design", text, self._run_options(options))
        root = self._runtime.layout.root
        files: dict[Path, Sides] = {real(root / name): (None, data) for name, data in design_files(run.value).items()}
        return await self._propose("remit design", files, run.trust, f"The owner asked for: {text}", run)
