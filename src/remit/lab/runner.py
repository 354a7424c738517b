"""Run an experiment: every cell for every model and seed, each once, under one cap."""

import difflib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from remit.api.lab_experiments import Sponsor
from remit.api.workspace import PathLike, Workspace
from remit.core.base import digest, fingerprint
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.core.model import Model, Usage
from remit.core.updates import Listener, Notice, Progress, ignore
from remit.engine.spending import OverBudget
from remit.engine.stop import run_together
from remit.guard.sandbox import sandbox
from remit.lab import registry, report, statistics
from remit.lab.experiment import Cell, Experiment, Labels, Sample, Setup
from remit.lab.fixture import Interruption, Rig, SponsoredModel, merge_settings
from remit.lab.results import Findings, Player
from remit.lab.workspace import scratch_root
from remit.models.endpoints import EMBEDDED, SCRIPTED
from remit.models.local.embedder import find_weights
from remit.models.scripted import ScriptedModel, no_model
from remit.store.config.settings import Settings
from remit.store.formats import forms
from remit.store.fs.files import expand_home, stamp

TUNABLE_SECTIONS = ("lens", "memory", "delegation", "search", "limits")
FOLDER = Path("work", "lab")


@dataclass(frozen=True)
class _Participant:
    """A model that takes part. The lab's own scripts are not `paid` for."""

    player: Player
    model: Model
    paid: bool = True

    def for_sponsor(self, sponsor: Sponsor) -> SponsoredModel:
        return SponsoredModel(self.model, sponsor if self.paid else None)


def _make_participant(workspace: Workspace, experiment: Experiment, choice: str | Model | None) -> _Participant:
    """Resolve a choice of model. `scripted:NAME` is one of the experiment's own scripts, unless NAME is a file."""
    provider, _, name = choice.partition(":") if isinstance(choice, str) else ("", "", "")
    if provider == SCRIPTED and not expand_home(name).is_file():
        name = name or next(iter(experiment.scripts))
        if name not in experiment.scripts:
            raise UsageError(f'{experiment.name} has no script "{name}". It has: {", ".join(experiment.scripts)}.')
        script = ScriptedModel(experiment.scripts[name], name=f"{SCRIPTED}:{name}", keeps_views=False)
        return _Participant(Player(name=script.name, kind="scripted"), script, paid=False)
    model = workspace._studies.model(choice)
    is_scripted = isinstance(choice, ScriptedModel) or model.name.startswith(f"{SCRIPTED}:")
    return _Participant(Player(name=model.name, kind="scripted" if is_scripted else "real"), model)


def _make_participants(
    workspace: Workspace, experiment: Experiment, models: Sequence[str | Model], command: Sequence[str]
) -> list[_Participant]:
    """Return the models, each once, and then the command. With neither, return the workspace's own model."""
    choices: Sequence[str | Model | None] = models if models or command else [workspace.model]
    resolved = [_make_participant(workspace, experiment, choice) for choice in choices]
    participants = list({participant.player.name: participant for participant in resolved}.values())
    if command:
        participants.append(_Participant(Player(name=" ".join(command), kind="command"), no_model(), paid=False))
    return participants


def _tuned_settings(owners: Settings, changes: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the owner's settings that an experiment takes over, with the changes applied."""
    tables: dict[str, dict[str, Any]] = {}
    for key, value in changes.items():
        section, _, name = key.partition(".")
        if section not in TUNABLE_SECTIONS or not name:
            raise UsageError(
                f'"{key}" cannot be set. An experiment takes the keys under {", ".join(TUNABLE_SECTIONS)}.'
            )
        known = type(getattr(owners, section)).model_fields
        if name not in known:
            similar = difflib.get_close_matches(name, known, n=1)
            suggestion = f' Did you mean "{section}.{similar[0]}"?' if similar else ""
            raise UsageError(f'There is no setting "{key}".{suggestion}')
        tables.setdefault(section, {})[name] = value
    own = owners.model_dump(mode="json", include={*TUNABLE_SECTIONS, "sandbox"}, exclude_defaults=True)
    tuned = merge_settings(own, tables)
    forms.validate(Settings, tuned)  # only to validate them
    return tuned


def _choose_cells(
    experiment: Experiment, setups: Sequence[Setup], only: Mapping[str, list[str]]
) -> list[tuple[int, Cell]]:
    """Return the cells that match `only`, each with its seed."""
    cells = [(setup.seed, cell) for setup in setups for cell in experiment.cells(setup)]
    for name, wanted in only.items():
        known = list(dict.fromkeys(str(cell.labels[name]) for _, cell in cells if name in cell.labels))
        if not known:
            names = dict.fromkeys(label for _, cell in cells for label in cell.labels)
            raise UsageError(f'{experiment.name} has no "{name}" to choose by. It has: {", ".join(names) or "none"}.')
        unknown = [value for value in wanted if value not in known]
        if unknown:
            raise UsageError(f'There is no {name} "{unknown[0]}". There are: {", ".join(known[:20])}.')
    chosen = [
        (seed, cell)
        for seed, cell in cells
        if all(str(cell.labels[name]) in wanted for name, wanted in only.items() if name in cell.labels)
    ]
    if not chosen:
        raise UsageError("No part of the experiment has all of those.")
    _require_sandbox(experiment, [cell for _, cell in chosen])
    return chosen


def _require_sandbox(experiment: Experiment, cells: list[Cell]) -> None:
    sandboxed = [cell for cell in cells if cell.sandboxed]
    problem = sandbox.why_unavailable() if sandboxed else None
    if problem:
        first_label = "".join(f" {name}={value}" for name, value in list(sandboxed[0].labels.items())[:1])
        raise UsageError(
            f"{experiment.name}{first_label} runs what a model wrote, and needs a sandbox for that. {problem}"
        )


def _make_output_folder(out: PathLike) -> None:
    try:
        expand_home(out).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"{out} is a file, or cannot be made a folder for the results ({error.strerror}).") from error


def _validate_options(
    experiment: Experiment, size: int, seeds: Sequence[int], data: Path | None, *, adapted: bool
) -> None:
    if size < 1 or not seeds:
        raise UsageError("An experiment needs a size of at least 1, and a seed.")
    if data and not experiment.data:
        raise UsageError(f"{experiment.name} makes its own tasks, and takes no data.")
    if data and not data.exists():
        raise UsageError(f"{data} does not exist. {experiment.name} takes {experiment.data}.")
    if adapted and not experiment.adaptable:
        raise UsageError(f"{experiment.name} takes no command and no judge.")


async def experiment(
    workspace: Workspace,
    name: str,
    *,
    models: Sequence[str | Model] = (),
    seeds: Sequence[int] = (0,),
    size: int | None = None,
    only: Mapping[str, Sequence[object]] | None = None,
    settings: Mapping[str, Any] | None = None,
    data: PathLike | None = None,
    command: Sequence[str] = (),
    judge: str | Model | None = None,
    jobs: int | None = None,
    out: PathLike | None = None,
    keep: bool = False,
    limits: Mapping[str, float] | None = None,
    on: Listener = ignore,
) -> tuple[Findings, Path]:
    """Run an experiment, as `remit lab run` does. Return the findings, and the folder with their report.

    If a cap or an outage stops it, the findings say so, and the same call resumes from there.
    """
    design = registry.find_experiment(name)
    studies = workspace._studies
    source = expand_home(data).resolve() if data else None
    if size is None:
        size = design.size
    seeds = list(dict.fromkeys(seeds))
    _validate_options(design, size, seeds, source, adapted=bool(command or judge))
    wanted = {label: [str(value) for value in values] for label, values in (only or {}).items()}
    cells = _choose_cells(design, [Setup(size, seed, source) for seed in seeds], wanted)
    tuning = _tuned_settings(studies.settings, settings or {})
    participants = _make_participants(workspace, design, models, command)
    referee = _make_participant(workspace, design, judge) if judge else None
    parts = {}
    for participant in participants:
        for seed, cell in cells:
            labels: Labels = {"model": participant.player.name, "seed": seed, **cell.labels}
            parts[fingerprint(labels)[:12]] = (participant, cell, labels)
        if participant.paid and participant.model.cost(Usage(input_tokens=1)) is None:
            on(
                Notice(
                    f"{participant.player.name} has no price, so only token caps can limit it. "
                    "Give it one under [prices]."
                )
            )
    if out:
        _make_output_folder(out)
    one_at_a_time = design.timed or any(participant.player.name.startswith(EMBEDDED) for participant in participants)

    async def work(sponsor: Sponsor) -> None:
        scratch = _scratch_folder(workspace, sponsor.context.run.id)
        done = set(studies.measured(sponsor.context.run.id))
        over_budget: list[OverBudget] = []

        async def measure(key: str, participant: _Participant, cell: Cell, labels: Labels) -> None:
            rig = Rig(
                scratch / key,
                participant.for_sponsor(sponsor),
                tuning,
                referee.for_sponsor(sponsor) if referee else None,
                tuple(command) if participant.player.kind == "command" else (),
            )
            rig.folder.mkdir(parents=True, exist_ok=True)
            samples = [sample.model_copy(update={"labels": labels | sample.labels}) for sample in await cell.work(rig)]
            sponsor.keep(key, tuple(sample.model_dump(mode="json", exclude_none=True) for sample in samples))
            done.add(key)
            on(Progress(name, len(done), len(parts)))
            if not keep:
                shutil.rmtree(rig.folder, ignore_errors=True)

        async def measure_within_budget(key: str) -> None:
            """Leave the other parts to meet the cap themselves. A call that is cancelled is paid for twice."""
            if over_budget:
                return
            try:
                await measure(key, *parts[key])
            except Interruption as interruption:
                if not isinstance(interruption.cause, OverBudget):
                    raise
                over_budget.append(interruption.cause)

        on(Progress(name, len(done), len(parts)))
        scratch.mkdir(parents=True, exist_ok=True, mode=0o700)
        waiting = (partial(measure_within_budget, key) for key in parts if key not in done)
        try:
            await run_together(waiting, jobs or (1 if one_at_a_time else studies.settings.evolve.jobs))
        except Interruption as interruption:
            raise interruption.cause from None
        if over_budget:
            raise over_budget[0]
        if not keep:
            shutil.rmtree(scratch, ignore_errors=True)

    # A call with the same identity resumes the same run.
    identity = [list(parts), size, tuning, list(_data_stamps(source)), referee.player.name if referee else None]
    run = await studies.conduct(name, identity, work, limits=limits or {})
    measured = studies.measured(run.id)
    samples = [Sample.model_validate(dumped) for key in parts for dumped in measured.get(key, ())]
    findings = Findings(
        experiment=name,
        question=design.question,
        method=design.method,
        run=run.id,
        time=run.updated,
        version=version("remit"),
        models=[participant.player for participant in participants],
        judge=referee.player if referee else None,
        size=size,
        unit=design.unit,
        seeds=seeds,
        data=source.name if source else None,
        only=wanted,
        settings=tuning,
        search="words and meaning" if find_weights(Settings.model_validate(tuning).search.model) else "words",
        parts=(len(measured), len(parts)),
        stopped=None if run.status is Status.DONE else run.reason,
        halted=run.status is Status.HALTED,
        usage=run.usage,
        tables=statistics.build_tables(design, samples),
        samples=samples,
    )
    folder = expand_home(out) if out else workspace.path / FOLDER / f"{name}-{run.id}"
    report.write(findings, folder)
    return findings, folder


def _scratch_folder(workspace: Workspace, run: str) -> Path:
    """Return the folder for a run's throw-away workspaces.

    A run's id is made from its options, so it is not unique. The name also hashes the workspace and the time.
    """
    origin = f"{workspace.path} {workspace.get(run).started}"
    return scratch_root() / f"{run}-{digest(origin)[:6]}"


def kept_workspaces_folder(workspace: Workspace, findings: Findings) -> Path:
    """Return where the throw-away workspaces are, if they were kept."""
    return _scratch_folder(workspace, findings.run)


def _data_stamps(source: Path | None) -> Iterator[str]:
    """Yield a stamp for each file of the data, so that changed data starts a new run."""
    if not source:
        return
    paths = sorted(source.rglob("*")) if source.is_dir() else [source]
    for path in paths:
        if path.is_file() and path.suffix != ".pyc":
            yield f"{path} {stamp(path.stat())}"
