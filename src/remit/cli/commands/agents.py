"""`remit agents`, `teams`, `contracts` and `revoke`."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Any

from cyclopts import App

from remit.api import owner_named_files
from remit.api.agents import Listed
from remit.api.run_options import Options
from remit.api.types import Proposal
from remit.api.workspace import Workspace
from remit.cli.commands import patches
from remit.cli.options import NO_FLAGS, NO_RUN_FLAGS, RunFlags, Words, WorkspaceFlags, join_words
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import print_json, print_table, run_blocking, say
from remit.core.errors import UsageError
from remit.core.formatting import counted
from remit.present.text import display_path

teams = App(name="teams", help="List teams, have a model design one, or keep one that worked.")
contracts = App(name="contracts", alias="contract", help="List reusable contracts, or have a model write one.")


def _as_json(entry: Listed) -> dict[str, Any]:
    fields = {"name": entry.name, "description": entry.description, "path": str(entry.path), "problem": entry.problem}
    agent = entry.agent
    if not agent or not entry.standing:
        return fields
    return fields | {
        "origin": agent.origin,
        "model": agent.profile.model,
        "tools": agent.profile.tools,
        "flow": agent.team and agent.team.flow,
        "trust": entry.standing.level.name,
        "passed": entry.standing.passed,
        "failed": entry.standing.failed,
        "estimate": entry.standing.estimate,
        "revoked": entry.revoked,
        "warnings": agent.warnings,
    }


def _row(entry: Listed) -> tuple[str, ...]:
    assert entry.agent and entry.standing
    agent = entry.agent
    standing = entry.standing
    total = standing.passed + standing.failed
    record = f"{standing.passed}/{total} ({standing.estimate:.0%})" if total else "-"
    kind = agent.team.flow + " team" if agent.team else agent.profile.model
    return entry.name, kind, "REVOKED" if entry.revoked else standing.level.name, record, entry.description


def _print_list(entries: list[Listed], flags: WorkspaceFlags) -> None:
    if flags.json:
        print_json(list(map(_as_json, entries)))
        return
    usable = [entry for entry in entries if not entry.problem]
    if any(entry.agent for entry in usable):
        print_table(("name", "model", "trust", "record", "remit"), map(_row, usable))
    elif usable:
        print_table(("name", "what it is for"), ((entry.name, entry.description) for entry in usable))
    for entry in entries:
        if entry.problem:
            say(entry.problem, "red", stderr=True)
        elif entry.agent:
            for warning in entry.agent.warnings:
                say(warning, "yellow", stderr=True)


def agents(name: str | None = None, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List agents and teams, with their trust and how many checks they passed.

    Args:
        name: Print this agent's file. To change a built-in agent, save the file in agents/ or teams/.
    """
    entries = [entry for entry in flags.open().agents.all() if name in (None, entry.name)]
    if name and not entries:
        raise UsageError(f'There is no agent or team "{name}". `remit agents` lists them.')
    if name and not flags.json and not entries[0].problem:
        say(str(entries[0].path), "dim", stderr=True)
        say(owner_named_files.read_text(entries[0].path).rstrip())
    else:
        _print_list(entries, flags)


@teams.default
@teams.command(name="list")
def list_teams(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List teams."""
    _print_list(list(filter(_is_team, flags.open().agents.all())), flags)


def _is_team(entry: Listed) -> bool:
    return bool(entry.agent.team) if entry.agent else entry.path.parent.name == "teams"


@contracts.default
@contracts.command(name="list")
def list_contracts(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List contracts. `remit run --contract NAME` uses one."""
    _print_list(flags.open().agents.contracts(), flags)


def _show_proposal(proposal: Proposal, flags: WorkspaceFlags) -> None:
    patches.show(proposal.id, flags=flags)
    if not flags.json:
        say(f"To keep it: `remit patches accept {proposal.id}{flags.workspace_arg}`", "yellow")


def draft_and_show(
    draft: Callable[[Workspace, Options], Awaitable[Proposal]], flags: WorkspaceFlags, run_flags: RunFlags
) -> None:
    with Display(json=True) as display:
        proposal = run_blocking(draft(flags.open(), run_flags.options(display)))
    _show_proposal(proposal, flags)


@contracts.command(name="draft")
def draft_contract(*text: Words, flags: WorkspaceFlags = NO_FLAGS, run_flags: RunFlags = NO_RUN_FLAGS) -> None:
    """Have a model write a contract, for you to accept.

    Args:
        text: The kind of work, and how to tell that it is done well.
    """
    draft_and_show(
        lambda workspace, options: workspace.agents.draft_contract(join_words(text), **options), flags, run_flags
    )


@teams.command(name="draft")
def draft_team(*text: Words, flags: WorkspaceFlags = NO_FLAGS, run_flags: RunFlags = NO_RUN_FLAGS) -> None:
    """Have a model design a team, for you to accept.

    Args:
        text: The work that the team is for.
    """
    draft_and_show(
        lambda workspace, options: workspace.agents.draft_team(join_words(text), **options), flags, run_flags
    )


@teams.command
def save(run: str, name: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Save the team that a finished run used as teams/NAME.md, in a patch for you to accept."""
    _show_proposal(flags.open().agents.save_team(run, name), flags)


def revoke(subject: str, /, *, reason: str = "", lift: bool = False, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Stop a run or an agent and all its child runs, and mark what they produced as UNTRUSTED.

    Args:
        subject: A run's id, or an agent's name.
        reason: Why. It is kept in the journal.
        lift: Let a revoked agent run again.
    """
    workspace = flags.open()
    if lift:
        workspace.agents.reinstate(subject)
        flags.report({"agent": subject, "revoked": False}, f"{subject} may run again.")
        return
    report = workspace.agents.revoke(subject, reason)
    if flags.json:
        print_json(asdict(report))
        return
    say(f"Revoked {subject}: {counted(len(report.runs), 'run')}. Any that is still running stops at its next action.")
    for path in report.files:
        say(f"Now UNTRUSTED: {display_path(path, workspace.folder)}", "yellow")
    for patch in report.patches:
        say(f"Rejected patch {patch}.", "yellow")
    for patch in report.accepted:
        say(
            f"Patch {patch} came from it, and is in force: `remit patches revert {patch}{flags.workspace_arg}`",
            "yellow",
        )
