"""Marker files in `.remit/watching`, by which other processes know that a run has commands running."""

from pathlib import Path

from remit.store.fs.layout import Layout


def marker_of(layout: Layout, run: str) -> Path:
    return layout.state / "watching" / run


def background_marker(marker: Path) -> Path:
    """Return the file which says that the run has only background jobs, none able to write the workspace's top."""
    return marker.with_name(f".{marker.name}-background")


def all_markers(layout: Layout) -> list[Path]:
    return list((layout.state / "watching").glob("[!.]*"))


def busy_runs(layout: Layout) -> list[str]:
    """List the runs whose commands are worth waiting for. A dev server in a project may run all day."""
    return [marker.name for marker in all_markers(layout) if not background_marker(marker).exists()]
