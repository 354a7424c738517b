"""Search and clear the baselines of all projects, so that forgotten text does not stay in them."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from remit.store.fs.files import stamp
from remit.store.fs.layout import Layout
from remit.store.secrets.vault import Vault
from remit.store.undo import watch_markers
from remit.store.undo.baseline import COPIES, LISTING, SNAPSHOTS
from remit.store.undo.history import unpack
from remit.store.undo.large_files import LARGE


def outdated(layout: Layout, vault: Vault) -> Iterator[tuple[str, bytes]]:
    """Yield the version and content of each copy whose file has since changed or gone."""
    for folder in (layout.state / SNAPSHOTS).glob("*/"):
        current = _current_versions(folder / LISTING)
        for copy in (folder / COPIES).glob("[!.]*"):
            content = None if copy.name in current else unpack(copy, copy.name, vault)
            if content is not None:
                yield copy.name, content


def _current_versions(listing: Path) -> set[str]:
    versions = set()
    with suppress(OSError, ValueError, KeyError, TypeError):
        for name, (recorded_stamp, version, _) in json.loads(listing.read_bytes())["files"].items():
            with suppress(OSError):
                if stamp(os.lstat(name)) == recorded_stamp:
                    versions.add(version)
    return versions


def are_in_use(layout: Layout) -> bool:
    """Whether undo may still need the baselines: a command is running, or was when its process died."""
    return bool(watch_markers.all_markers(layout))


def clear(layout: Layout, versions: Collection[str]) -> None:
    """Remove the baselines, which the next command makes again. Of those in use, remove only these versions."""
    for entry in list((layout.state / SNAPSHOTS).glob("*")):
        if entry.name == LARGE:  # no baseline: undo has no other copy of these
            continue
        if not entry.is_dir():  # a list of files, as 0.1.0 kept it
            entry.unlink(missing_ok=True)
        elif are_in_use(layout):
            for path in (entry / LISTING, *(entry / COPIES / version for version in versions)):
                path.unlink(missing_ok=True)
        else:
            _empty(entry)


def _empty(folder: Path) -> None:
    """Empty a folder. The copies go in one step, so that a command which starts meanwhile sees that they are gone."""
    entries = list(folder.iterdir())
    discarded = Path(tempfile.mkdtemp(dir=folder))
    for entry in entries:
        with suppress(FileNotFoundError):
            entry.rename(discarded / entry.name)
    shutil.rmtree(discarded)
