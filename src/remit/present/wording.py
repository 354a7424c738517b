"""How runs, calls and costs are put into words."""

import json
from pathlib import Path
from urllib.parse import urlsplit

from remit.core import events as ev
from remit.core.events import Event, Failure, Routed, Status
from remit.core.formatting import counted, dollars, one_line
from remit.core.model import Usage
from remit.core.policy import DOWNLOAD
from remit.core.run import CallState, Run
from remit.core.trust import Trust
from remit.core.view import Call
from remit.engine.calls.toolbox import ACCEPT
from remit.present.to_json import deleted

MOST_NAMED = 10


def spent(usage: Usage) -> str:
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out · {dollars(usage.cost_usd)}"


def closing_line(run: Run) -> str:
    changed = len(
        {
            change.path
            for change in run.changes
            if (change.before or change.after) and not change.ignored and ".git" not in Path(change.path).parts
        }
    )
    gone = deleted(run)
    more = f" and {len(gone) - MOST_NAMED} more" * (len(gone) > MOST_NAMED)
    parts = [
        f"{run.status} ({run.failure})"
        if run.status is Status.FAILED and run.failure is not Failure.MODEL
        else run.status,
        run.verified and "checked",
        (run.steps or not (run.children or run.contract.command or run.contract.chore == "/compact"))
        and counted(len(run.steps), "step"),
        run.children and f"{len(run.children)} child{'ren' * (len(run.children) > 1)}",
        changed and f"{counted(changed, 'file')} changed",
        gone and f"deleted {', '.join(gone[:MOST_NAMED])}{more}",
        *map(_job_note, run.jobs),
        run.trust < Trust.MEDIUM and f"trust {run.trust.name}",
    ]
    return " · ".join(str(part) for part in (*parts, spent(run.usage), f"run {run.id}") if part)


def _job_note(job: ev.JobState, running: str = "still runs") -> str:
    name = f"job {job.number} ({one_line(job.command, 40)})"
    if not job.running:
        return f"stopped {name}"
    return f"{name} {running} at {' and '.join(job.urls)}" if job.urls else f"{name} {running}"


def call_line(call: Call) -> str:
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


def as_edited(attempt: CallState) -> Call:
    """The call with the owner's arguments, if they edited it."""
    call = attempt.call
    if attempt.edited is None:
        return call
    arguments = {"name": call.arguments["name"], "arguments": attempt.edited} if call.name == "use" else attempt.edited
    return call.model_copy(update={"arguments": arguments})


def route_line(routed: Routed) -> str:
    return one_line(f"Route: {routed.agent or routed.route}, by the {routed.by}: {routed.why}", 200)


def note_on(event: Event) -> tuple[str, bool] | None:
    """A line for what a timeline tells beside replies and calls, and whether to warn with it."""
    match payload := event.payload:
        case ev.ContextAdded() if event.sources:
            return f"Given: {', '.join(event.sources)}", False
        case ev.Compacted():
            return f"Compacted: {payload.dropped} messages summarised, {len(payload.cleared)} results cleared", True
        case ev.Proxied():
            hosts = dict.fromkeys(urlsplit(each.url).netloc for each in payload.transfers)
            problems = dict.fromkeys(each.problem for each in payload.transfers if each.problem)
            return " ".join([f"Proxy: {counted(payload.count, 'request')} to {', '.join(hosts)}.", *problems]), bool(
                problems
            )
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
