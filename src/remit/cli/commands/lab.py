"""`remit lab`."""

import os
import shlex
import tomllib
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from remit.api import owner_named_files
from remit.cli import exit_status
from remit.cli.options import NO_FLAGS, Count, Jobs, WorkspaceFlags
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import current_folder, print_error, print_json, print_table, run_blocking, say
from remit.core.errors import UsageError
from remit.present import wording

app = App(name="lab", help="Run experiments on the real runtime, to compare models and settings.")
LONGEST_TABLE = 24  # rows; a longer one is left to the report


@app.default
@app.command(name="list")
def list_experiments(name: str | None = None, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List the experiments, or describe one."""
    from remit.lab import registry

    experiments = [registry.find_experiment(name)] if name else list(registry.EXPERIMENTS.values())
    if flags.json:
        keys = ("name", "question", "method", "size", "unit", "data")
        print_json(
            [
                {key: getattr(experiment, key) for key in keys} | {"scripts": list(experiment.scripts)}
                for experiment in experiments
            ]
        )
    elif not name:
        print_table(
            ("experiment", "question"),
            ((experiment.name, experiment.question) for experiment in experiments),
            wrap=True,
        )
    else:
        [experiment] = experiments
        say(experiment.question, "bold")
        say(f"{experiment.method}\n\n--size: {experiment.unit}, by default {experiment.size}")
        for label, values in registry.choices(experiment).items():
            more = ",..." if len(values) > 12 else ""
            say(f"--only {label}={','.join(values[:12])}{more}")
        if experiment.data:
            say(f"--data: {experiment.data}")
        say(f"--model scripted:{'|'.join(experiment.scripts)}")


def _parse_pairs(flag: str, given: list[str] | None) -> list[tuple[str, str]]:
    pairs = []
    for text in given or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise UsageError(f'{flag} takes NAME=VALUE, not "{text}".')
        pairs.append((name.strip(), value.strip()))
    return pairs


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _split_command(command: str | None) -> list[str]:
    """Split a command into words. It will run in other folders, so relative paths of files are made absolute."""
    try:
        if os.name == "nt":
            words = [word.strip('"') for word in shlex.split(command or "", posix=False)]
        else:
            words = shlex.split(command or "")
    except ValueError as error:
        raise UsageError(f"--command cannot be split into words: {error}.") from error
    return list(map(_absolute_if_file, words))


def _absolute_if_file(word: str) -> str:
    path = current_folder() / word
    looks_like_a_path = "." in word or "/" in word
    return str(path) if looks_like_a_path and os.path.isfile(path) else word  # noqa: PTH113 (it never raises)


@app.command
def run(
    name: str,
    /,
    *,
    model: Annotated[list[str] | None, Parameter(alias="-m")] = None,
    size: Count | None = None,
    seeds: Count | None = None,
    seed: int = 0,
    only: list[str] | None = None,
    settings: Annotated[list[str] | None, Parameter(name="--set")] = None,
    data: Path | None = None,
    command: str | None = None,
    judge: str | None = None,
    jobs: Jobs | None = None,
    out: Path | None = None,
    keep: bool = False,
    max_usd: float | None = None,
    max_tokens: int | None = None,
    flags: WorkspaceFlags = NO_FLAGS,
) -> int:
    """Run an experiment in temporary workspaces. If it is stopped or hits a limit, the same command resumes it.

    Args:
        model: A model to compare. Repeat it for more. "scripted" is free, and only tests the setup.
        size: How many tasks. `remit lab NAME` shows the default.
        seeds: Repeat the experiment with this many sets of tasks.
        seed: The first random seed.
        only: Run only a part, such as arm=bounded,eager.
        settings: Try a setting, such as lens.skills=5.
        data: Your own file or folder, for an experiment that takes one.
        command: For lhab: another runtime to score. It gets each request on standard input.
        judge: For lhab: a model that also judges the final work.
        jobs: How many parts to run at a time.
        out: The folder for the results. Default: a new one in work/lab/.
        keep: Keep the temporary workspaces, to look at their runs.
        max_usd: The most dollars to spend, counting every time that it was resumed. Default: 2.
        max_tokens: The most tokens to use, counted in the same way. Default: 5 million.
    """
    from remit.lab import report, runner

    workspace = flags.open()
    chosen: dict[str, list[str]] = {}
    for label, values in _parse_pairs("--only", only):
        chosen.setdefault(label, []).extend(value.strip() for value in values.split(","))
    with Display(json=True) as display:
        work = runner.experiment(
            workspace,
            name,
            models=model or (),
            seeds=range(seed, seed + (seeds or 1)),
            size=size,
            only=chosen,
            settings={key: _parse_value(value) for key, value in _parse_pairs("--set", settings)},
            data=owner_named_files.locate(data, current_folder()) if data else None,
            command=_split_command(command),
            judge=judge,
            jobs=jobs,
            out=owner_named_files.locate(out, current_folder()) if out else None,
            keep=keep,
            limits={unit: cap for unit, cap in (("usd", max_usd), ("tokens", max_tokens)) if cap is not None},
            on=display,
        )
        results, folder = run_blocking(work)
    if flags.json:
        print_json(results.model_dump(mode="json", exclude={"samples"}) | {"folder": str(folder)})
    else:
        for table in results.tables:
            if table.along and len(table.rows) > LONGEST_TABLE:
                continue
            say(table.title, "bold")
            print_table(table.header, map(table.cells, table.rows))
            say("".join(f"{remark}\n" for remark in table.remarks), "dim")
        say("\n".join(map(str, results.models)), "bold")
        say(
            f"In brackets are 95% intervals. Paid for: {wording.format_usage(results.usage)}\n{folder / report.PAGE}",
            "dim",
        )
    if keep:
        say(f"Its workspaces are in {runner.kept_workspaces_folder(workspace, results)}.", "dim", stderr=True)
    if results.stopped:
        more = " with a higher --max-usd or --max-tokens" if results.halted else ""
        print_error(
            f"{results.stopped} {results.parts[0]} of {results.parts[1]} parts are done. "
            f"The same command{more} goes on."
        )
    return exit_status.HALTED if results.halted else exit_status.failed_if(results.stopped)


@app.command
def kappa(results: Path, labels: Path, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Measure how well a model's verdicts agree with your own labels.

    Args:
        results: An experiment's folder, or its results.json.
        labels: Its to-label.csv, with yes or no in the column `label`.
    """
    from remit.lab.experiments.agreement import measure_agreement

    rows = measure_agreement(
        owner_named_files.locate(results, current_folder()), owner_named_files.locate(labels, current_folder())
    )
    if flags.json:
        print_json([row.model_dump(mode="json") for row in rows])
        return
    for row in rows:
        say(f"{row.judge}, on {row.judging}" if row.judging else f"{row.judge}", "bold")
        if row.kappa is None or not row.interval:
            say("Kappa is undefined: every verdict and every label is the same.")
        else:
            say(f"Kappa is {row.kappa:.2f} (95% interval {row.interval[0]:.2f} to {row.interval[1]:.2f}).")
        say(
            f"They agree on {row.agreed} of {row.labelled}. The model said yes to {row.too_lenient} of your noes, "
            f"and no to {row.too_strict} of your yeses. {row.unlabelled} have no label."
        )
