"""The commands that make a run go."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from remit.api.options import Options
from remit.api.workspace import Workspace
from remit.cli import inputs
from remit.cli.options import AUTOMATION, HOW, WHERE, Automation, RunFlags, Words, WorkspaceFlags, joined
from remit.cli.ui import json_lines, prompts, trees
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import Interrupted, attended, interruptible, remote
from remit.core.errors import UsageError
from remit.core.events import Event, RunConfigured, Status
from remit.core.run import Run
from remit.core.updates import Update

Continue = Annotated[bool, Parameter(name=("--continue", "-c"), help="Go on with the latest conversation.")]
Pending = Coroutine[Any, Any, int]  # of the exit status: the service can await it as well as the command line can
Work = Callable[[Options], Awaitable[Run]]


async def watched(
    workspace: Workspace, work: Work, how: RunFlags, display: Display, automation: Automation, *, keep_jobs: bool
) -> Run:
    """Draw the work, ask for approvals if somebody is there, and let Ctrl-C stop it."""

    def listener(update: Update) -> None:
        if isinstance(update, Event) and update.sequence and isinstance(update.payload, RunConfigured):
            display.know(workspace.get(update.run))
        display(update)
        if automation.jsonl:
            json_lines.print_update(update)
        if handed:
            handed.on(update)

    approver = handed.approver if (handed := remote.get()) else prompts.approver if attended() else None
    options = Options(model=how.model, limits=how.limits, on=listener, approver=approver)
    options |= {"container": automation.container, "keep_jobs": keep_jobs}
    try:
        with display:
            return await interruptible(work(options))
    except Interrupted as interruption:
        if interruption.fatal or not display.run:
            raise
        return workspace.get(display.run)


async def _drive(
    workspace: Workspace,
    work: Work,
    where: WorkspaceFlags,
    how: RunFlags,
    automation: Automation,
    approved: str | None = None,
) -> int:
    """`approved` is the id of the approval that the work begins by answering."""
    print_result = json_lines.print_result if automation.jsonl else None
    display = Display(json=where.json or automation.jsonl, diff_of=workspace.conversations.diff_of)
    result = await watched(workspace, work, how, display, automation, keep_jobs=False)
    if approved:
        outcome = workspace.oversight.outcome(approved)
        if outcome.needs_telling(result):
            display.note(outcome.text, "yellow")
    prompts.show_waiting([each for each in workspace.approvals() if each.run == result.id], where.flags)
    for below in trees.unlanded(workspace.tree(result)) if result.status in (Status.FAILED, Status.HALTED) else ():
        display.note(
            f"The {below.contract.agent} left staged writes. To take them: `remit land {below.id}{where.flags}`"
        )
    return display.finish(result, f"remit resume {result.id}{where.flags}", print_result=print_result)


def _previous(workspace: Workspace, continuing: bool, after: str | None) -> Run | None:
    previous = workspace.get(after) if after else workspace.latest() if continuing else None
    if continuing and not previous:
        raise UsageError("There is no conversation to continue yet.")
    return previous


def run(
    *text: Words,
    continuing: Continue = False,
    after: str | None = None,
    clean: bool = False,
    critical: bool = False,
    attach: Annotated[tuple[str, ...], Parameter(alias="-a")] = (),
    agent: str | None = None,
    contract: str | None = None,
    until: tuple[str, ...] = (),
    check: tuple[str, ...] = (),
    schema: str | None = None,
    repairs: int | None = None,
    staged: bool = False,
    protect: tuple[str, ...] = (),
    plan: bool = False,
    where: WorkspaceFlags = WHERE,
    how: RunFlags = HOW,
    automation: Automation = AUTOMATION,
) -> Pending:
    """Do one thing in this folder, and print the answer.

    Args:
        text: The request. Piped input is attached to it; "-" reads the request itself from there.
        after: Go on with the conversation of this run.
        clean: Go on without what lowered the conversation's trust.
        critical: Run even when the budget is Red.
        attach: A file or picture to go with the request, as @FILE in it does.
        agent: An agent or a team. "auto" asks the router, and "new-team" has a model make one.
        contract: One from contracts/.
        until: A command that must succeed before the run is done.
        check: A statement that a verifier must find true, or "cited".
        schema: A JSON Schema file that the answer must fit.
        repairs: How often a failed check may send the work back.
        staged: Let its writes land only if its checks pass.
        protect: A file, folder or pattern that it must not change, such as the tests. It implies --staged.
        plan: Only read, and answer with a plan.
    """
    if not (request := joined(text)).strip():
        raise UsageError('Say what you want done: remit run "TEXT". With "-" it is read from standard input.')
    workspace = where.open()
    previous, piped = _previous(workspace, continuing, after), inputs.piped()
    request, documents = (piped, {}) if request == "-" else (request, {"piped input": piped} if piped.strip() else {})
    if clean and previous:
        workspace.clean(previous)
    files = dict.fromkeys([*attach, *inputs.mentioned(request, workspace.folder)])
    given: dict[str, Any] = {"after": previous, "attach": files, "documents": documents, "critical": critical}
    given |= {
        "agent": agent,
        "contract": contract,
        "until": until,
        "checks": check,
        "repairs": repairs,
        "staged": staged,
        "protect": protect,
        "plan": plan,
    }
    given["schema"] = inputs.schema(schema) if schema else None
    return _drive(workspace, lambda options: workspace.run(request, **given, **options), where, how, automation)


def fork(
    source: str,
    /,
    *text: Words,
    at: int | None = None,
    where: WorkspaceFlags = WHERE,
    how: RunFlags = HOW,
    automation: Automation = AUTOMATION,
) -> Pending:
    """Start a new run from part of an earlier one. Files stay as they are now.

    Args:
        source: A run, or a fork.md that says what to inherit from which runs.
        text: What to do from there. By default it goes on.
        at: Keep the steps up to this one. By default all.
    """
    workspace, described = where.open(), source.lower().endswith(".md")
    if described and at is not None:
        raise UsageError('With a fork.md, name the steps in it, as in parts: ["steps 1-3"].')
    return _drive(
        workspace,
        lambda o: workspace.fork(Path(source) if described else source, joined(text), at=at, **o),
        where,
        how,
        automation,
    )


def resume(
    run: str | None = None,
    /,
    *,
    where: WorkspaceFlags = WHERE,
    how: RunFlags = HOW,
    automation: Automation = AUTOMATION,
) -> Pending:
    """Carry on with a run that was interrupted, halted or failed.

    Args:
        run: By default the latest unfinished one.
    """
    workspace = where.open()
    return _drive(workspace, lambda options: workspace.resume(run, **options), where, how, automation)


def approve(
    approval: str,
    /,
    *,
    always: bool = False,
    project: bool = False,
    edit: str | None = None,
    where: WorkspaceFlags = WHERE,
    how: RunFlags = HOW,
    automation: Automation = AUTOMATION,
) -> Pending:
    """Let a waiting call run, once, and carry on.

    Args:
        approval: Its id, from `remit approvals`.
        always: Also write a narrow rule that allows it from now on.
        project: The same, but the rule counts only in this project.
        edit: A JSON object of arguments to change.
    """
    workspace, arguments = where.open(), None
    if edit is not None:
        try:
            given = [each.arguments for each in workspace.approvals() if each.id == approval] or [{}]
            arguments = given[0] | json.loads(edit)
        except (ValueError, TypeError) as error:
            raise UsageError("""--edit takes a JSON object, such as '{"command": "ls"}'.""") from error
    return _drive(
        workspace,
        lambda o: workspace.approve(approval, arguments=arguments, always=always, project=project, **o),
        where,
        how,
        automation,
        approved=approval,
    )


def reject(
    approval: str,
    /,
    *,
    reason: str = "",
    where: WorkspaceFlags = WHERE,
    how: RunFlags = HOW,
    automation: Automation = AUTOMATION,
) -> Pending:
    """Refuse a waiting call, and carry on without it.

    Args:
        approval: Its id, from `remit approvals`.
        reason: What to tell the model.
    """
    workspace = where.open()
    return _drive(workspace, lambda options: workspace.reject(approval, reason, **options), where, how, automation)


def chat(
    *,
    continuing: Continue = False,
    agent: Annotated[str | None, Parameter(help="The agent to talk to.")] = None,
    container: Annotated[bool, Parameter(help="The container is the sandbox, so commands run unasked.")] = False,
    where: WorkspaceFlags = WHERE,
    how: RunFlags = HOW,
) -> int:
    """Talk, in this folder. `remit` alone does the same."""
    if not attended() or where.json:
        raise UsageError('The chat needs a terminal. From a script, use remit run "TEXT".')
    from remit.cli.chat import Chat

    workspace = where.open()
    asyncio.run(Chat(workspace, how, _previous(workspace, continuing, None), agent, container=container).live())
    return 0
