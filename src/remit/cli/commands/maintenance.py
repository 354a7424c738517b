"""`remit history`, `tidy`, `health` and `design`."""

from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import Parameter, validators

from remit.api.library_upkeep import LONGEST_HEALTH_DAYS
from remit.api.types import Origin
from remit.api.workspace import Workspace
from remit.cli.commands.agents import draft_and_show
from remit.cli.options import NO_FLAGS, NO_RUN_FLAGS, RunFlags, Words, WorkspaceFlags, join_words
from remit.cli.ui.terminal import print_json, print_table, run_blocking, say
from remit.core.formatting import one_line


def _as_json(origin: Origin) -> dict[str, Any]:
    return asdict(origin) | {"time": origin.time and origin.time.isoformat(), "trust": origin.trust.name}


def _describe_origin(workspace: Workspace, origin: Origin) -> str:
    if not origin.time:
        return origin.by
    day = workspace.oversight.local(origin.time).date()
    unseen = "" if origin.seen else ", unseen by you"
    return f"{origin.by}, {day}{unseen}: {one_line(origin.why, 300)}"


def history(path: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show why each part of a file is there, what was removed, and which changes were rejected.

    Args:
        path: A file, or the name of a skill or an agent.
    """
    workspace = flags.open()
    file, record = workspace.tending.history(path)
    if flags.json:
        parts = [{"line": part.first, "lines": part.lines} | _as_json(part.origin) for part in record.parts]
        gone = [{"line": line} | _as_json(origin) for line, origin in record.gone]
        patches = [{"id": patch.id, "status": patch.status, "why": patch.patch.hypothesis} for patch in record.patches]
        print_json({"path": str(file), "parts": parts, "gone": gone, "patches": patches})
        return
    say(str(file), "bold")
    for part in record.parts:
        say(_describe_origin(workspace, part.origin), "cyan")
        say("\n".join(f"{number:>4}  {line}" for number, line in enumerate(part.lines, part.first)))
    for line, origin in record.gone:
        say(f'Taken out: "{one_line(line)}", by {_describe_origin(workspace, origin)}', "dim")
    for proposal in record.patches:
        if proposal.status != "accepted":
            note = f" You said: {proposal.verdict.note}" if proposal.verdict and proposal.verdict.note else ""
            say(f"Patch {proposal.id} is {proposal.status}: {one_line(proposal.patch.hypothesis, 200)}{note}", "yellow")


def tidy(*, dry_run: bool = False, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Find duplicates, contradictions, broken links, and skills that are unused, too large or badly divided.

    Args:
        dry_run: Only list the findings, and propose no patches.
    """
    findings = run_blocking(flags.open().tending.tidy(propose=not dry_run))
    if flags.json:
        print_json([{"kind": finding.kind, "text": finding.text, "patch": finding.patch} for finding in findings])
        return
    if not findings:
        say("There is nothing to tidy.")
        return
    rows = [
        (finding.kind, finding.patch or "-", f"{finding.text} {finding.remedy}" if finding.files else finding.text)
        for finding in findings
    ]
    print_table(("finding", "patch", "what"), rows, wrap=True)
    if any(finding.patch for finding in findings):
        say(f"Nothing has changed yet. Next: `remit patches show PATCH{flags.workspace_arg}`", "yellow")


def health(
    *,
    days: Annotated[int, Parameter(validator=validators.Number(gt=0, lte=LONGEST_HEALTH_DAYS))] = 30,
    flags: WorkspaceFlags = NO_FLAGS,
) -> None:
    """Check for oversized prompts, wrongly chosen tools and stale skills.

    Args:
        days: How many days to look back. Default: 30.
    """
    measures, advice = flags.open().tending.health_and_advice(days)
    if flags.json:
        print_json({"measures": list(map(asdict, measures)), "advice": advice})
        return
    rows = []
    for measure in measures:
        mostly = [
            f"{one_line(name, 40)} x{count}" if count > 1 else one_line(name, 40) for name, count in measure.commonest
        ]
        rows.append(
            (measure.entropy, measure.name, f"{measure.count} of {measure.of} {measure.unit}", ", ".join(mostly))
        )
    print_table(("entropy", "measure", "count", "mostly"), rows)
    if advice:
        say("\n".join(advice), "yellow")


def design(*text: Words, flags: WorkspaceFlags = NO_FLAGS, run_flags: RunFlags = NO_RUN_FLAGS) -> None:
    """Have a model design agents, skills, a team, triggers and cases, as one patch for you to accept.

    Args:
        text: What you want.
    """
    draft_and_show(lambda workspace, options: workspace.tending.design(join_words(text), **options), flags, run_flags)
