"""Keep ingested copies true to their local sources."""

import threading
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from remit.core.base import digest
from remit.core.errors import RemitError
from remit.core.limits import DOCUMENT_BYTES
from remit.core.updates import ignore
from remit.memory import indexes
from remit.memory.ingest import IngestedCopy, Ingester, list_copies
from remit.memory.writer import MemoryWriter
from remit.search.sources import PROSE
from remit.store.fs import safe_open
from remit.store.fs.files import stamp_of, write_atomically
from remit.store.fs.layout import real
from remit.store.journal.leases import Leases

INGESTING = "ingesting"  # the lease that is held while copies are written


class IngestedCopies:
    """The copies in `memory/knowledge/` that have a source on this machine."""

    def __init__(self, writer: MemoryWriter, leases: Leases) -> None:
        self._writer = writer
        self._leases = leases
        self._lock = threading.Lock()
        self._copies: dict[Path, IngestedCopy] = {}
        self._position = 0  # in the journal
        self.outdated: dict[Path, Path] = {}  # copies that could not follow their changed sources, with those sources

    def source_to_edit(self, path: Path) -> Path | None:
        """Return the text file that the note at this path is a copy of, if that is still there."""
        copy = self._copies.get(path)
        if copy and copy.source.suffix.lower() in PROSE and copy.source.is_file():
            return copy.source
        return None

    def refresh(self, now: datetime) -> None:
        """Copy each changed source again. A copy that was edited is left as it is, and is listed as outdated."""
        with self._lock:
            changed = self._list_changed()
            if changed and not self._leases.held(INGESTING):
                with suppress(RemitError, OSError), self._leases.hold(INGESTING):  # what fails stays outdated
                    renewed = Ingester(self._writer, now, ignore).renew(changed)
                    indexes.renew_entries(self._writer, renewed)
                self._writer.stores.labels.catch_up()
                changed = self._list_changed()
            self.outdated = {copy.path: copy.source for copy in changed}

    def _list_changed(self) -> list[IngestedCopy]:
        """List the copies whose sources have changed. A source is read only if its stamp is new."""
        layout = self._writer.layout
        news = self._writer.journal.events_of_types_after(self._position, "ingested", "erased")
        if news:
            self._position = news[-1][0]
            self._copies = {real(copy.path): copy for copy in list_copies(self._writer.journal, layout.root)}
        if not self._copies:
            return []

        cache = layout.local / "unchanged-sources"  # hashes only, so that it names nothing that was forgotten
        known = set(cache.read_text("ascii", "replace").split()) if cache.exists() else set()
        unchanged = set()
        changed = []
        for copy in self._copies.values():
            stamp = stamp_of(copy.source)
            if not stamp:
                continue
            key = digest(f"{copy.source} {copy.source_hash} {stamp}")[:16]
            if key in known or not _has_changed(copy):
                unchanged.add(key)
            elif copy.path.exists():
                changed.append(copy)
        if unchanged != known:
            with suppress(RemitError, OSError):
                write_atomically(cache, "\n".join(unchanged).encode(), durable=False)
        return changed


def _has_changed(copy: IngestedCopy) -> bool:
    """Return whether the source has other content now. A link that has taken its place is not followed."""
    try:
        with safe_open.open_file(copy.source) as file:
            return digest(file.read(DOCUMENT_BYTES + 1)) != copy.source_hash
    except (OSError, RemitError):
        return False
