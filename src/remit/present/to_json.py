"""The JSON of the command line and of the HTTP API. Keys may be added, and never changed."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from remit.api.triggers import TriggerStatus
from remit.core.events import Event
from remit.core.run import Run
from remit.engine.calls.approvals import Approval
from remit.engine.changes.patches import Proposal
from remit.store.fs.files import shown
from remit.store.journal.firings import Firing
from remit.store.journal.outbox import Queued
from remit.store.journal.run_stats import Tally
from remit.triggers.proposed_actions import Action

Json = dict[str, Any]


def deleted(run: Run) -> list[str]:
    """Git deletes files of its own all the time. Only a whole repository's going is news."""
    paths = [Path(path).parent if Path(path).parts[-2:] == (".git", "HEAD") else Path(path) for path in run.deleted]
    return [shown(path, Path(run.contract.folder)) for path in paths if ".git" not in path.parts[:-1]]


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
    about = {"run": event.run, "sequence": event.sequence, "time": event.time.isoformat(), "type": event.payload.type}
    return about | {
        "trust": event.trust.name,
        "sources": event.sources,
        "payload": event.payload.model_dump(mode="json"),
    }


def approval(approval: Approval) -> Json:
    return asdict(approval) | {"expires": approval.expires.isoformat(), "trust": approval.trust.name}


def patch(proposal: Proposal) -> Json:
    patch = proposal.patch
    about = {"id": proposal.id, "status": proposal.status, "run": proposal.run, "trust": proposal.trust.name}
    edits = [{"operation": edit.operation, "line": edit.start + 1, "lines": edit.lines} for edit in patch.edits]
    return about | patch.model_dump() | {"edits": edits}


def firing(firing: Firing) -> Json:
    about = {"time": firing.time.isoformat(), "outcome": firing.outcome, "count": firing.count}
    return {"trigger": firing.trigger, **about, "run": firing.run, "detail": firing.detail or None}


def trigger(standing: TriggerStatus) -> Json:
    file = standing.trigger
    return {
        "name": file.name,
        "path": str(file.path),
        "description": file.heading.description,
        "when": file.when,
        "paused": standing.paused,
        "next": standing.next.astimezone(file.timing.zone).isoformat() if standing.next and file.timing else None,
        "last": standing.last and firing(standing.last),
        "error": standing.error or None,
        "failures": standing.failures,
        "guard_exits": standing.counts.get("declined", 0),
        "counts": standing.counts,
        "cost_usd": standing.usd,
        "tokens": standing.tokens,
    }


def action(action: Action) -> Json:
    asked = action.asked if action.state == "open" else None
    return {
        "run": action.run,
        "title": action.title,
        "state": action.state,
        "approval": asked and asked.id,
        "tool": action.call.name,
        "arguments": action.call.arguments,
        "preview": asked and asked.preview,
        "trust": action.trust.name,
        "proposed": action.proposed.isoformat(),
        "expires": asked and asked.expires.isoformat(),
        "result": action.result or None,
    }


def stats(found: dict[str, list[Tally]]) -> Json:
    return {kind: [asdict(each) | {"clean_rate": each.clean_rate} for each in rows] for kind, rows in found.items()}


def notice(notice: Queued) -> Json:
    return {"time": notice.time.isoformat(), "about": notice.message.about, "text": notice.message.text}
