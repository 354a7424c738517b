"""The commands that show what runs did, and undo it."""

import json
import sys
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from remit.api import owner_named_files
from remit.api.types import Audit, UndoReport
from remit.api.workspace import Workspace
from remit.cli import exit_status
from remit.cli.options import NO_FLAGS, Count, Limit, WorkspaceFlags
from remit.cli.ui import prompts, trees
from remit.cli.ui.terminal import print_error, print_json, print_plain, print_table, run_blocking, say
from remit.cli.ui.timeline import print_timeline
from remit.core.errors import StorageError, UsageError
from remit.core.formatting import counted, dollars, one_line
from remit.core.run import Run
from remit.core.view import View
from remit.present import to_json
from remit.present.text import display_path
from remit.present.undo_report import describe_undo


def named_or_latest(workspace: Workspace, run: str | None) -> Run:
    if run:
        return workspace.get(run)
    latest = workspace.runs(1)
    if not latest:
        raise UsageError("There are no runs yet.")
    return latest[0]


def runs(
    *,
    limit: Limit | None = None,
    children: Annotated[bool, Parameter(name="--all")] = False,
    flags: WorkspaceFlags = NO_FLAGS,
) -> None:
    """List runs, newest first.

    Args:
        limit: How many to list. Default: 20, or all with --json.
        children: List child runs too.
    """
    workspace = flags.open()
    listed = workspace.runs(limit or (None if flags.json else 20), children=children)
    if flags.json:
        print_json([to_json.run(run) for run in listed])
    elif not listed:
        say('No runs yet. Try: remit run "What is in this folder?"', stderr=True)
    else:
        rows = (_row(run, workspace.oversight.local(run.started)) for run in listed)
        print_table(("run", "started", "status", "steps", "cost", "request"), rows)


def _row(run: Run, started: datetime) -> tuple[object, ...]:
    request = run.contract.intent.partition("\n\n")[0]
    if run.contract.trigger:
        request = f"[{run.contract.trigger}] {request}"
    return run.id, f"{started:%b %d %H:%M}", run.status, len(run.steps), dollars(run.usage.cost_usd), request


def show(
    run: str | None = None,
    /,
    *,
    full: bool = False,
    html: bool = False,
    hide: Annotated[tuple[str, ...], Parameter(negative="")] = (),
    flags: WorkspaceFlags = NO_FLAGS,
) -> None:
    """Show what a run did, step by step.

    Args:
        run: The run's id. Default: the latest run.
        full: Show each result in full.
        html: Write one HTML page to share, with keys masked. It goes to a file here, unless you redirect the output.
        hide: Another text to mask on that page.
    """
    workspace = flags.open()
    chosen = named_or_latest(workspace, run)
    if html:
        _share(workspace, chosen, hide, flags)
        return
    if hide:
        raise UsageError("--hide goes with --html.")
    events = workspace.events(chosen)
    tree = workspace.tree(chosen)
    if flags.json:
        print_json(to_json.run(chosen) | {"events": list(map(to_json.event, events)), "tree": trees.as_json(tree)})
        return
    print_timeline(chosen, events, workspace.oversight.local(chosen.started), full=full)
    if tree.children:
        trees.print_runs(tree)


def _share(workspace: Workspace, run: Run, hide: tuple[str, ...], flags: WorkspaceFlags) -> None:
    from remit.web.console import sharing

    masked = sharing.mask_run(workspace, run.id, hide)
    page = sharing.render_shared_page(workspace, masked)
    if not (flags.json or sys.stdout.isatty()):
        print_plain(page.encode("ascii", "xmlcharrefreplace").decode())  # whatever the shell encodes it as
        return
    path = Path(sharing.file_name(run.id)).resolve()
    if not flags.json and sys.stdin.isatty():
        for events in masked.events:
            masked_run = Run.fold(events)
            print_timeline(masked_run, events, workspace.oversight.local(masked_run.started), full=True)
        say("\nKeys and passwords that Remit recognised are masked. To mask more, add --hide TEXT.", "yellow")
        if not run_blocking(prompts.confirm(f"Save this as {path.name}? [y/N] ")):
            say("Nothing was saved.")
            return
    owner_named_files.save(path, page)
    flags.report({"run": run.id, "path": path}, f"Wrote {path}.")


def why(subject: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Trace a file or a run's answer back to its sources.

    Args:
        subject: A file, or a run's id.
    """
    link = flags.open().why(subject)
    if flags.json:
        print_json(trees.link_json(link))
    else:
        trees.print_links(link)


def land(run: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Apply the staged writes of a run whose checks failed."""
    workspace = flags.open()
    names = [display_path(path, workspace.folder) for path in workspace.land(run)]
    flags.report(names, "\n".join(f"Applied {name}" for name in names) or "The files already are as it left them.")


def replay(run: str | None = None, /, *, step: Count | None = None, flags: WorkspaceFlags = NO_FLAGS) -> int:
    """Rebuild every prompt and decision of a run, and compare them with the record. Calls no model or tool.

    Args:
        run: The run's id. Default: the latest run.
        step: Print everything that the model saw at this step.
    """
    workspace = flags.open()
    rebuilt = workspace.replay(named_or_latest(workspace, run))
    if step:
        views = [item.view for item in rebuilt if item.view]
        if step > len(views):
            raise UsageError(f"That run has {counted(len(views), 'step')}.")
        _print_view(views[step - 1], flags)
    elif flags.json:
        print_json([{key: getattr(item, key) for key in ("sequence", "kind", "summary", "same")} for item in rebuilt])
    else:
        rows = [(item.sequence, item.kind, "same" if item.same else "DIFFERS", item.summary) for item in rebuilt]
        print_table(("event", "rebuilt", "record", "what"), rows)
    return exit_status.failed_if(not all(item.same for item in rebuilt))


def _print_view(view: View, flags: WorkspaceFlags) -> None:
    parts = [("system", view.system), *(("tool", tool.model_dump_json()) for tool in view.tools)]
    for message in view.messages:
        calls = [f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}" for call in message.calls]
        parts.append(("result" if message.answers else message.role, "\n".join([message.text, *calls]).strip()))
    if flags.json:
        print_json([{"role": role, "text": text} for role, text in parts])
        return
    for role, text in parts:
        say(f"── {role}", "bold")
        say(text)


def verify(*, reseal: bool = False, flags: WorkspaceFlags = NO_FLAGS) -> int:
    """Check that the journal was not altered.

    Args:
        reseal: Repair a damaged journal: keep all that can be read, and sign it again.
    """
    try:
        audit = flags.open().verify(reseal=reseal)
    except StorageError as error:
        if not flags.json:
            raise
        audit = Audit(0, str(error).rstrip("."))
    if flags.json:
        print_json({"intact": not audit.problem, **asdict(audit)})
    elif audit.problem:
        print_error(
            f"The journal is not intact: {audit.problem}. `remit verify --reseal{flags.workspace_arg}` repairs it."
        )
    elif audit.repairs:
        say("\n".join(["The journal is repaired.", *audit.repairs]))
    else:
        say(f"The journal is intact: {counted(audit.events, 'event')}.")
    return exit_status.failed_if(audit.problem)


def approvals(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List the calls that wait for your approval."""
    waiting = flags.open().approvals()
    if flags.json:
        print_json(list(map(to_json.approval, waiting)))
    elif waiting:
        prompts.show_waiting(waiting, flags.workspace_arg, stderr=False)
    else:
        say("Nothing waits for you.", stderr=True)


def undo(run: str | None = None, /, *, flags: WorkspaceFlags = NO_FLAGS) -> int:
    """Restore the files that a run changed.

    Args:
        run: The run's id. Default: the latest run that changed a file.
    """
    workspace = flags.open()
    report = workspace.undo(run)
    if flags.json:
        print_json(asdict(report) | {"kept": {str(path): why for path, why in report.kept.items()}})
    else:
        print_undo(report, workspace.folder, workspace.get(report.run))
    return exit_status.failed_if(report.kept)


def print_undo(report: UndoReport, folder: Path, run: Run) -> None:
    say(f"Run {run.id}: {one_line(run.contract.intent, 60)}", "dim")
    for line in describe_undo(report, folder):
        say(line.text, "yellow" if line.is_exception else "")
