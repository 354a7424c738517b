"""Copy documents, vaults, bundles and web pages into `memory/knowledge/`, once each and with their sources."""

import asyncio
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path, PurePath

from remit.core import events as ev
from remit.core.base import digest
from remit.core.checks import as_list
from remit.core.errors import RemitError, UsageError
from remit.core.limits import DOCUMENT_BYTES
from remit.core.trust import Trust
from remit.core.updates import Listener, Progress
from remit.memory import okf_bundles
from remit.memory.claims import generated_by_remit
from remit.memory.vault_links import LinkRewriter
from remit.memory.writer import MemoryWriter
from remit.search.sources import MARKDOWN, PROSE, list_linked_notes
from remit.store.formats import documents, forms, front_matter, notes, okf
from remit.store.formats.encoding import decode
from remit.store.fs import own_writes, safe_open
from remit.store.fs.files import describe_error, format_size, version, write_atomically
from remit.store.fs.layout import real
from remit.store.journal.journal import Journal
from remit.store.secrets import secret_files

BATCH = 200  # files in one journal entry
_MIN_DUPLICATE_BYTES = 200  # smaller files may be equal by chance
_DUPLICATE_REASON = "the same is in"
IngestedFile = tuple[str, str, str]  # a source's hash, its note's name, and that note's hash


@dataclass
class Ingestion:
    """What one ingest did."""

    place: str  # in the workspace
    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  # sources, each with the reason
    untrusted: bool = False

    @property
    def failed(self) -> bool:
        """Whether none of the source is in memory, not even as a copy from elsewhere."""
        if self.added or self.updated or self.unchanged:
            return False
        return not all(reason.startswith(_DUPLICATE_REASON) for reason in self.skipped.values())


@dataclass(frozen=True)
class IngestedCopy:
    """The note that was last made from a local file."""

    origin: Path  # the file or folder that the owner gave
    source: Path
    source_hash: str
    name: str  # in the workspace
    path: Path
    note_hash: str


def list_copies(journal: Journal, root: Path) -> list[IngestedCopy]:
    """List the copies of local files that the journal records. The owner may have deleted some since."""
    copies = {}
    for _, event in journal.events_of_types_after(0, "ingested"):
        entry = event.payload
        if isinstance(entry, ev.Ingested) and Path(entry.origin).is_absolute():
            for source, (source_hash, name, note_hash) in entry.files.items():
                copies[name] = IngestedCopy(Path(entry.origin), Path(source), source_hash, name, root / name, note_hash)
    return list(copies.values())


class Ingester:
    def __init__(self, writer: MemoryWriter, now: datetime, listener: Listener) -> None:
        self._writer = writer
        self._now = now
        self._listener = listener
        self._ingested: dict[str, IngestedFile] = {}  # by source file
        self._destinations: dict[str, str] = {}  # by origin: the file, folder or URL that the owner gave
        for _, event in writer.journal.events_of_types_after(0, "ingested"):
            entry = event.payload
            if isinstance(entry, ev.Ingested) and entry.place:
                self._ingested |= entry.files
                self._destinations[entry.origin] = entry.place
        self._notes_by_hash = {source_hash: name for source_hash, name, _ in self._ingested.values()}
        self._unrecorded: dict[str, IngestedFile] = {}

    def page(self, url: str, text: str) -> Ingestion:
        """Ingest a web page. Its note's name says nothing, since a label's path is signed into the journal for good."""
        report = Ingestion(self._reserve_destination(url, f"web {digest(url)[:8]}", ".md"), untrusted=True)
        self._store(report, url, digest(text), report.place, lambda: self._wrap_text(text, url, url), Trust.UNTRUSTED)
        self._record_batch(url)
        return report

    async def path(self, source: Path) -> Ingestion:
        """Ingest a file or a folder."""
        self._check_source(source)
        origin = str(source)
        is_bundle = source.is_dir() and okf_bundles.is_bundle(source)
        if source.is_file():
            report = Ingestion(self._reserve_destination(origin, source.stem, ".md"))
            names = {source: report.place}
        else:
            paths = self._list_folder(source, is_bundle)
            report = Ingestion(self._reserve_destination(origin, source.name))
            names = {path: f"{report.place}/{_name_copy(path.relative_to(source), is_bundle)}" for path in paths}

        links = LinkRewriter(source, names)
        linked_notes = {path for folder in self._writer.layout.linked for path in list_linked_notes(folder.path)}
        for done, (path, name) in enumerate(names.items()):
            self._listener(Progress("Ingesting", done, len(names)))
            await asyncio.sleep(0)  # so that Ctrl-C is heard
            if str(path) in linked_notes:
                report.skipped[str(path)] = f"{_DUPLICATE_REASON} a linked folder, and needs no copy"
                continue
            try:
                self._ingest_file(report, path, name, links, source if is_bundle else None)
            except (RemitError, OSError) as error:
                report.skipped[str(path)] = describe_error(error)
            if len(self._unrecorded) >= BATCH:
                self._record_batch(origin)
        if self._unrecorded:
            self._record_batch(origin)
        self._listener(Progress("Ingesting", len(names), len(names)))
        return report

    def renew(self, copies: Sequence[IngestedCopy]) -> list[str]:
        """Make these copies again, except those that were edited. Return the names of the new ones."""
        unedited = [copy for copy in copies if version(copy.path) == copy.note_hash]
        renewed = []
        for origin in {copy.origin for copy in unedited}:
            report = Ingestion(self._destinations[str(origin)])
            names = {Path(source): name for source, (_, name, _) in self._ingested.items()}
            links = LinkRewriter(origin, {path: name for path, name in names.items() if path.is_relative_to(origin)})
            bundle = origin if origin.is_dir() and okf_bundles.is_bundle(origin) else None
            for copy in unedited:
                if copy.origin == origin:
                    with suppress(RemitError, OSError):  # the copy stays outdated
                        self._ingest_file(report, copy.source, copy.name, links, bundle, is_renewal=True)
            if self._unrecorded:
                self._record_batch(str(origin))
            renewed += report.updated
        return renewed

    def _check_source(self, source: Path) -> None:
        layout = self._writer.layout
        if not source.exists():
            raise UsageError(f"{source} does not exist.")
        if source.is_relative_to(layout.memory) or source.is_relative_to(layout.state):
            raise UsageError(f"{source} is in the workspace's memory or its control files already.")
        if source.is_file() and not _is_readable(source):
            raise UsageError(f"{source.name} is not Markdown, text, PDF, Word, Excel or HTML.")

    def _list_folder(self, folder: Path, is_bundle: bool) -> list[Path]:
        outside_memory = (
            path for path in okf_bundles.pages(folder) if not path.is_relative_to(self._writer.layout.memory)
        )
        paths = [path for path in outside_memory if is_bundle or _is_readable(path)]
        if not paths:
            raise UsageError(f"{folder} holds no Markdown, text, PDF, Word, Excel or HTML file.")
        return paths

    def _reserve_destination(self, origin: str, title: str, suffix: str = "") -> str:
        """Return where an origin's copies go. This is recorded first, so that a retry after a crash goes there too."""
        if origin not in self._destinations:
            base = f"memory/knowledge/{forms.slug(title, 8)}"
            name = f"{base}{suffix}"
            numbers = count(2)
            while name in self._destinations.values() or (self._writer.layout.root / name).exists():
                name = f"{base}-{next(numbers)}{suffix}"
            self._destinations[origin] = name
            self._record_batch(origin)
        return self._destinations[origin]

    def _record_batch(self, origin: str) -> None:
        entry = ev.Ingested(origin=origin, place=self._destinations[origin], files=self._unrecorded)
        self._writer.journal.note(entry, Trust.VERIFIED, self._now)
        self._ingested |= self._unrecorded
        self._unrecorded = {}

    def _ingest_file(
        self,
        report: Ingestion,
        path: Path,
        name: str,
        links: LinkRewriter,
        bundle: Path | None,
        *,
        is_renewal: bool = False,
    ) -> None:
        size = path.stat().st_size
        if size > DOCUMENT_BYTES:
            raise RemitError(f"it is {format_size(size)}")
        if secret_files.kind_of(path):
            raise RemitError("it is a file of secrets")
        data = safe_open.read(path) if is_renewal else path.read_bytes()  # nobody is there to vouch for a link

        def convert() -> bytes:
            if bundle:
                return okf_bundles.nest(data, path.relative_to(bundle).as_posix(), report.place.removeprefix("memory/"))
            suffix = path.suffix.lower()
            if suffix in documents.CONVERTERS:
                return self._wrap_text(documents.convert(data, suffix, path.name), path.stem, path.as_uri())
            if suffix in MARKDOWN:
                return _convert_markdown(data, path, name, links)
            return self._wrap_text(decode(data, path.name), path.stem, path.as_uri())

        trust = self._writer.stores.labels.of(path).trust
        if trust < Trust.MEDIUM:
            report.untrusted = True
        skip_duplicate = not (bundle or is_renewal) and len(data) > _MIN_DUPLICATE_BYTES
        self._store(report, str(path), digest(data), name, convert, trust, skip_duplicate=skip_duplicate)

    def _wrap_text(self, text: str, default_title: str, resource: str) -> bytes:
        """Return a text as a note, with front matter that names its source."""
        heading = re.search(r"(?m)^# +(.+)", text[:1000])
        meta = {
            "type": "Reference",
            "title": heading[1].strip() if heading else default_title,
            "resource": resource,
            "generated": generated_by_remit(self._now),
            "sources": [{"resource": resource}],
        }
        return okf.document(meta, text)

    def _store(
        self,
        report: Ingestion,
        source: str,
        source_hash: str,
        name: str,
        convert: Callable[[], bytes],
        trust: Trust,
        *,
        skip_duplicate: bool = False,
    ) -> None:
        """Write one note, unless it is there already or was edited. `skip_duplicate` also counts other sources."""
        layout = self._writer.layout
        path = real(layout.root / name)
        on_disk = version(path)
        copy = self._find_copy(source, source_hash, skip_duplicate)
        if copy == name:
            report.unchanged += 1
            return
        if copy:
            report.skipped[source] = f"{_DUPLICATE_REASON} {copy}"
            return
        earlier = self._ingested.get(source)
        if earlier and on_disk and on_disk != earlier[2]:
            report.skipped[source] = f"it has changed, and so has {name}; delete that to take the new version"
            return
        data = secret_files.mask_values(PurePath(source), convert())
        note_hash = digest(data)
        if on_disk and not earlier and on_disk != note_hash:  # its record was erased, or a crash came before it
            report.skipped[source] = f"{name} is there already; delete that to take it again"
            return

        if trust < Trust.MEDIUM:
            labelled = ev.Labelled(path=str(path), content=note_hash, source=f"it came from {source}")
            self._writer.journal.note(labelled, trust, self._now)
        own_writes.leave_receipt(layout, path, note_hash)
        write_atomically(path, data, durable=False)  # the source is still there
        self._unrecorded[source] = source_hash, name, note_hash
        self._notes_by_hash[source_hash] = name
        if on_disk:
            report.updated.append(name)
        else:
            report.added.append(name)

    def _find_copy(self, source: str, source_hash: str, from_any_source: bool) -> str | None:
        """Return the name of an existing note that was made from the same content."""
        earlier = self._ingested.get(source)
        name = None
        if earlier and earlier[0] == source_hash:
            name = earlier[1]
        elif from_any_source:
            name = self._notes_by_hash.get(source_hash)
        return name if name and (self._writer.layout.root / name).exists() else None


def _is_readable(path: Path) -> bool:
    return path.suffix.lower() in (*PROSE, *documents.CONVERTERS)


def _name_copy(relative: Path, is_bundle: bool) -> str:
    """Return the relative path of a file's copy. A document keeps its suffix, so that a.pdf and a.md stay two."""
    if is_bundle:
        return relative.as_posix()
    name = relative.name if relative.suffix == ".md" else f"{relative.name}.md"
    if name in okf.RESERVED:
        name = f"_{name}"
    return relative.with_name(name).as_posix()


def _convert_markdown(data: bytes, path: Path, name: str, links: LinkRewriter) -> bytes:
    relinked = links.rewrite(decode(data, path.name), path)
    text = decode(okf_bundles.make_conforming(relinked.encode(), Path(name)), path.name)
    sources = [*as_list(front_matter.parse(text).meta.get("sources")), {"resource": path.as_uri()}]
    return notes.with_keys(text, {"sources": sources}).encode()
