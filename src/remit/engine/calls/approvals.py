"""Ask the owner about a call. An approval is bound to one exact call, is used once, and only the owner gives it."""

import json
import os
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.base import fingerprint
from remit.core.errors import RemitError
from remit.core.events import Status
from remit.core.policy import DOWNLOAD, Action, Decision
from remit.core.run import CallState, Run
from remit.core.tool import Effect
from remit.core.trust import Trust
from remit.engine.calls.resolved_call import ResolvedCall
from remit.engine.calls.tool_context import DryRunContext
from remit.engine.children.tree import lineage_of, walk_runs
from remit.engine.recorder import new_id
from remit.engine.run_context import RunContext
from remit.guard import shell_parser
from remit.store.formats.merge import diff
from remit.store.fs.files import describe_error, display_path, version
from remit.store.journal.journal import Journal

# These begin the reason of a question that is put a second time.
CHANGED = "the call or a file that it names has changed since you were asked, so nothing ran"
EXPIRED = "your approval had expired, so nothing ran"

_REACH_IN_WORDS = {
    "sandbox": "in the sandbox",
    "network": "in the sandbox, with the network",
    "unconfined": "unconfined",
}


@dataclass(frozen=True)
class Approval:
    """A call that waits for the owner."""

    id: str
    run: str  # the one at the top, which the owner started
    tool: str
    arguments: dict[str, Any]
    reason: str
    preview: str  # the command, or the diff
    expires: datetime
    trust: Trust = Trust.MEDIUM  # the run's
    lowered_by: str | None = None  # the source that tainted the run
    always: str | None = None  # the rule that answering "always" would write, if that is offered
    child: str | None = None  # the run that asks, if it is not the one at the top
    agent: str = "main"
    title: str | None = None  # if it is an item on the action sheet


@dataclass(frozen=True)
class Answer:
    """The owner's answer to an approval."""

    approved: bool = True
    reason: str = ""  # for a rejection; the model is told it
    arguments: dict[str, Any] | None = None  # run it with these instead
    always: bool = False
    project: bool = False  # like `always`, with a rule that counts only in this project


def reason_for_asking_again(reason: str) -> str | None:
    """Say why a question with this reason is put a second time, if it is."""
    for prefix in (CHANGED, EXPIRED):
        if reason.startswith(prefix):
            return f"{prefix.capitalize()}. It asks again."
    return None


def list_pending(journal: Journal, top: str) -> list[Approval]:
    """Return the approvals that the run and those below it wait for, including expired ones."""
    approvals = []
    for run, _ in walk_runs(journal, [top]):
        if run.status is Status.WAITING:
            approvals += [_as_approval(top, run, state, state.asked) for state in run.questions if state.asked]
    return approvals


def _as_approval(top: str, run: Run, state: CallState, request: ev.ApprovalRequested) -> Approval:
    return Approval(
        id=request.id,
        run=top,
        tool=request.tool,
        arguments=request.arguments,
        reason=request.reason,
        preview=request.preview,
        expires=request.expires,
        trust=run.trust,
        lowered_by=request.lowered_by,
        always=request.always,
        child=run.id if run.parent else None,
        agent=run.contract.agent,
        title=run.contract.intent if state.by == "action" else None,
    )


def list_all_pending(journal: Journal) -> list[Approval]:
    """Return the approvals that any run waits for, including expired ones."""
    tops = dict.fromkeys(lineage_of(journal, run)[-1][0] for run in journal.waiting())
    return [approval for top in tops for approval in list_pending(journal, top)]


def compute_binding(context: RunContext, action: Action, arguments: dict[str, Any]) -> str:
    """Return the hash that an approval is bound to. It changes when the call does, or any file that it names."""
    paths = _named_paths(action, context.folder)
    staged_writes = (context.stage.entries.get(os.path.normpath(path)) for path in paths)
    staged_versions = [write.after for write in staged_writes if write]
    versions = [version(path) for path in paths]
    extras = [extra for extra in (action.shown, action.place) if extra]
    return fingerprint(action.tool, arguments, action.path, versions, *staged_versions, *extras)


def _named_paths(action: Action, folder: Path) -> list[Path]:
    """Return the call's file, or every word of its command that could name one."""
    if action.path:
        return [Path(action.path)]
    words = shell_parser.parse(action.command).words if action.command else ()
    option_values = [word.partition("=")[2] for word in words if "=" in word]
    directory = Path(action.place or folder)
    return [directory / os.path.expanduser(word) for word in [*words, *option_values][:200]]


def is_request_current(state: CallState, binding: str, now: datetime) -> bool:
    """Return whether the owner has been asked about exactly this call, and the question has not expired."""
    return bool(state.asked and state.asked.binding == binding and now < state.asked.expires)


async def build_request(
    context: RunContext, call: ResolvedCall, action: Action, decision: Decision, binding: str
) -> ev.ApprovalRequested:
    """Build the question for the owner, with a preview of what the call would do."""
    state, settings = call.state, context.settings
    hours = 24 * settings.triggers.action_days if state.by == "action" else settings.limits.approval_hours
    reason = decision.reason
    if state.asked and state.asked.binding != binding:
        reason = f"{CHANGED}; {reason}"
    elif state.answered:
        reason = f"{EXPIRED}; {reason}"
    return ev.ApprovalRequested(
        call=call.id,
        tool=action.tool,
        arguments=call.arguments,
        id=f"{context.run.id[:4]}-{new_id()[:4]}",
        binding=binding,
        expires=context.recorder.clock() + timedelta(hours=hours),
        reason=reason,
        preview=await _preview(context, call, action),
        lowered_by=context.recorder.conversation.lowered_by.get(context.run.trust),
        always=decision.always,
        rules=decision.rules,
    )


async def _preview(context: RunContext, call: ResolvedCall, action: Action) -> str:
    arguments = call.arguments
    if action.command is not None:
        return _preview_command(action)
    if action.shown:
        return action.shown
    if call.tool.asks:
        return "\n".join(map(str, arguments.values()))
    if action.tool == DOWNLOAD:
        return f"{arguments['url']}\n# for this command:\n{arguments['command']}"
    if call.tool.effect is Effect.WRITE:
        return await _preview_write(DryRunContext(context, call.id, action), call)
    if action.path:
        return action.path
    if action.host:
        return str(arguments["url"])
    return json.dumps(arguments, indent=2, ensure_ascii=False)


def _preview_command(action: Action) -> str:
    heading = f"# {_REACH_IN_WORDS[action.reach]}"
    if action.place:
        heading += f", in {action.place}"
    if action.real_secrets:
        heading += ", with the real values in your secret files"
    preview = f"{heading}\n{action.command}"
    return f"{preview}\n\n{action.shown}" if action.shown else preview


async def _preview_write(dry_run: DryRunContext, call: ResolvedCall) -> str:
    """Run the tool without letting it write, and return the diff that it would make."""
    name = display_path(dry_run.path, dry_run.folder)
    try:
        await call.tool.run(call.arguments, dry_run)
    except (RemitError, OSError) as error:
        return f"As things stand it would fail: {describe_error(error)}"
    return diff(name, *dry_run.change) if dry_run.change else f"{name} would stay as it is."
