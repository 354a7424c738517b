"""An approval is data: bound to one exact call, used once, and only ever given by the owner."""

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
from remit.core.run import CallState
from remit.core.tool import Effect, Tool
from remit.core.trust import Trust
from remit.engine.calls.resolved_call import ResolvedCall
from remit.engine.calls.tool_context import DryRunContext
from remit.engine.children.tree import descend, lineage_of
from remit.engine.recorder import new_id
from remit.engine.run_context import RunContext
from remit.guard import shell_parser
from remit.store.formats.merge import diff
from remit.store.fs.files import describe, shown, version
from remit.store.journal.journal import Journal

# These begin the reason of a question that is put a second time.
CHANGED = "the call or a file that it names has changed since you were asked, so nothing ran"
EXPIRED = "your approval had expired, so nothing ran"


def why_again(reason: str) -> str | None:
    """Say why a question with this reason is put a second time, if it is."""
    again = next((each for each in (CHANGED, EXPIRED) if reason.startswith(each)), None)
    return again and f"{again.capitalize()}. It asks again."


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
    lowered_by: str | None = None  # the source that brought that below MEDIUM
    always: str | None = None  # the rule that answering "always" would write, if that is offered
    child: str | None = None  # the run that asks, if it is below that one
    agent: str = "main"
    title: str | None = None  # of the item on the action sheet that it is


@dataclass(frozen=True)
class Answer:
    approved: bool = True
    reason: str = ""  # for a rejection; the model is told it
    arguments: dict[str, Any] | None = None  # run it with these instead
    always: bool = False
    project: bool = False  # like `always`, with a rule that counts only in this project


def pending(journal: Journal, top: str) -> list[Approval]:
    """Of the run and those below it. Expired ones too."""
    return [
        Approval(
            asked.id,
            top,
            asked.tool,
            asked.arguments,
            asked.reason,
            asked.preview,
            asked.expires,
            run.trust,
            asked.lowered_by,
            asked.always,
            run.id if run.parent else None,
            run.contract.agent,
            run.contract.intent if each.by == "action" else None,
        )
        for run, _ in descend(journal, [top])
        for each in (run.questions if run.status is Status.WAITING else ())
        if (asked := each.asked)
    ]


def all_pending(journal: Journal) -> list[Approval]:
    """Expired ones too."""
    tops = dict.fromkeys(lineage_of(journal, run)[-1][0] for run in journal.waiting())
    return [each for top in tops for each in pending(journal, top)]


def compute_binding(action: Action, arguments: dict[str, Any], context: RunContext) -> str:
    """Changes when the call does, or any file that it names."""
    written = shell_parser.parse(action.command).words if action.command else ()
    words = [*written, *(word.partition("=")[2] for word in written if "=" in word)]
    place = Path(action.place or context.folder)
    named = [Path(action.path)] if action.path else [place / os.path.expanduser(word) for word in words[:200]]
    staged = [entry.after for path in named if (entry := context.stage.entries.get(os.path.normpath(path)))]
    versions = [version(path) for path in named]
    return fingerprint(
        action.tool, arguments, action.path, versions, *staged, *filter(None, [action.shown, action.place])
    )


def is_request_current(attempt: CallState, bound: str, now: datetime) -> bool:
    """Whether the question already put to the owner is still the one to answer."""
    return bool(attempt.asked and attempt.asked.binding == bound and now < attempt.asked.expires)


async def build_request(
    context: RunContext, job: ResolvedCall, action: Action, decision: Decision
) -> ev.ApprovalRequested:
    settings = context.settings
    hours = 24 * settings.triggers.action_days if job.attempt.by == "action" else settings.limits.approval_hours
    bound, earlier, reason = compute_binding(action, job.arguments, context), job.attempt.asked, decision.reason
    if earlier and earlier.binding != bound:
        reason = f"{CHANGED}; {reason}"
    elif job.attempt.answered:
        reason = f"{EXPIRED}; {reason}"
    return ev.ApprovalRequested(
        call=job.call,
        tool=action.tool,
        arguments=job.arguments,
        id=f"{context.run.id[:4]}-{new_id()[:4]}",
        binding=bound,
        expires=context.recorder.clock() + timedelta(hours=hours),
        reason=reason,
        preview=await _preview(DryRunContext(context, job.call, action), job.tool, job.arguments),
        lowered_by=context.recorder.conversation.lowered_by.get(context.run.trust),
        always=decision.always,
        rules=decision.rules,
    )


async def _preview(rehearsal: DryRunContext, tool: Tool, arguments: dict[str, Any]) -> str:
    action = rehearsal.action
    if action.command is not None:
        reach = {"sandbox": "in the sandbox", "network": "in the sandbox, with the network", "unconfined": "unconfined"}
        heading = f"# {reach[action.reach]}, in {action.place}" if action.place else f"# {reach[action.reach]}"
        if action.real_secrets:
            heading += ", with the real values in your secret files"
        return "\n\n".join(filter(None, [f"{heading}\n{action.command}", action.shown]))
    if rehearsal.shown:
        return rehearsal.shown
    if tool.asks:
        return "\n".join(map(str, arguments.values()))
    if action.tool == DOWNLOAD:
        return f"{arguments['url']}\n# for this command:\n{arguments['command']}"
    if tool.effect is not Effect.WRITE:
        return action.path or (action.host and arguments["url"]) or json.dumps(arguments, indent=2, ensure_ascii=False)
    name = shown(rehearsal.path, rehearsal.folder)
    try:
        await tool.run(arguments, rehearsal)
    except (RemitError, OSError) as error:
        return f"As things stand it would fail: {describe(error)}"
    return diff(name, *rehearsal.change) if rehearsal.change else f"{name} would stay as it is."
