"""`remit history`, `tidy`, `health` and `design`."""

from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import Parameter, validators

from remit.api.workspace import Workspace
from remit.cli.commands.agents import drafted
from remit.cli.options import HOW, WHERE, RunFlags, Words, WorkspaceFlags, joined
from remit.cli.ui.terminal import print_json, print_table, say, wait_for
from remit.core.formatting import one_line
from remit.evolve.blame import Origin
from remit.evolve.candidates import DAYS


def _as_json(origin: Origin) -> dict[str, Any]:
    return asdict(origin) | {"time": origin.time and origin.time.isoformat(), "trust": origin.trust.name}


def _told(workspace: Workspace, origin: Origin) -> str:
    if not origin.time:
        return origin.by
    day = workspace.oversight.local(origin.time).date()
    return f"{origin.by}, {day}{', unseen by you' * (not origin.seen)}: {one_line(origin.why, 300)}"


def history(path: str, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Tell why each part of a file is there, what was taken out, and which changes were turned down.

    Args:
        path: A file, or the name of a skill or an agent.
    """
    file, found = (workspace := where.open()).tending.history(path)
    if where.json:
        parts = [{"line": each.first, "lines": each.lines} | _as_json(each.origin) for each in found.parts]
        gone = [{"line": line} | _as_json(origin) for line, origin in found.gone]
        patches = [{"id": each.id, "status": each.status, "why": each.patch.hypothesis} for each in found.patches]
        return print_json({"path": str(file), "parts": parts, "gone": gone, "patches": patches})
    say(str(file), "bold")
    for part in found.parts:
        say(_told(workspace, part.origin), "cyan")
        say("\n".join(f"{number:>4}  {line}" for number, line in enumerate(part.lines, part.first)))
    for line, origin in found.gone:
        say(f'Taken out: "{one_line(line)}", by {_told(workspace, origin)}', "dim")
    for each in (each for each in found.patches if each.status != "accepted"):
        note = f" You said: {each.verdict.note}" if each.verdict and each.verdict.note else ""
        say(f"Patch {each.id} is {each.status}: {one_line(each.patch.hypothesis, 200)}{note}", "yellow")
    return None


def tidy(*, dry_run: bool = False, where: WorkspaceFlags = WHERE) -> None:
    """Find duplicates, contradictions, broken links, and skills that are unused, too large or wrongly cut.

    Args:
        dry_run: Propose no patches.
    """
    found = wait_for(where.open().tending.tidy(propose=not dry_run))
    if where.json:
        return print_json([{"kind": each.kind, "text": each.text, "patch": each.patch} for each in found])
    if not found:
        return say("There is nothing to tidy.")
    rows = ((each.kind, each.patch or "-", each.text + f" {each.remedy}" * bool(each.files)) for each in found)
    print_table(("finding", "patch", "what"), rows, wrap=True)
    if any(each.patch for each in found):
        say(f"Nothing has changed yet. Next: `remit patches show PATCH{where.flags}`", "yellow")
    return None


def health(
    *, days: Annotated[int, Parameter(validator=validators.Number(gt=0, lte=DAYS))] = 30, where: WorkspaceFlags = WHERE
) -> None:
    """Show the three entropies: of context, of binding and of evolution.

    Args:
        days: How far back. By default 30.
    """
    measures, advice = where.open().tending.checkup(days)
    if where.json:
        return print_json({"measures": list(map(asdict, measures)), "advice": advice})
    rows = (
        (
            each.entropy,
            each.name,
            f"{each.count} of {each.of} {each.unit}",
            ", ".join(one_line(name, 40) + f" x{count}" * (count > 1) for name, count in each.commonest),
        )
        for each in measures
    )
    print_table(("entropy", "measure", "count", "mostly"), rows)
    return say("\n".join(advice), "yellow") if advice else None


def design(*text: Words, where: WorkspaceFlags = WHERE, how: RunFlags = HOW) -> None:
    """Have a model design agents, skills, a team, triggers and cases, as one patch for you to accept.

    Args:
        text: What you want.
    """
    drafted(lambda workspace, options: workspace.tending.design(joined(text), **options), where, how)
