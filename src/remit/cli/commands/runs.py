"""The commands that look at what runs did, and take it back."""

import json
import sys
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from remit.api.workspace import Workspace
from remit.cli.options import WHERE, Count, Limit, WorkspaceFlags
from remit.cli.ui import prompts, trees
from remit.cli.ui.terminal import complain, print_json, print_plain, print_table, say, wait_for
from remit.cli.ui.timeline import print_timeline
from remit.core.errors import StorageError, UsageError
from remit.core.formatting import counted, dollars, one_line
from remit.core.run import Run
from remit.engine.changes.undo import Undo
from remit.present import to_json
from remit.present.undo_report import describe_undo
from remit.store.fs.files import shown, write_atomically
from remit.store.journal.verify import Audit


def named_or_latest(workspace: Workspace, run: str | None) -> Run:
    if not (found := [workspace.get(run)] if run else workspace.runs(1)):
        raise UsageError("There are no runs yet.")
    return found[0]


def runs(
    *,
    limit: Limit | None = None,
    children: Annotated[bool, Parameter(name="--all")] = False,
    where: WorkspaceFlags = WHERE,
) -> None:
    """List runs, newest first.

    Args:
        limit: How many. By default 20, or with --json all.
        children: List child runs too.
    """
    found = (workspace := where.open()).runs(limit or (None if where.json else 20), children=children)
    if where.json:
        print_json([to_json.run(run) for run in found])
    elif not found:
        say('No runs yet. Try: remit run "What is in this folder?"', stderr=True)
    else:
        rows = (_row(run, workspace.oversight.local(run.started)) for run in found)
        print_table(("run", "started", "status", "steps", "cost", "request"), rows)


def _row(run: Run, started: datetime) -> tuple[object, ...]:
    return (
        run.id,
        f"{started:%b %d %H:%M}",
        run.status,
        len(run.steps),
        dollars(run.usage.cost_usd),
        f"[{run.contract.trigger}] " * bool(run.contract.trigger) + run.contract.intent.partition("\n\n")[0],
    )


def show(
    run: str | None = None,
    /,
    *,
    full: bool = False,
    html: bool = False,
    hide: Annotated[tuple[str, ...], Parameter(negative="")] = (),
    where: WorkspaceFlags = WHERE,
) -> None:
    """Show what a run did, step by step.

    Args:
        run: By default the latest.
        full: Show every result whole.
        html: Write it as one page to share, with keys masked: to a file here, or to where the output is redirected.
        hide: A further text to mask on that page.
    """
    workspace = where.open()
    found = named_or_latest(workspace, run)
    if html:
        return _share(workspace, found, hide, where)
    if hide:
        raise UsageError("--hide goes with --html.")
    events = workspace.events(found)
    tree = workspace.tree(found)
    if not where.json:
        print_timeline(found, events, workspace.oversight.local(found.started), full=full)
        return trees.print_runs(tree) if tree.children else None
    return print_json(to_json.run(found) | {"events": list(map(to_json.event, events)), "tree": trees.as_json(tree)})


def _share(workspace: Workspace, run: Run, hide: tuple[str, ...], where: WorkspaceFlags) -> None:
    from remit.web.console import sharing

    masked = sharing.mask_run(workspace, run.id, hide)
    page = sharing.page(workspace, masked)
    if not (where.json or sys.stdout.isatty()):
        print_plain(page.encode("ascii", "xmlcharrefreplace").decode())  # whatever the shell encodes it as
        return
    path = Path(sharing.file_name(run.id)).resolve()
    if not where.json and sys.stdin.isatty():
        for events in masked.events:
            told = Run.fold(events)
            print_timeline(told, events, workspace.oversight.local(told.started), full=True)
        say("\nKeys and passwords that Remit recognised are masked. To mask more, add --hide TEXT.", "yellow")
        if not wait_for(prompts.agrees(f"Save this as {path.name}? [y/N] ")):
            say("Nothing was saved.")
            return
    write_atomically(path, page.encode())
    if where.json:
        print_json({"run": run.id, "path": path})
    else:
        say(f"Wrote {path}.")


def why(subject: str, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Follow a file or a run's answer back to where it came from.

    Args:
        subject: A file or a run.
    """
    link = where.open().why(subject)
    print_json(trees.link_json(link)) if where.json else trees.print_links(link)


def land(run: str, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Take the staged writes of a run whose contract did not hold."""
    workspace = where.open()
    names = [shown(path, workspace.folder) for path in workspace.land(run)]
    print_json(names) if where.json else say(
        "\n".join(f"Landed {name}" for name in names) or "The files already are as it left them."
    )


def replay(run: str | None = None, /, *, step: Count | None = None, where: WorkspaceFlags = WHERE) -> int:
    """Rebuild every view and decision of a run, with no model call and no effect.

    Args:
        run: By default the latest.
        step: Print all that the model saw at this step.
    """
    workspace = where.open()
    rebuilt = workspace.replay(named_or_latest(workspace, run))
    views = [each.view for each in rebuilt if each.view]
    if step and step > len(views):
        raise UsageError(f"That run has {counted(len(views), 'step')}.")
    if step:
        view = views[step - 1]
        parts = [("system", view.system), *(("tool", tool.model_dump_json()) for tool in view.tools)]
        for message in view.messages:
            calls = [f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}" for call in message.calls]
            parts.append(("result" if message.answers else message.role, "\n".join([message.text, *calls]).strip()))
        if where.json:
            print_json([{"role": role, "text": text} for role, text in parts])
        for role, text in () if where.json else parts:
            say(f"── {role}", "bold")
            say(text)
    elif where.json:
        print_json([{"sequence": r.sequence, "kind": r.kind, "summary": r.summary, "same": r.same} for r in rebuilt])
    else:
        rows = [(each.sequence, each.kind, "same" if each.same else "DIFFERS", each.summary) for each in rebuilt]
        print_table(("event", "rebuilt", "record", "what"), rows)
    return int(not all(each.same for each in rebuilt))


def verify(*, reseal: bool = False, where: WorkspaceFlags = WHERE) -> int:
    """Check that the journal was not altered.

    Args:
        reseal: Repair a damaged journal: keep all that can be read, and sign it anew.
    """
    try:
        audit = where.open().verify(reseal=reseal)
    except StorageError as error:
        if not where.json:
            raise
        audit = Audit(0, str(error).rstrip("."))
    if where.json:
        print_json({"intact": not audit.problem, **asdict(audit)})
    elif audit.problem:
        complain(f"The journal is not intact: {audit.problem}. `remit verify --reseal{where.flags}` repairs it.")
    elif audit.repairs:
        say("\n".join(["The journal is repaired.", *audit.repairs]))
    else:
        say(f"The journal is intact: {counted(audit.events, 'event')}.")
    return int(bool(audit.problem))


def approvals(*, where: WorkspaceFlags = WHERE) -> None:
    """List the calls that wait for you."""
    waiting = where.open().approvals()
    if where.json:
        print_json(list(map(to_json.approval, waiting)))
    elif waiting:
        prompts.show_waiting(waiting, where.flags, stderr=False)
    else:
        say("Nothing waits for you.", stderr=True)


def undo(run: str | None = None, /, *, where: WorkspaceFlags = WHERE) -> int:
    """Put back the files that a run changed.

    Args:
        run: By default the latest that changed any.
    """
    workspace = where.open()
    report = workspace.undo(run)
    if where.json:
        print_json(asdict(report) | {"kept": {str(path): why for path, why in report.kept.items()}})
    else:
        print_undo(report, workspace.folder, workspace.get(report.run))
    return int(bool(report.kept))


def print_undo(report: Undo, folder: Path, run: Run) -> None:
    say(f"Run {run.id}: {one_line(run.contract.intent, 60)}", "dim")
    for line in describe_undo(report, folder):
        say(line.text, "yellow" if line.is_exception else "")
