"""`remit ingest`."""

from dataclasses import asdict
from pathlib import Path

from remit.api.types import Ingestion
from remit.cli import exit_status
from remit.cli.options import NO_FLAGS, WorkspaceFlags
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import print_json, run_blocking, say
from remit.core.errors import UsageError


def ingest(*sources: str, flags: WorkspaceFlags = NO_FLAGS) -> int:
    """Copy a folder, a vault, an OKF bundle, a document or a web page into memory/knowledge/.

    Args:
        sources: Paths or URLs. A second run copies only what has changed.
    """
    if not sources:
        raise UsageError("Name a folder, a file or a URL.")
    workspace = flags.open()
    with Display(json=True) as display:
        reports = [run_blocking(workspace.memory.ingest(source, display)) for source in sources]
    if flags.json:
        print_json(list(map(asdict, reports)))
    else:
        for report in reports:
            _print_report(report, workspace.path)
    return exit_status.failed_if(any(report.failed for report in reports))


def _print_report(report: Ingestion, root: Path) -> None:
    say(
        f"{report.place}: {len(report.added):,} added, {len(report.updated):,} updated, {report.unchanged:,} unchanged."
    )
    for source, why in report.skipped.items():
        say(f"Skipped {source}: {why.rstrip('.')}.", "yellow", stderr=True)
    if report.untrusted:
        advice = f"To change that: `remit trust confirm {root / report.place}`"
        say(f"It is not trusted, so it is never added to a request automatically. {advice}", "yellow", stderr=True)
