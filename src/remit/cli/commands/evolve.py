"""`remit eval`, `evolve` and `cases`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter, validators

from remit.api.options import Options
from remit.cli.options import HOW, WHERE, Count, Jobs, RunFlags, WorkspaceFlags
from remit.cli.ui.live import Display
from remit.cli.ui.prompts import print_preview
from remit.cli.ui.terminal import here, print_json, print_table, say, wait_for
from remit.core.formatting import counted, one_line
from remit.evolve import splits
from remit.evolve.cases import Split, Suite
from remit.evolve.evaluate import Evaluation
from remit.present import wording
from remit.store.fs.files import write_atomically

cases = App(name="cases", help="List the cases of skills and agents, make one of a run, or import a file of them.")


def _list(suites: list[Suite], where: WorkspaceFlags, *, each_case: bool) -> None:
    parts = [(suite, splits.split(suite.cases)) for suite in suites]
    rows = [
        (suite.subject.key, name, case)
        for suite, dealt in parts
        for name in ("train", "validation", "test")
        for case in getattr(dealt, name)
    ]
    if where.json:
        print_json([case.model_dump(mode="json") | {"subject": key, "split": name} for key, name, case in rows])
    elif not rows:
        say(
            "There are no cases. /good and /bad in a chat make one, and `remit cases import` takes a file.", stderr=True
        )
    else:
        if each_case:
            lines = ((c.name, name, one_line(c.expected or "(checks)", 30), one_line(c.input)) for _, name, c in rows)
            print_table(("case", "split", "expected", "input"), lines)
        for suite, dealt in parts:
            twice = f" {suite.repeated} more were there twice." * bool(suite.repeated)
            say(f"{suite.subject.name} has {counted(len(suite.cases), 'case')}: {dealt}.{twice}")


@cases.default
@cases.command(name="list")
def listing(name: str | None = None, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Count the cases of each skill and agent, or list those of one."""
    _list(where.open().tending.cases(name), where, each_case=bool(name))


@cases.command
def add(
    run: str, /, *, to: str | None = None, expect: str | None = None, fault: str = "", where: WorkspaceFlags = WHERE
) -> None:
    """Make a case of a run. Later answers are held to its answer.

    Args:
        to: The skill or agent. By default the one that the run used.
        expect: The answer that it should have given.
        fault: What was wrong with its answer.
    """
    subject, proposal = wait_for(where.open().tending.add_case(run, to=to, expected=expect, fault=fault))
    if where.json:
        return print_json({"subject": subject.key, "patch": proposal.id})
    return say(f"It is a case of {subject.name}, in {proposal.patch.target} (patch {proposal.id}).")


@cases.command(name="import")
def import_file(name: str, file: Path, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Copy a JSONL or CSV file of cases to a skill or an agent."""
    _list([where.open().tending.import_cases(name, here() / file)], where, each_case=False)


def _as_json(found: Evaluation) -> dict[str, Any]:
    rows = [{"case": c.name, **tried.model_dump(mode="json", exclude={"key"})} for c, tried in found.rows]
    compared = found.comparison and dict(zip(("without", "won", "lost", "chance"), found.comparison, strict=True))
    about = {"subject": found.suite.subject.key, "run": found.run, "score": found.score, "interval": found.interval}
    return about | {"usage": found.usage.model_dump(), "against": compared, "cases": rows}


def _print(found: Evaluation) -> None:
    rows = []
    for place, (case, tried) in enumerate(found.rows):
        moved = tried.score - found.without[place].score if found.without else 0
        result = "won" if moved > 0 else "LOST" if moved < 0 else "pass" if tried.score == 1 else "FAIL"
        why = f"{one_line(tried.answer, 40)!r}, not {case.expected!r}" if "expected" in tried.why else tried.why
        rows.append((case.name, result, one_line(case.input, 40), one_line(why, 200)))
    print_table(("case", "result", "input", "why"), rows)
    low, high = found.interval
    count = counted(len(rows), "case")
    say(f"{found.score:.0%} of {count} (95% interval {low:.0%} to {high:.0%}) · {wording.spent(found.usage)}", "bold")
    if found.comparison:
        without, won, lost, chance = found.comparison
        luck = f" The chance of such a difference by luck is {chance:.2g}." * (won != lost)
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
    where: WorkspaceFlags = WHERE,
    how: RunFlags = HOW,
) -> int:
    """Run a skill's or an agent's cases in a throw-away copy of the workspace.

    Args:
        against: A patch. Each case is run without it and with it.
        split: Only these cases.
        junit: Also write the results to this file, as JUnit XML.
        at_least: The score in per cent below which the exit status is 1. By default 100, or that without the patch.
        jobs: Cases at a time.
    """
    with Display(json=True) as display:
        options = Options(model=how.model, limits=how.limits, on=display)
        found = wait_for(where.open().evolution.evaluate(name, against=against, split=split, jobs=jobs, **options))
    print_json(_as_json(found)) if where.json else _print(found)
    if junit:
        write_atomically(here() / junit, found.junit().encode())
    least = at_least / 100 if at_least is not None else found.comparison[0] if found.comparison else 1
    return int(found.score < least - 1e-9)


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
    where: WorkspaceFlags = WHERE,
    how: RunFlags = HOW,
) -> None:
    """Improve a skill or an agent on the evidence of its cases. With no name, say what could be improved.

    Args:
        proposer: The model that suggests edits, or "examples", which needs none.
        description: Tune the skill's description, so that its cases' requests find it.
        population: Also breed this many versions.
        epochs: Passes over the cases to learn from. By default 4.
        review: Let the patch wait for you, whatever the evidence.
        seed: For the order of the cases.
        jobs: Cases at a time.
    """
    workspace = where.open()
    if not name:
        advice = workspace.tending.advice()
        return print_json(advice) if where.json else say("\n".join(advice) or "Nothing has had trouble lately.")
    wishes = {"description": description, "population": population, "epochs": epochs}
    with Display(json=True) as display:
        options = Options(model=how.model, limits=how.limits, on=display)
        wishes |= {"review": review, "seed": seed, "jobs": jobs}
        done = wait_for(workspace.evolution.evolve(name, proposer=proposer, wishes=wishes, **options))
    if where.json:
        record = done.record.model_dump(mode="json", exclude={"rejected"}) if done.record else {}
        told = {"subject": done.subject.key, "verdict": done.verdict, "summary": done.summary}
        return print_json(told | record | {"run": done.run and done.run.id, "report": done.report and str(done.report)})
    if done.record and done.record.patch:
        print_preview(workspace.oversight.patch(done.record.patch)[1], stderr=False)
    say(done.summary, "bold")
    return say(f"{wording.spent(done.run.usage)} · {done.report}", "dim") if done.run else None
