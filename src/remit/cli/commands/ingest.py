"""`remit ingest`."""

from dataclasses import asdict

from remit.cli.options import WHERE, WorkspaceFlags
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import print_json, say, wait_for
from remit.core.errors import UsageError


def ingest(*sources: str, where: WorkspaceFlags = WHERE) -> int:
    """Copy a folder, a vault, an OKF bundle, a document or a web page into memory/knowledge/.

    Args:
        sources: Paths or URLs. Running it again takes only what has changed.
    """
    if not sources:
        raise UsageError("Name a folder, a file or a URL.")
    workspace = where.open()
    with Display(json=True) as display:
        reports = [wait_for(workspace.memory.ingest(each, display)) for each in sources]
    if where.json:
        print_json([asdict(each) for each in reports])
    for report in () if where.json else reports:
        say(
            f"{report.place}: {len(report.added):,} added, {len(report.updated):,} updated, "
            f"{report.unchanged:,} unchanged."
        )
        for source, why in report.skipped.items():
            say(f"Skipped {source}: {why.rstrip('.')}.", "yellow", stderr=True)
        if report.untrusted:
            say(
                f"It is not trusted, so it joins no request unasked. "
                f"To change that: `remit trust confirm {workspace.path / report.place}`",
                "yellow",
                stderr=True,
            )
    return int(any(each.failed for each in reports))
