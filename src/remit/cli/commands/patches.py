"""`remit patches` and its subcommands."""

from pathlib import Path

from cyclopts import App

from remit.cli.options import WHERE, Limit, WorkspaceFlags
from remit.cli.ui.prompts import print_preview
from remit.cli.ui.terminal import print_json, print_table, say
from remit.engine.changes.patches import Proposal
from remit.present import to_json
from remit.store.fs.files import shown

app = App(name="patches", help="Review the changes to steering files that runs have proposed.")


def _targets(proposal: Proposal, folder: Path) -> str:
    more = len(proposal.patch.also)
    return shown(proposal.patch.target, folder) + f" and {more} more" * bool(more)


@app.default
@app.command(name="list")
def listing(*, limit: Limit | None = None, where: WorkspaceFlags = WHERE) -> None:
    """List patches, newest first.

    Args:
        limit: How many, besides any that wait for you. By default 20, or with --json all.
    """
    workspace = where.open()
    found = workspace.oversight.patches(limit or (None if where.json else 20))
    if where.json:
        print_json([to_json.patch(each) | {"target": shown(each.patch.target, workspace.path)} for each in found])
    elif found:
        rows = ((each.id, each.status, _targets(each, workspace.path), each.patch.hypothesis) for each in found)
        print_table(("patch", "status", "target", "why"), rows)
    else:
        say("No run has proposed a patch.", stderr=True)


@app.command
def show(patch: str, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Show a patch's diff, its reason and its evidence."""
    proposal, diff = where.open().oversight.patch(patch)
    if where.json:
        return print_json(to_json.patch(proposal) | {"diff": diff})
    say(f"Patch {proposal.id} · {proposal.status} · trust {proposal.trust.name}", "bold")
    say(f"Why: {proposal.patch.hypothesis}\nEvidence: {', '.join(proposal.patch.evidence)}")
    for caution in (*proposal.patch.needs_owner, *proposal.patch.warnings):
        say(f"Mind: {caution}.", "yellow")
    return print_preview(diff, stderr=False)


def _tell(proposal: Proposal, where: WorkspaceFlags) -> None:
    print_json(to_json.patch(proposal)) if where.json else say(
        f"Patch {proposal.id} is {proposal.status}: {', '.join(part.target for part in proposal.patch.parts)}"
    )


@app.command
def accept(patch: str, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Make the change. If the file was edited since, it is rebased or refused."""
    _tell(where.open().oversight.accept(patch), where)


@app.command
def reject(patch: str, /, *, reason: str = "", where: WorkspaceFlags = WHERE) -> None:
    """Turn it down.

    Args:
        reason: For the record.
    """
    _tell(where.open().oversight.reject(patch, reason), where)


@app.command
def revert(patch: str, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Take an accepted patch back, and keep later edits."""
    _tell(where.open().oversight.revert(patch), where)
