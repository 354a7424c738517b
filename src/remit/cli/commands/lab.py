"""`remit lab`."""

import os
import shlex
import tomllib
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from remit.cli.options import WHERE, Count, Jobs, WorkspaceFlags
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import complain, here, print_json, print_table, say, wait_for
from remit.core.errors import UsageError
from remit.present import wording
from remit.store.fs.files import at_home

app = App(name="lab", help="Run experiments on the real runtime, to compare models and settings.")
LONGEST_TABLE = 24  # rows; a longer one is left to the report


@app.default
@app.command(name="list")
def listing(name: str | None = None, /, *, where: WorkspaceFlags = WHERE) -> None:
    """List the experiments, or describe one."""
    from remit.lab import registry

    found = [registry.named(name)] if name else list(registry.EXPERIMENTS.values())
    if where.json:
        keys = ("name", "question", "method", "size", "unit", "data")
        print_json([{key: getattr(each, key) for key in keys} | {"scripts": list(each.scripts)} for each in found])
    elif not name:
        print_table(("experiment", "question"), ((each.name, each.question) for each in found), wrap=True)
    else:
        [each] = found
        say(each.question, "bold")
        say(f"{each.method}\n\n--size: {each.unit}, by default {each.size}")
        for label, values in registry.choices(each).items():
            say(f"--only {label}={','.join(values[:12])}{',...' * (len(values) > 12)}")
        say(f"--data: {each.data}\n" * bool(each.data) + f"--model scripted:{'|'.join(each.scripts)}")


def _pairs(flag: str, given: list[str] | None) -> list[tuple[str, str]]:
    if wrong := [each for each in given or () if "=" not in each]:
        raise UsageError(f'{flag} takes NAME=VALUE, not "{wrong[0]}".')
    return [(name.strip(), value.strip()) for name, _, value in (each.partition("=") for each in given or ())]


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _words(command: str | None) -> list[str]:
    """It will run in other folders, so a word that names a file here by a relative path is made absolute."""
    try:
        words = [each.strip('"') for each in shlex.split(command, posix=False)] if os.name == "nt" and command else None
        words = words or shlex.split(command or "")
    except ValueError as error:
        raise UsageError(f"--command cannot be split into words: {error}.") from error
    return [str(path) if ({".", "/"} & {*each}) and os.path.isfile(path := here() / each) else each for each in words]  # noqa: PTH113 (any word)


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
    where: WorkspaceFlags = WHERE,
) -> int:
    """Run an experiment in throw-away workspaces. After a kill or a cap, the same command goes on.

    Args:
        model: Once for each model to compare. "scripted" costs nothing, and shows only the wiring.
        size: How many tasks. `remit lab NAME` gives the default.
        seeds: Repeat it with this many sets of tasks.
        seed: The first seed.
        only: Run a part, as in arm=bounded,eager.
        settings: Try a setting, as in lens.skills=5.
        data: A file or folder of your own, for an experiment that takes one.
        command: For lhab: another runtime to score. It gets each request on standard input.
        judge: For lhab: a model that also judges the final work.
        jobs: Parts at a time.
        out: The folder for the results. By default one in work/lab/.
        keep: Keep the throw-away workspaces, to look at their runs.
        max_usd: The cap, over all sittings. By default $2.
        max_tokens: The same in tokens. By default 5 million.
    """
    from remit.lab import report, runner

    workspace, chosen = where.open(), dict[str, list[str]]()
    for label, values in _pairs("--only", only):
        chosen.setdefault(label, []).extend(each.strip() for each in values.split(","))
    with Display(json=True) as display:
        work = runner.experiment(
            workspace,
            name,
            models=model or (),
            seeds=range(seed, seed + (seeds or 1)),
            size=size,
            only=chosen,
            settings={key: _value(value) for key, value in _pairs("--set", settings)},
            data=data and here() / at_home(data),
            command=_words(command),
            judge=judge,
            jobs=jobs,
            out=out and here() / at_home(out),
            keep=keep,
            limits={unit: cap for unit, cap in (("usd", max_usd), ("tokens", max_tokens)) if cap is not None},
            on=display,
        )
        found, folder = wait_for(work)
    if where.json:
        print_json(found.model_dump(mode="json", exclude={"samples"}) | {"folder": str(folder)})
    else:
        for table in (each for each in found.tables if len(each.rows) <= LONGEST_TABLE or not each.along):
            say(table.title, "bold")
            print_table(table.header, map(table.cells, table.rows))
            say("".join(f"{each}\n" for each in table.remarks), "dim")
        say("\n".join(map(str, found.models)), "bold")
        say(f"In brackets are 95% intervals. Paid for: {wording.spent(found.usage)}\n{folder / report.PAGE}", "dim")
    if keep:
        say(f"Its workspaces are in {runner.kept_in(workspace, found)}.", "dim", stderr=True)
    if found.stopped:
        more = " with a higher --max-usd or --max-tokens" * found.halted
        complain(
            f"{found.stopped} {found.parts[0]} of {found.parts[1]} parts are done. The same command{more} goes on."
        )
    return 4 if found.halted else int(bool(found.stopped))


@app.command
def kappa(results: Path, labels: Path, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Say how far a model's verdicts agree with your labels.

    Args:
        results: An experiment's folder, or its results.json.
        labels: Its to-label.csv, with yes or no in the column `label`.
    """
    from remit.lab.experiments.agreement import agreements

    found = agreements(here() / at_home(results), here() / at_home(labels))
    if where.json:
        return print_json([each.model_dump(mode="json") for each in found])
    for each in found:
        say(f"{each.judge}" + f", on {each.judging}" * bool(each.judging), "bold")
        if each.kappa is None or not each.interval:
            say("Kappa is undefined: every verdict and every label is the same.")
        else:
            say(f"Kappa is {each.kappa:.2f} (95% interval {each.interval[0]:.2f} to {each.interval[1]:.2f}).")
        say(
            f"They agree on {each.agreed} of {each.labelled}. The model said yes to {each.too_lenient} of your noes, "
            f"and no to {each.too_strict} of your yeses. {each.unlabelled} have no label."
        )
    return None
