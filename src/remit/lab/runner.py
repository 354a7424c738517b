"""Run an experiment: every cell for every model and seed, each once, under one cap."""

import difflib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from remit.api.experiments import Sponsor
from remit.api.workspace import PathLike, Workspace
from remit.core.base import digest, fingerprint
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.core.model import Model, Usage
from remit.core.updates import Listener, Notice, Progress, ignore
from remit.engine.stop import together
from remit.guard.sandbox import sandbox
from remit.lab import registry, report, statistics
from remit.lab.experiment import Cell, Experiment, Labels, Sample, Setup
from remit.lab.fixture import Cut, Rig, Subject, merged
from remit.lab.results import Findings, Player
from remit.lab.workspace import grounds
from remit.models.endpoints import EMBEDDED, SCRIPTED
from remit.models.local.embedder import weights_of
from remit.models.scripted import ScriptedModel, no_model
from remit.store.config.settings import Settings
from remit.store.formats import forms
from remit.store.fs.files import at_home, stamp

TUNING = ("lens", "memory", "delegation", "search", "limits")
FOLDER = Path("work", "lab")


@dataclass(frozen=True)
class _Cast:
    player: Player
    model: Model
    paid: bool = True

    def subject(self, sponsor: Sponsor) -> Subject:
        return Subject(self.model, sponsor if self.paid else None)


def _cast(workspace: Workspace, experiment: Experiment, choice: str | Model | None) -> _Cast:
    provider, _, part = choice.partition(":") if isinstance(choice, str) else ("", "", "")
    if provider == SCRIPTED and not at_home(part).is_file():
        if not (script := experiment.scripts.get(part := part or next(iter(experiment.scripts)))):
            raise UsageError(f'{experiment.name} has no script "{part}". It has: {", ".join(experiment.scripts)}.')
        model = ScriptedModel(script, name=f"{SCRIPTED}:{part}", keeps_views=False)
        return _Cast(Player(name=model.name, kind="scripted"), model, paid=False)
    found = workspace._studies.model(choice)
    scripted = isinstance(choice, ScriptedModel) or found.name.startswith(f"{SCRIPTED}:")
    return _Cast(Player(name=found.name, kind="scripted" if scripted else "real"), found)


def _tuning(owners: Settings, changes: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    tables: dict[str, dict[str, Any]] = {}
    for key, value in changes.items():
        section, _, name = key.partition(".")
        if section not in TUNING or not name:
            raise UsageError(f'"{key}" cannot be set. An experiment takes the keys under {", ".join(TUNING)}.')
        if name not in (known := type(getattr(owners, section)).model_fields):
            near = difflib.get_close_matches(name, known, n=1)
            raise UsageError(f'There is no setting "{key}".' + "".join(f' Did you mean "{section}.{e}"?' for e in near))
        tables.setdefault(section, {})[name] = value
    own = owners.model_dump(mode="json", include={*TUNING, "sandbox"}, exclude_defaults=True)
    forms.filled(Settings, tuned := merged(own, tables))
    return tuned


def _cells(experiment: Experiment, setups: Sequence[Setup], only: Mapping[str, list[str]]) -> list[tuple[int, Cell]]:
    cells = [(setup.seed, cell) for setup in setups for cell in experiment.cells(setup)]
    for name, wanted in only.items():
        known = list(dict.fromkeys(str(cell.labels[name]) for _, cell in cells if name in cell.labels))
        if not known:
            names = dict.fromkeys(each for _, cell in cells for each in cell.labels)
            raise UsageError(f'{experiment.name} has no "{name}" to choose by. It has: {", ".join(names) or "none"}.')
        if unknown := [each for each in wanted if each not in known]:
            raise UsageError(f'There is no {name} "{unknown[0]}". There are: {", ".join(known[:20])}.')
    chosen = [
        (seed, cell)
        for seed, cell in cells
        if all(str(cell.labels[name]) in wanted for name, wanted in only.items() if name in cell.labels)
    ]
    if not chosen:
        raise UsageError("No part of the experiment has all of those.")
    if (confined := next((cell for _, cell in chosen if cell.sandboxed), None)) and (why := sandbox.missing()):
        part = "".join(f" {name}={value}" for name, value in list(confined.labels.items())[:1])
        raise UsageError(f"{experiment.name}{part} runs what a model wrote, and needs a sandbox for that. {why}")
    return chosen


def _vetted(experiment: Experiment, size: int, seeds: Sequence[int], data: Path | None, *, adapted: bool) -> None:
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
    """Like `remit lab run`: the findings, and the folder that has them with their report.

    If a cap or an outage stops it, the findings say so, and the same call goes on from there.
    """
    design, studies, source = registry.named(name), workspace._studies, at_home(data).resolve() if data else None
    size, seeds = design.size if size is None else size, list(dict.fromkeys(seeds))
    _vetted(design, size, seeds, source, adapted=bool(command or judge))
    wanted = {label: [str(each) for each in values] for label, values in (only or {}).items()}
    cells = _cells(design, [Setup(size, seed, source) for seed in seeds], wanted)
    tuning = _tuning(studies.settings, settings or {})
    choices: Sequence[str | Model | None] = [*models] or [workspace.model] * (not command)
    casts = list({(cast := _cast(workspace, design, each)).player.name: cast for each in choices}.values())
    casts += [_Cast(Player(name=" ".join(command), kind="command"), no_model(), paid=False)] * bool(command)
    referee = _cast(workspace, design, judge) if judge else None
    parts = {
        fingerprint(labels := {"model": cast.player.name, "seed": seed, **cell.labels})[:12]: (cast, cell, labels)
        for cast in casts
        for seed, cell in cells
    }
    for each in (each for each in casts if each.paid and each.model.cost(Usage(input_tokens=1)) is None):
        on(Notice(f"{each.player.name} has no price, so only caps in tokens hold it. Give it one under [prices]."))
    if out:
        try:
            at_home(out).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"{out} is a file, or cannot be made a folder for the results ({error.strerror})."
            ) from error
    one_at_a_time = design.timed or any(each.player.name.startswith(EMBEDDED) for each in casts)

    async def work(sponsor: Sponsor) -> None:
        place, done = _place(workspace, sponsor.context.run.id), set(studies.measured(sponsor.context.run.id))

        def tell() -> None:
            on(Progress(name, len(done), len(parts)))

        async def measure(key: str, cast: _Cast, cell: Cell, labels: Labels) -> None:
            adapter = tuple(command) * (cast.player.kind == "command")
            rig = Rig(
                place / key, cast.subject(sponsor), tuning, referee.subject(sponsor) if referee else None, adapter
            )
            rig.place.mkdir(parents=True, exist_ok=True)
            samples = [each.model_copy(update={"labels": labels | each.labels}) for each in await cell.work(rig)]
            sponsor.keep(key, tuple(each.model_dump(mode="json", exclude_none=True) for each in samples))
            done.add(key)
            tell()
            if not keep:
                shutil.rmtree(rig.place, ignore_errors=True)

        tell()
        place.mkdir(parents=True, exist_ok=True, mode=0o700)
        waiting = (partial(measure, key, *part) for key, part in parts.items() if key not in done)
        try:
            await together(waiting, jobs or (1 if one_at_a_time else studies.settings.evolve.jobs))
        except Cut as cut:
            raise cut.cause from None
        if not keep:
            shutil.rmtree(place, ignore_errors=True)

    same = [list(parts), size, tuning, list(_stamps(source)), referee and referee.player.name]
    run = await studies.conduct(name, same, work, limits=limits or {})
    measured = studies.measured(run.id)
    samples = [Sample.model_validate(each) for key in parts for each in measured.get(key, ())]
    findings = Findings(
        experiment=name,
        question=design.question,
        method=design.method,
        run=run.id,
        time=run.updated,
        version=version("remit"),
        models=[each.player for each in casts],
        judge=referee.player if referee else None,
        size=size,
        unit=design.unit,
        seeds=seeds,
        data=source.name if source else None,
        only=wanted,
        settings=tuning,
        search="words and meaning" if weights_of(Settings.model_validate(tuning).search.model) else "words",
        parts=(len(measured), len(parts)),
        stopped=None if run.status is Status.DONE else run.reason,
        halted=run.status is Status.HALTED,
        usage=run.usage,
        tables=statistics.tables(design, samples),
        samples=samples,
    )
    folder = at_home(out) if out else workspace.path / FOLDER / f"{name}-{run.id}"
    report.write(findings, folder)
    return findings, folder


def _place(workspace: Workspace, run: str) -> Path:
    """A run's id is made from its options, so other workspaces have it too, and so had any that stood here before."""
    return grounds() / f"{run}-{digest(f'{workspace.path} {workspace.get(run).started}')[:6]}"


def kept_in(workspace: Workspace, findings: Findings) -> Path:
    """Where the throw-away workspaces are, if they were kept."""
    return _place(workspace, findings.run)


def _stamps(source: Path | None) -> Iterator[str]:
    """Other data makes another experiment."""
    for path in sorted(source.rglob("*")) if source and source.is_dir() else filter(None, [source]):
        if path.is_file() and path.suffix != ".pyc":
            yield f"{path} {stamp(path.stat())}"
