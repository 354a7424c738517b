"""The commands that start or resume a run: `chat`, `run`, `fork`, `resume`, `approve` and `reject`."""

import asyncio
import json
from collections.abc import Awaitable, Coroutine
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from remit.api.run_options import Options
from remit.api.waiting import Questions
from remit.api.workspace import Workspace
from remit.cli import exit_status, inputs, questions
from remit.cli.commands.triggers import print_card
from remit.cli.options import (
    NO_AUTOMATION,
    NO_FLAGS,
    NO_RUN_FLAGS,
    Automation,
    RunFlags,
    Words,
    WorkspaceFlags,
    join_words,
)
from remit.cli.run_display import Work, run_with_display
from remit.cli.ui import json_lines, prompts, trees
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import is_attended, remote, run_blocking, say
from remit.core.contract import TERMINAL
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.core.run import Run

Continue = Annotated[bool, Parameter(name=("--continue", "-c"), help="Continue the latest conversation.")]
ASKED_AFTER = (Status.DONE, Status.FAILED, Status.HALTED)  # not after Ctrl-C, or after "later"
Pending = Coroutine[Any, Any, int]  # gives the exit status, whether the service or the command line awaits it


async def _run_and_report(
    workspace: Workspace,
    work: Work,
    flags: WorkspaceFlags,
    run_flags: RunFlags,
    automation: Automation,
    approved: str | None = None,
) -> int:
    """Do the work, print how it ended, and return the exit status. `approved` is the approval that it answers."""
    print_result = json_lines.print_result if automation.jsonl else None
    display = Display(json=flags.json or automation.jsonl, diff_of=workspace.conversations.diff_of)
    result = await run_with_display(workspace, work, run_flags, display, automation, keep_jobs=False)
    if approved:
        outcome = workspace.oversight.outcome(approved)
        if outcome.needs_own_message(result):
            display.note(outcome.text, "yellow")
    prompts.show_waiting(
        [approval for approval in workspace.approvals() if approval.run == result.id], flags.workspace_arg
    )
    if result.status in (Status.FAILED, Status.HALTED):
        for child in trees.find_unapplied(workspace.tree(result)):
            command = f"`remit land {child.id}{flags.workspace_arg}`"
            display.note(f"The {child.contract.agent} left staged writes. To apply them: {command}")
    terminal = remote.get()
    is_owner_there = bool(terminal.approver) if terminal else is_attended()
    can_ask = is_owner_there and not (flags.json or automation.jsonl) and result.status in ASKED_AFTER
    left = workspace.waiting.left_by(result) if can_ask else Questions()
    if not (can_ask or flags.json or automation.jsonl):
        for patch in result.patches:
            print_card(workspace, patch, stderr=True)
    resume = f"remit resume {result.id}{flags.workspace_arg}"
    status = display.finish(result, resume, asked_next=[card.id for card in left.cards], print_result=print_result)
    postponed = await questions.ask_all(
        workspace, left, lambda answer: _run_and_report(workspace, answer, flags, run_flags, automation)
    )
    if postponed:
        display.note(f"That still waits. To answer it later: /waiting in `remit{flags.workspace_arg}`")
    return status


def _find_previous_turn(workspace: Workspace, continuing: bool, after: str | None) -> Run | None:
    if after:
        return workspace.get(after)
    if not continuing:
        return None
    latest = workspace.latest()
    if not latest:
        raise UsageError("There is no conversation to continue yet.")
    return latest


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
    flags: WorkspaceFlags = NO_FLAGS,
    run_flags: RunFlags = NO_RUN_FLAGS,
    automation: Automation = NO_AUTOMATION,
) -> Pending:
    """Run one request in this folder, and print the answer.

    Args:
        text: The request. Piped input is attached to it. "-" reads the request itself from standard input.
        after: Continue the conversation of this run.
        clean: Continue without the text that tainted the conversation.
        critical: Run even when the budget level is Red.
        attach: A file or picture to attach. Writing @FILE in the request does the same.
        agent: The agent or team to use. "auto" lets the router choose, and "new-team" has a model design a team.
        contract: The name of a contract in contracts/.
        until: A command that must succeed before the run counts as done.
        check: A statement that a verifier must find true, or "cited".
        schema: A JSON Schema file that the answer must fit.
        repairs: How many times the agent may try again after a failed check.
        staged: Apply the run's writes only if its checks pass.
        protect: A file, folder or pattern that the run must not change, such as the tests. Implies --staged.
        plan: Only read, and answer with a plan.
    """
    request = join_words(text)
    if not request.strip():
        raise UsageError('Say what you want done: remit run "TEXT". With "-" it is read from standard input.')
    workspace = flags.open()
    previous = _find_previous_turn(workspace, continuing, after)
    piped = inputs.read_piped()
    documents = {}
    if request == "-":
        request = piped
    elif piped.strip():
        documents["piped input"] = piped
    if clean and previous:
        workspace.clean(previous)
    files = dict.fromkeys([*attach, *inputs.find_mentioned_files(request, workspace.folder)])
    output_schema = inputs.read_schema(schema) if schema else None

    def work(options: Options) -> Awaitable[Run]:
        return workspace.run(
            request,
            after=previous,
            attach=files,
            documents=documents,
            critical=critical,
            agent=agent,
            contract=contract,
            until=until,
            checks=check,
            schema=output_schema,
            repairs=repairs,
            staged=staged,
            protect=protect,
            plan=plan,
            channel=None if request.lstrip().startswith("/remember") else TERMINAL,  # so that it calls no model
            **options,
        )

    return _run_and_report(workspace, work, flags, run_flags, automation)


def fork(
    source: str,
    /,
    *text: Words,
    at: int | None = None,
    flags: WorkspaceFlags = NO_FLAGS,
    run_flags: RunFlags = NO_RUN_FLAGS,
    automation: Automation = NO_AUTOMATION,
) -> Pending:
    """Start a new run from part of an earlier one. Files stay as they are now.

    Args:
        source: A run's id, or a fork.md file that says what to take from which runs.
        text: What to do from there. Default: continue the original request.
        at: Keep the steps up to this one. Default: all.
    """
    workspace = flags.open()
    is_file = source.lower().endswith(".md")
    if is_file and at is not None:
        raise UsageError('With a fork.md, name the steps in it, as in parts: ["steps 1-3"].')
    return _run_and_report(
        workspace,
        lambda options: workspace.fork(Path(source) if is_file else source, join_words(text), at=at, **options),
        flags,
        run_flags,
        automation,
    )


def resume(
    run: str | None = None,
    /,
    *,
    flags: WorkspaceFlags = NO_FLAGS,
    run_flags: RunFlags = NO_RUN_FLAGS,
    automation: Automation = NO_AUTOMATION,
) -> Pending:
    """Resume a run that was interrupted, hit a limit or failed.

    Args:
        run: The run's id. Default: the latest unfinished run.
    """
    workspace = flags.open()
    return _run_and_report(workspace, lambda options: workspace.resume(run, **options), flags, run_flags, automation)


def approve(
    approval: str,
    /,
    *,
    always: bool = False,
    project: bool = False,
    edit: str | None = None,
    flags: WorkspaceFlags = NO_FLAGS,
    run_flags: RunFlags = NO_RUN_FLAGS,
    automation: Automation = NO_AUTOMATION,
) -> Pending:
    """Approve a waiting call once, and resume its run.

    Args:
        approval: The approval's id, from `remit approvals`.
        always: Also write a narrow rule that allows this call from now on.
        project: Like --always, but only in this project.
        edit: A JSON object of arguments to change.
    """
    workspace = flags.open()
    arguments = None
    if edit is not None:
        try:
            original = next((waiting.arguments for waiting in workspace.approvals() if waiting.id == approval), {})
            arguments = original | json.loads(edit)
        except (ValueError, TypeError) as error:
            raise UsageError("""--edit takes a JSON object, such as '{"command": "ls"}'.""") from error
    return _run_and_report(
        workspace,
        lambda options: workspace.approve(approval, arguments=arguments, always=always, project=project, **options),
        flags,
        run_flags,
        automation,
        approved=approval,
    )


def reject(
    approval: str,
    /,
    *,
    reason: str = "",
    flags: WorkspaceFlags = NO_FLAGS,
    run_flags: RunFlags = NO_RUN_FLAGS,
    automation: Automation = NO_AUTOMATION,
) -> Pending:
    """Reject a waiting call, and resume its run without it.

    Args:
        approval: The approval's id, from `remit approvals`.
        reason: What to tell the model.
    """
    workspace = flags.open()
    return _run_and_report(
        workspace, lambda options: workspace.reject(approval, reason, **options), flags, run_flags, automation
    )


def _welcome(workspace: Workspace, *, has_model: bool) -> None:
    """Lead a new owner through the set-up, unless they came with a model."""
    from remit.api.setup import first_start

    if not first_start.is_new(workspace):
        unfinished = first_start.find_unfinished_step(workspace)
        if unfinished:
            say(f'Set-up is not finished. /setup goes on at the step "{unfinished}".', "dim")
        return
    from remit.cli import guided_setup

    if first_start.needs_setup(workspace) and not has_model:
        run_blocking(guided_setup.guide(workspace))
    else:
        guided_setup.fetch_embedding_model(workspace)
        say("/setup connects mail, a calendar and your phone, and keeps Remit running for reminders.", "dim")


def chat(
    *,
    continuing: Continue = False,
    agent: Annotated[str | None, Parameter(help="The agent to talk to.")] = None,
    container: Annotated[
        bool, Parameter(help="Inside a container only: run commands with no sandbox and no approval.")
    ] = False,
    flags: WorkspaceFlags = NO_FLAGS,
    run_flags: RunFlags = NO_RUN_FLAGS,
) -> int:
    """Chat with the agent in this folder. `remit` alone does the same."""
    if not is_attended() or flags.json:
        raise UsageError('The chat needs a terminal. From a script, use remit run "TEXT".')
    from remit.cli.chat import Chat
    from remit.service import detached

    workspace = flags.open()
    if not continuing:
        _welcome(workspace, has_model=bool(run_flags.model))
    detached.restart_if_ended(workspace)
    asyncio.run(
        Chat(workspace, run_flags, _find_previous_turn(workspace, continuing, None), agent, container=container).run()
    )
    return exit_status.OK
