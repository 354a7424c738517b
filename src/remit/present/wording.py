"""Put runs, calls and costs into words."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from remit.core import events as ev
from remit.core.events import Event, Failure, Routed, Status
from remit.core.formatting import counted, dollars, one_line
from remit.core.model import Usage
from remit.core.policy import DOWNLOAD
from remit.core.run import CallState, Run
from remit.core.trust import Trust
from remit.core.view import Call
from remit.engine.calls.checklist_tool import CHECKLIST
from remit.engine.calls.refusals import REJECTED
from remit.engine.calls.toolbox import ACCEPT
from remit.present.to_json import deleted

MOST_NAMED = 10


def format_usage(usage: Usage) -> str:
    """Describe the tokens and the cost."""
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out · {dollars(usage.cost_usd)}"


def closing_line(run: Run) -> str:
    """Sum a run up in one line: how it ended, what it changed, and what it cost."""
    has_named_failure = run.status is Status.FAILED and run.failure is not Failure.MODEL
    parts = [f"{run.status} ({run.failure})" if has_named_failure else str(run.status)]
    if run.verified:
        parts.append("checked")
    needs_no_steps = run.children or run.contract.command or run.contract.chore == "/compact"
    if run.steps or not needs_no_steps:
        parts.append(counted(len(run.steps), "step"))
    if run.children:
        parts.append("1 child" if len(run.children) == 1 else f"{len(run.children)} children")
    changed = {change.path for change in run.changes if _is_worth_counting(change)}
    if changed:
        parts.append(f"{counted(len(changed), 'file')} changed")
    deleted_files = deleted(run)
    if deleted_files:
        parts.append(f"deleted {list_some(deleted_files, MOST_NAMED)}")
    parts += map(_job_note, run.jobs)
    if run.trust < Trust.MEDIUM:
        parts.append(f"trust {run.trust.name}")
    return " · ".join([*parts, format_usage(run.usage), f"run {run.id}"])


def _is_worth_counting(change: ev.Changed) -> bool:
    is_file = bool(change.before or change.after)
    return is_file and not change.ignored and ".git" not in Path(change.path).parts


def list_some(names: list[str], most: int) -> str:
    """Join the first few names, and count the rest."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed


def _job_note(job: ev.JobState, running: str = "still runs") -> str:
    name = f"job {job.number} ({one_line(job.command, 40)})"
    if not job.running:
        return f"stopped {name}"
    return f"{name} {running} at {' and '.join(job.urls)}" if job.urls else f"{name} {running}"


def call_line(call: Call) -> str:
    """Describe a call in one line, by its tool and its main argument."""
    arguments = call.arguments
    if call.name == "use" and arguments.get("name") == "delegate" and isinstance(arguments.get("arguments"), dict):
        return call_line(Call(id=call.id, name="delegate", arguments=arguments["arguments"]))
    if call.name == "use" and arguments.get("arguments"):
        return one_line(f"{arguments.get('name')} {json.dumps(arguments['arguments'], ensure_ascii=False)}")
    if call.name == "delegate":
        return one_line(f"delegate to {arguments.get('agent', 'worker')}: {arguments.get('task')}")
    if call.name == DOWNLOAD:
        return one_line(f"download {arguments.get('url')}")
    if call.name == ACCEPT.name and "question" in arguments:
        return f'the question "{one_line(str(arguments["question"]), 80)}"'
    main = next((arguments[key] for key in ("command", "path", "query", "name", "claim") if key in arguments), None)
    return one_line(f"{call.name} {main or (json.dumps(arguments, ensure_ascii=False) if arguments else '')}")


def as_edited(state: CallState) -> Call:
    """Return the call with the owner's arguments, if they edited it."""
    if state.edited is None:
        return state.call
    return with_arguments(state.call, state.edited)


def with_arguments(call: Call, arguments: dict[str, Any]) -> Call:
    """Replace a call's arguments. For `use`, they are those of the tool that it reaches."""
    if call.name == "use":
        arguments = {"name": call.arguments["name"], "arguments": arguments}
    return call.model_copy(update={"arguments": arguments})


def is_checklist(call: Call) -> bool:
    return CHECKLIST.name in (call.name, call.arguments.get("name"))


def is_only_a_question(call: Call) -> bool:
    """Whether the call does nothing but ask the owner: to accept the work, or to allow a download."""
    return call.name in (ACCEPT.name, DOWNLOAD)


def failure_line(result: str, *, output_is_shown: bool) -> str:
    """Say why a call failed: the end of its result, without the advice that it has for the model."""
    if result.startswith(REJECTED):
        return "you said no"
    *earlier, last = result.strip().removeprefix("Error: ").split("\n")
    printed = [line for line in earlier if not (line.startswith("[") and line.endswith("]"))]
    return one_line(last if output_is_shown else " ".join([*printed[-1:], last]), 160)


def route_line(routed: Routed) -> str:
    return one_line(f"Route: {routed.agent or routed.route}, by the {routed.by}: {routed.why}", 200)


def timeline_note(event: Event) -> tuple[str, bool] | None:
    """Return a timeline's line for an event that is no reply or call, and whether it is a warning."""
    payload = event.payload
    match payload:
        case ev.ContextAdded() if event.sources:
            return f"Given: {', '.join(event.sources)}", False
        case ev.Compacted():
            return f"Compacted: {payload.dropped} messages summarised, {len(payload.cleared)} results cleared", True
        case ev.Proxied():
            hosts = dict.fromkeys(urlsplit(transfer.url).netloc for transfer in payload.transfers)
            problems = dict.fromkeys(transfer.problem for transfer in payload.transfers if transfer.problem)
            summary = f"Proxy: {counted(payload.count, 'request')} to {', '.join(hosts)}."
            return " ".join([summary, *problems]), bool(problems)
        case ev.JobsListed() if payload.jobs:
            return "Jobs: " + "; ".join(_job_note(job, "was left running") for job in payload.jobs), False
        case ev.Remembered():
            return f"Memory, {payload.outcome}: {payload.claim}", False
        case ev.PatchProposed() if payload.patch and not payload.automatic:
            return f"Proposed patch {payload.id} to {payload.patch.target}", True
        case ev.HookRan() if payload.verdict != "pass":
            return f"{payload.moment} hook: {payload.verdict}: {payload.text}", True
        case ev.RunConfigured() if event.sequence > 1:
            return "Resumed.", False
        case ev.Routed():
            return route_line(payload), False
        case ev.Checked() if payload.moment != "end":
            return f"Check {'passed' if payload.passed else 'failed'}: {one_line(payload.check)}", not payload.passed
        case ev.ReminderAdded():
            return f"Told: {payload.text}", True
        case ev.Stopped() if payload.status is not Status.DONE:
            return f"{payload.status.capitalize()}. {payload.reason}", True
        case ev.Undone():
            return f"Undone: {', '.join(payload.paths)}", True
    return None
