"""`remit eval`, `evolve` and `cases`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter, validators

from remit.api import owner_named_files
from remit.api.types import Evaluation, Split, Suite
from remit.api.workspace import Workspace
from remit.cli import exit_status
from remit.cli.options import NO_FLAGS, NO_RUN_FLAGS, Count, Jobs, RunFlags, WorkspaceFlags
from remit.cli.ui.live import Display
from remit.cli.ui.prompts import print_preview
from remit.cli.ui.terminal import current_folder, print_json, print_table, run_blocking, say
from remit.core.formatting import counted, one_line
from remit.present import wording

cases = App(name="cases", help="List, add or import the test cases of skills and agents.")


def _print_suites(workspace: Workspace, suites: list[Suite], flags: WorkspaceFlags, *, each_case: bool) -> None:
    splits = [(suite, workspace.tending.split_cases(suite)) for suite in suites]
    rows = []
    for suite, split in splits:
        for part in ("train", "validation", "test"):
            rows += [(suite.subject.key, part, case) for case in getattr(split, part)]
    if flags.json:
        print_json([case.model_dump(mode="json") | {"subject": key, "split": part} for key, part, case in rows])
        return
    if not rows:
        advice = "/good and /bad in a chat make one, and `remit cases import` takes a file."
        say(f"There are no cases. {advice}", stderr=True)
        return
    if each_case:
        lines = [
            (case.name, part, one_line(case.expected or "(checks)", 30), one_line(case.input)) for _, part, case in rows
        ]
        print_table(("case", "split", "expected", "input"), lines)
    for suite, split in splits:
        repeats = f" {suite.repeated} more were there twice." if suite.repeated else ""
        say(f"{suite.subject.name} has {counted(len(suite.cases), 'case')}: {split}.{repeats}")


@cases.default
@cases.command(name="list")
def list_cases(name: str | None = None, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Count the cases of each skill and agent, or list those of one."""
    workspace = flags.open()
    _print_suites(workspace, workspace.tending.cases(name), flags, each_case=bool(name))


@cases.command
def add(
    run: str, /, *, to: str | None = None, expect: str | None = None, fault: str = "", flags: WorkspaceFlags = NO_FLAGS
) -> None:
    """Turn a run into a test case. Later answers are compared with its answer.

    Args:
        to: The skill or agent that gets the case. Default: the one that the run used.
        expect: The answer that the run should have given.
        fault: What was wrong with the run's answer.
    """
    subject, proposal = run_blocking(flags.open().tending.add_case(run, to=to, expected=expect, fault=fault))
    text = f"It is a case of {subject.name}, in {proposal.patch.target} (patch {proposal.id})."
    flags.report({"subject": subject.key, "patch": proposal.id}, text)


@cases.command(name="import")
def import_file(name: str, file: Path, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Copy a JSONL or CSV file of cases to a skill or an agent."""
    workspace = flags.open()
    _print_suites(workspace, [workspace.tending.import_cases(name, current_folder() / file)], flags, each_case=False)


def _as_json(evaluation: Evaluation) -> dict[str, Any]:
    rows = [{"case": case.name, **result.model_dump(mode="json", exclude={"key"})} for case, result in evaluation.rows]
    against = evaluation.comparison and dict(
        zip(("without", "won", "lost", "chance"), evaluation.comparison, strict=True)
    )
    summary = {
        "subject": evaluation.suite.subject.key,
        "run": evaluation.run,
        "score": evaluation.score,
        "interval": evaluation.interval,
    }
    return summary | {"usage": evaluation.usage.model_dump(), "against": against, "cases": rows}


def _print_evaluation(evaluation: Evaluation) -> None:
    rows = []
    for position, (case, trial) in enumerate(evaluation.rows):
        gain = trial.score - evaluation.without[position].score if evaluation.without else 0
        result = "pass" if trial.score == 1 else "FAIL"
        if gain:
            result = "won" if gain > 0 else "LOST"
        why = f"{one_line(trial.answer, 40)!r}, not {case.expected!r}" if "expected" in trial.why else trial.why
        rows.append((case.name, result, one_line(case.input, 40), one_line(why, 200)))
    print_table(("case", "result", "input", "why"), rows)
    low, high = evaluation.interval
    count = counted(len(rows), "case")
    say(
        f"{evaluation.score:.0%} of {count} (95% interval {low:.0%} to {high:.0%}) · "
        f"{wording.format_usage(evaluation.usage)}",
        "bold",
    )
    if evaluation.comparison:
        without, won, lost, chance = evaluation.comparison
        luck = f" The chance of such a difference by luck is {chance:.2g}." if won != lost else ""
        say(f"Without the patch: {without:.0%}. It wins {won} and loses {lost}.{luck}")


def evaluate(
    name: str | None = None,
    /,
    *,
    against: str | None = None,
    split: Split | None = None,
    junit: Path | None = None,
    at_least: Annotated[float | None, Parameter(validator=validators.Number(gte=0, lte=100))] = None,
    jobs: Jobs | None = None,
    flags: WorkspaceFlags = NO_FLAGS,
    run_flags: RunFlags = NO_RUN_FLAGS,
) -> int:
    """Run the test cases of a skill or an agent, in a temporary copy of the workspace.

    Args:
        against: A patch to compare. Each case is run without it and with it.
        split: Run only this part of the cases.
        junit: Also write the results to this file, as JUnit XML.
        at_least: Exit with 1 if the score is below this percentage. Default: 100, or the score without the patch.
        jobs: How many cases to run at a time.
    """
    with Display(json=True) as display:
        options = run_flags.options(display)
        evaluation = run_blocking(
            flags.open().evolution.evaluate(name, against=against, split=split, jobs=jobs, **options)
        )
    if flags.json:
        print_json(_as_json(evaluation))
    else:
        _print_evaluation(evaluation)
    if junit:
        owner_named_files.save(current_folder() / junit, evaluation.junit())
    pass_mark = evaluation.comparison[0] if evaluation.comparison else 1
    if at_least is not None:
        pass_mark = at_least / 100
    return exit_status.failed_if(evaluation.score < pass_mark - 1e-9)


def evolve(
    name: str | None = None,
    /,
    *,
    proposer: str | None = None,
    description: bool = False,
    population: int = 0,
    epochs: Count | None = None,
    review: bool = False,
    seed: int = 0,
    jobs: Jobs | None = None,
    flags: WorkspaceFlags = NO_FLAGS,
    run_flags: RunFlags = NO_RUN_FLAGS,
) -> None:
    """Improve a skill or an agent, using its test cases. With no name, list what could be improved.

    Args:
        proposer: The model that suggests edits; or "examples", which needs no model.
        description: Tune the skill's description, so that search finds it for the requests in its cases.
        population: Also breed this many versions.
        epochs: How many passes to make over the training cases. Default: 4.
        review: Always wait for you to accept the patch, however good its results are.
        seed: The random seed for the order of the cases.
        jobs: How many cases to run at a time.
    """
    workspace = flags.open()
    if not name:
        advice = workspace.tending.advice()
        flags.report(advice, "\n".join(advice) or "Nothing has had trouble lately.")
        return
    wishes = {"description": description, "population": population, "epochs": epochs}
    wishes |= {"review": review, "seed": seed, "jobs": jobs}
    with Display(json=True) as display:
        options = run_flags.options(display)
        result = run_blocking(workspace.evolution.evolve(name, proposer=proposer, wishes=wishes, **options))
    if flags.json:
        summary = {"subject": result.subject.key, "verdict": result.verdict, "summary": result.summary}
        record = result.record.model_dump(mode="json", exclude={"rejected"}) if result.record else {}
        print_json(summary | record | {"run": result.run.id if result.run else None, "report": result.report})
        return
    if result.record and result.record.patch:
        print_preview(workspace.oversight.patch(result.record.patch)[1], stderr=False)
    say(result.summary, "bold")
    if result.run:
        say(f"{wording.format_usage(result.run.usage)} · {result.report}", "dim")
