"""Build the JSON that the command line and the HTTP API return. Keys may be added, but never changed."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from remit.api.triggers import TriggerStatus
from remit.core.events import Event
from remit.core.run import Run
from remit.engine.calls.approvals import Approval
from remit.engine.changes.steering_patches import Proposal
from remit.store.fs.files import display_path
from remit.store.journal.firings import Firing
from remit.store.journal.outbox import QueuedMessage
from remit.store.journal.run_stats import Tally
from remit.triggers.proposed_actions import ProposedAction

Json = dict[str, Any]


def deleted(run: Run) -> list[str]:
    """List the files that a run deleted. Git deletes its own all the time, so only a whole repository is listed."""
    names = []
    for path in map(Path, run.deleted):
        is_repository = path.parts[-2:] == (".git", "HEAD")
        listed = path.parent if is_repository else path
        if ".git" not in listed.parts[:-1]:
            names.append(display_path(listed, Path(run.contract.folder)))
    return names


def run(run: Run) -> Json:
    return {
        "run": run.id,
        "status": run.status,
        "answer": run.answer,
        "trust": run.trust.name,
        "usage": run.usage.model_dump(),
        "reason": run.reason or None,
        "sources": run.sources,
        "deleted": deleted(run),
        "patches": run.patches,
        "request": run.contract.intent,
        "model": run.model,
        "steps": len(run.steps),
        "started": run.started.isoformat(),
        "previous": run.previous,
        "agent": run.contract.agent,
        "parent": run.parent,
        "children": run.children,
        "failure": run.failure,
        "checked": run.verified,
        "value": run.value,
        "trigger": run.contract.trigger,
        "jobs": [job.model_dump(mode="json") for job in run.jobs],
    }


def event(event: Event) -> Json:
    return {
        "run": event.run,
        "sequence": event.sequence,
        "time": event.time.isoformat(),
        "type": event.payload.type,
        "trust": event.trust.name,
        "sources": event.sources,
        "payload": event.payload.model_dump(mode="json"),
    }


def approval(approval: Approval) -> Json:
    return asdict(approval) | {"expires": approval.expires.isoformat(), "trust": approval.trust.name}


def patch(proposal: Proposal) -> Json:
    patch = proposal.patch
    summary = {"id": proposal.id, "status": proposal.status, "run": proposal.run, "trust": proposal.trust.name}
    edits = [{"operation": edit.operation, "line": edit.start + 1, "lines": edit.lines} for edit in patch.edits]
    return summary | patch.model_dump() | {"edits": edits}


def firing(firing: Firing) -> Json:
    return {
        "trigger": firing.trigger,
        "time": firing.time.isoformat(),
        "outcome": firing.outcome,
        "count": firing.count,
        "run": firing.run,
        "detail": firing.detail or None,
    }


def trigger(status: TriggerStatus) -> Json:
    definition = status.trigger
    return {
        "name": definition.name,
        "path": str(definition.path),
        "description": definition.heading.description,
        "when": definition.when,
        "paused": status.paused,
        "next": status.next.astimezone(definition.timing.zone).isoformat()
        if status.next and definition.timing
        else None,
        "last": status.last and firing(status.last),
        "error": status.error or None,
        "failures": status.failures,
        "guard_exits": status.counts.get("declined", 0),
        "counts": status.counts,
        "cost_usd": status.usd,
        "tokens": status.tokens,
    }


def action(action: ProposedAction) -> Json:
    request = action.asked if action.state == "open" else None
    return {
        "run": action.run,
        "title": action.title,
        "state": action.state,
        "approval": request and request.id,
        "tool": action.call.name,
        "arguments": action.call.arguments,
        "preview": request and request.preview,
        "trust": action.trust.name,
        "proposed": action.proposed.isoformat(),
        "expires": request and request.expires.isoformat(),
        "result": action.result or None,
    }


def stats(tallies: dict[str, list[Tally]]) -> Json:
    return {
        kind: [asdict(tally) | {"clean_rate": tally.clean_rate} for tally in rows] for kind, rows in tallies.items()
    }


def notice(notice: QueuedMessage) -> Json:
    return {"time": notice.time.isoformat(), "about": notice.message.about, "text": notice.message.text}
