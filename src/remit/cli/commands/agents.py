"""`remit agents`, `teams`, `contract` and `revoke`."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Any

from cyclopts import App

from remit.api.agents import Listed
from remit.api.options import Options
from remit.api.workspace import Workspace
from remit.cli.commands import patches
from remit.cli.options import HOW, WHERE, RunFlags, Words, WorkspaceFlags, joined
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import print_json, print_table, say, wait_for
from remit.core.errors import UsageError
from remit.core.formatting import counted
from remit.engine.changes.patches import Proposal
from remit.store.formats.encoding import read_text
from remit.store.fs.files import shown

teams = App(name="teams", help="List teams, have a model design one, or keep one that worked.")
contract = App(name="contracts", alias="contract", help="List reusable contracts, or have a model write one.")


def _as_json(each: Listed) -> dict[str, Any]:
    about = {"name": each.name, "description": each.description, "path": str(each.path), "problem": each.problem}
    if not (agent := each.agent) or not each.standing:
        return about
    return about | {
        "origin": agent.origin,
        "model": agent.profile.model,
        "tools": agent.profile.tools,
        "flow": agent.team and agent.team.flow,
        "trust": each.standing.level.name,
        "passed": each.standing.passed,
        "failed": each.standing.failed,
        "estimate": each.standing.estimate,
        "revoked": each.revoked,
        "warnings": agent.warnings,
    }


def _row(each: Listed) -> tuple[str, ...]:
    assert each.agent and each.standing
    agent, standing = each.agent, each.standing
    record = (
        f"{standing.passed}/{total} ({standing.estimate:.0%})" if (total := standing.passed + standing.failed) else "-"
    )
    kind = agent.team.flow + " team" if agent.team else agent.profile.model
    return each.name, kind, "REVOKED" if each.revoked else standing.level.name, record, each.description


def _list(found: list[Listed], where: WorkspaceFlags) -> None:
    if where.json:
        return print_json([_as_json(each) for each in found])
    usable = [each for each in found if not each.problem]
    if any(each.agent for each in usable):
        print_table(("name", "model", "trust", "record", "remit"), map(_row, usable))
    elif usable:
        print_table(("name", "what it is for"), ((each.name, each.description) for each in usable))
    for each in found:
        for warning in (each.problem,) if each.problem else each.agent.warnings if each.agent else ():
            say(warning, "red" if each.problem else "yellow", stderr=True)
    return None


def agents(name: str | None = None, /, *, where: WorkspaceFlags = WHERE) -> None:
    """List agents and teams, with their trust and their record of checked work.

    Args:
        name: Show this one's file. To change a shipped one, save that in your workspace's agents/ or teams/.
    """
    found = [each for each in where.open().agents.all() if name in (None, each.name)]
    if name and not found:
        raise UsageError(f'There is no agent or team "{name}". `remit agents` lists them.')
    if name and not where.json and not found[0].problem:
        say(str(found[0].path), "dim", stderr=True)
        return say(read_text(found[0].path).rstrip())
    return _list(found, where)


@teams.default
@teams.command(name="list")
def list_teams(*, where: WorkspaceFlags = WHERE) -> None:
    """List teams."""
    found = where.open().agents.all()
    _list([each for each in found if (each.agent.team if each.agent else each.path.parent.name == "teams")], where)


@contract.default
@contract.command(name="list")
def list_contracts(*, where: WorkspaceFlags = WHERE) -> None:
    """List contracts. `remit run --contract NAME` uses one."""
    _list(where.open().agents.contracts(), where)


def _offer(proposal: Proposal, where: WorkspaceFlags) -> None:
    patches.show(proposal.id, where=where)
    if not where.json:
        say(f"To keep it: `remit patches accept {proposal.id}{where.flags}`", "yellow")


def drafted(draft: Callable[[Workspace, Options], Awaitable[Proposal]], where: WorkspaceFlags, how: RunFlags) -> None:
    with Display(json=True) as display:
        options = Options(model=how.model, limits=how.limits, on=display)
        proposal = wait_for(draft(where.open(), options))
    _offer(proposal, where)


@contract.command(name="draft")
def draft_contract(*text: Words, where: WorkspaceFlags = WHERE, how: RunFlags = HOW) -> None:
    """Have a model write a contract, for you to accept.

    Args:
        text: The kind of work, and what makes it right.
    """
    drafted(lambda workspace, options: workspace.agents.draft_contract(joined(text), **options), where, how)


@teams.command(name="draft")
def draft_team(*text: Words, where: WorkspaceFlags = WHERE, how: RunFlags = HOW) -> None:
    """Have a model design a team, for you to accept.

    Args:
        text: The work that it is for.
    """
    drafted(lambda workspace, options: workspace.agents.draft_team(joined(text), **options), where, how)


@teams.command
def save(run: str, name: str, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Propose the team that a finished run used, or the way it shared out its work, as teams/NAME.md."""
    _offer(where.open().agents.save_team(run, name), where)


def revoke(subject: str, /, *, reason: str = "", lift: bool = False, where: WorkspaceFlags = WHERE) -> None:
    """Stop a run or an agent and all below it, and mark what they produced as UNTRUSTED.

    Args:
        subject: A run or an agent.
        reason: For the record.
        lift: Let a revoked agent run again.
    """
    workspace = where.open()
    if lift:
        workspace.agents.reinstate(subject)
        return print_json({"agent": subject, "revoked": False}) if where.json else say(f"{subject} may run again.")
    marked = workspace.agents.revoke(subject, reason)
    if where.json:
        return print_json(asdict(marked))
    say(f"Revoked {subject}: {counted(len(marked.runs), 'run')}. Any that is at work stops at its next action.")
    for path in marked.files:
        say(f"Now UNTRUSTED: {shown(path, workspace.folder)}", "yellow")
    for patch in marked.patches:
        say(f"Rejected patch {patch}.", "yellow")
    for patch in marked.accepted:
        say(f"Patch {patch} came from it, and is in force: `remit patches revert {patch}{where.flags}`", "yellow")
    return None
