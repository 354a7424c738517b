"""`remit patches` and its subcommands."""

from pathlib import Path

from cyclopts import App

from remit.api.types import Proposal
from remit.cli.commands.triggers import print_card
from remit.cli.options import NO_FLAGS, Limit, WorkspaceFlags
from remit.cli.ui.prompts import print_preview
from remit.cli.ui.terminal import print_json, print_table, say
from remit.present import to_json
from remit.present.text import display_path

app = App(name="patches", help="Review the changes that runs have proposed to skills, agents and instructions.")


def _targets(proposal: Proposal, folder: Path) -> str:
    first = display_path(proposal.patch.target, folder)
    return f"{first} and {len(proposal.patch.also)} more" if proposal.patch.also else first


@app.default
@app.command(name="list")
def list_patches(*, limit: Limit | None = None, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List patches, newest first.

    Args:
        limit: How many to list, besides any that wait for you. Default: 20, or all with --json.
    """
    workspace = flags.open()
    proposals = workspace.oversight.patches(limit or (None if flags.json else 20))
    if flags.json:
        print_json(
            [
                to_json.patch(proposal) | {"target": display_path(proposal.patch.target, workspace.path)}
                for proposal in proposals
            ]
        )
    elif proposals:
        rows = (
            (proposal.id, proposal.status, _targets(proposal, workspace.path), proposal.patch.hypothesis)
            for proposal in proposals
        )
        print_table(("patch", "status", "target", "why"), rows)
        for proposal in proposals:
            if proposal.status == "pending":
                print_card(workspace, proposal.id)
    else:
        say("No run has proposed a patch.", stderr=True)


@app.command
def show(patch: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show a patch's diff, or a trigger's card, with its reason and its evidence."""
    workspace = flags.open()
    proposal, diff = workspace.oversight.patch(patch)
    if flags.json:
        print_json(to_json.patch(proposal) | {"diff": diff})
        return
    say(f"Patch {proposal.id} · {proposal.status} · trust {proposal.trust.name}", "bold")
    say(f"Why: {proposal.patch.hypothesis}\nEvidence: {', '.join(proposal.patch.evidence)}")
    for caution in (*proposal.patch.needs_owner, *proposal.patch.warnings):
        say(f"Mind: {caution}.", "yellow")
    if not print_card(workspace, proposal.id):
        print_preview(diff, stderr=False)


def _print_status(proposal: Proposal, flags: WorkspaceFlags) -> None:
    targets = ", ".join(part.target for part in proposal.patch.parts)
    flags.report(to_json.patch(proposal), f"Patch {proposal.id} is {proposal.status}: {targets}")


@app.command
def accept(patch: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Apply a patch. If the file was edited since, the patch is merged with the edit, or refused."""
    _print_status(flags.open().oversight.accept(patch), flags)


@app.command
def reject(patch: str, /, *, reason: str = "", flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Reject a patch.

    Args:
        reason: Why. It is kept in the journal.
    """
    _print_status(flags.open().oversight.reject(patch, reason), flags)


@app.command
def revert(patch: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Undo an accepted patch, and keep any later edits."""
    _print_status(flags.open().oversight.revert(patch), flags)
