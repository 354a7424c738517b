"""Bring documents, vaults, bundles and pages into `memory/knowledge/`, once each and with their sources."""

import asyncio
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path, PurePath
from urllib.parse import quote, unquote

from remit.core import events as ev
from remit.core.base import digest
from remit.core.checks import as_list
from remit.core.errors import RemitError, UsageError
from remit.core.limits import DOCUMENT_BYTES
from remit.core.trust import Trust
from remit.core.updates import Listener, Progress
from remit.memory import okf_bundles
from remit.memory.claims import producer, stamped
from remit.memory.writer import MemoryWriter
from remit.search.sources import MARKDOWN, PROSE
from remit.store.formats import documents, forms, front_matter, notes, okf
from remit.store.formats.encoding import decode
from remit.store.fs import own_writes
from remit.store.fs.files import describe, size_text, version, write_atomically
from remit.store.fs.layout import real
from remit.store.secrets import secret_files

BATCH = 200
_COMMENT = re.compile(r"(?<![\w%])%%.*?%%", re.S)  # Obsidian shows these to no reader
_TWIN = "the same is in"
Known = tuple[str, str, str]  # a source's hash, its note, and that note's hash


@dataclass
class Ingestion:
    place: str  # in the workspace
    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  # sources, each with the reason
    untrusted: bool = False

    @property
    def failed(self) -> bool:
        """Nothing of it is in memory, not even from elsewhere."""
        taken = self.added or self.updated or self.unchanged
        return not (taken or all(why.startswith(_TWIN) for why in self.skipped.values()))


class Ingester:
    def __init__(self, keeper: MemoryWriter, now: datetime, listener: Listener) -> None:
        self._keeper, self._now, self._listener = keeper, now, listener
        self._known: dict[str, Known] = {}
        self._places: dict[str, str] = {}  # by origin
        for _, event in keeper.journal.facts_after(0, "ingested"):
            if isinstance(done := event.payload, ev.Ingested) and done.place:
                self._known |= done.files
                self._places[done.origin] = done.place
        self._by_content = {known[0]: known[1] for known in self._known.values()}
        self._batch: dict[str, Known] = {}

    def _place_for(self, origin: str, title: str, ending: str = "") -> str:
        """It is recorded before anything is written there, so that a second try after a crash goes to the same."""
        if origin not in self._places:
            names = (f"memory/knowledge/{forms.slug(title, 8)}{f'-{n}' * (n > 1)}{ending}" for n in range(1, 10**6))
            free = (
                each
                for each in names
                if each not in self._places.values() and not (self._keeper.layout.root / each).exists()
            )
            self._places[origin] = next(free)
            self._record(origin)
        return self._places[origin]

    def _record(self, origin: str) -> None:
        self._keeper.journal.note(
            ev.Ingested(origin=origin, place=self._places[origin], files=self._batch), Trust.VERIFIED, self._now
        )
        self._known, self._batch = self._known | self._batch, {}

    def page(self, url: str, text: str) -> Ingestion:
        """Its name says nothing, since its label's path is signed into the journal for good."""
        report = Ingestion(self._place_for(url, f"web {digest(url)[:8]}", ".md"), untrusted=True)
        self._put(report, url, digest(text), report.place, lambda: self._document(text, url, url), Trust.UNTRUSTED)
        self._record(url)
        return report

    async def path(self, source: Path) -> Ingestion:
        layout = self._keeper.layout
        if not source.exists():
            raise UsageError(f"{source} does not exist.")
        if source.is_relative_to(layout.memory) or source.is_relative_to(layout.state):
            raise UsageError(f"{source} is in the workspace's memory or its control files already.")
        if source.is_file() and not _readable(source):
            raise UsageError(f"{source.name} is not Markdown, text, PDF, Word, Excel or HTML.")
        bundle = source.is_dir() and okf_bundles.is_bundle(source)
        paths = (
            [source]
            if source.is_file()
            else [p for p in okf_bundles.pages(source) if not p.is_relative_to(layout.memory)]
        )
        if not (wanted := [path for path in paths if bundle or _readable(path)]):
            raise UsageError(f"{source} holds no Markdown, text, PDF, Word, Excel or HTML file.")
        report = Ingestion(
            self._place_for(str(source), source.name if source.is_dir() else source.stem, ".md" * source.is_file())
        )
        names = (
            {source: report.place} if source.is_file() else dict(_names(source, wanted, report.place, bundle=bundle))
        )
        links = _Links(source, names)
        for done, path in enumerate(wanted):
            self._listener(Progress("Ingesting", done, len(wanted)))
            await asyncio.sleep(0)  # so that Ctrl-C is heard
            try:
                self._file(report, path, names[path], links, source if bundle else None)
            except (RemitError, OSError) as error:
                report.skipped[str(path)] = describe(error)
            if len(self._batch) >= BATCH:
                self._record(str(source))
        if self._batch:
            self._record(str(source))
        self._listener(Progress("Ingesting", len(wanted), len(wanted)))
        return report

    def _file(self, report: Ingestion, path: Path, name: str, links: "_Links", bundle: Path | None) -> None:
        if (size := path.stat().st_size) > DOCUMENT_BYTES:
            raise RemitError(f"it is {size_text(size)}")
        if secret_files.kind_of(path):
            raise RemitError("it is a file of secrets")
        data, suffix = path.read_bytes(), path.suffix.lower()

        def content() -> bytes:
            if bundle:
                return okf_bundles.nested(
                    data, path.relative_to(bundle).as_posix(), report.place.removeprefix("memory/")
                )
            if suffix in documents.CONVERTERS or suffix not in MARKDOWN:
                text = (
                    documents.convert(data, suffix, path.name)
                    if suffix in documents.CONVERTERS
                    else decode(data, path.name)
                )
                return self._document(text, path.stem, path.as_uri())
            text = decode(
                okf_bundles.conforming(links.converted(decode(data, path.name), path).encode(), Path(name)), path.name
            )
            meta = front_matter.parse(text).meta
            return notes.with_keys(
                text, {"sources": [*as_list(meta.get("sources")), {"resource": path.as_uri()}]}
            ).encode()

        trust = self._keeper.stores.labels.of(path).trust
        report.untrusted |= trust < Trust.MEDIUM
        self._put(report, str(path), digest(data), name, content, trust, once=not bundle and len(data) > 200)

    def _document(self, text: str, title: str, resource: str) -> bytes:
        heading = re.search(r"(?m)^# +(.+)", text[:1000])
        meta = {"type": "Reference", "title": heading[1].strip() if heading else title, "resource": resource}
        return okf.document(
            meta | {"generated": stamped(producer(), self._now), "sources": [{"resource": resource}]}, text
        )

    def _put(
        self,
        report: Ingestion,
        source: str,
        hashed: str,
        name: str,
        content: Callable[[], bytes],
        trust: Trust,
        *,
        once: bool = False,
    ) -> None:
        """With `once`, not if the same content has come from elsewhere."""
        layout = self._keeper.layout
        known, current = self._known.get(source), version(path := real(layout.root / name))
        twin = known[1] if known and known[0] == hashed else self._by_content.get(hashed) if once else None
        if twin and (layout.root / twin).exists():
            report.unchanged += twin == name
            report.skipped |= {source: f"{_TWIN} {twin}"} if twin != name else {}
        elif known and current and current != known[2]:
            report.skipped[source] = f"it has changed, and so has {name}; delete that to take the new version"
        else:
            data = secret_files.mask_values(PurePath(source), content())
            if current and not known and current != digest(data):  # its record was erased, or a crash came before it
                report.skipped[source] = f"{name} is there already; delete that to take it again"
                return
            if trust < Trust.MEDIUM:
                labelled = ev.Labelled(path=str(path), content=digest(data), source=f"it came from {source}")
                self._keeper.journal.note(labelled, trust, self._now)
            own_writes.leave(layout, path, digest(data))
            write_atomically(path, data, durable=False)  # the source is still there
            self._batch[source], self._by_content[hashed] = (hashed, name, digest(data)), name
            (report.updated if current else report.added).append(name)


def _readable(path: Path) -> bool:
    return path.suffix.lower() in (*PROSE, *documents.CONVERTERS)


def _names(source: Path, paths: list[Path], place: str, *, bundle: bool) -> Iterator[tuple[Path, str]]:
    """A document keeps its ending in its name, so that a.pdf and a.md stay two."""
    for path in paths:
        inner = path.relative_to(source)
        name = inner.name if bundle or path.suffix == ".md" else f"{inner.name}.md"
        yield path, f"{place}/{inner.with_name(f'_{name}' if name in okf.RESERVED and not bundle else name).as_posix()}"


class _Links:
    """A vault's links, as ordinary ones between the copies. One that leads nowhere stays as it is."""

    def __init__(self, top: Path, names: Mapping[Path, str]) -> None:
        self._top, self._names = top, names
        nearest_first = sorted(names, key=lambda path: -len(path.parts))
        self._by_name = {spelt.casefold(): path for path in nearest_first for spelt in (path.name, path.stem)}

    def _to(self, target: str, start: Path, *, wiki: bool) -> str | None:
        places = [base / f"{target}{ending}" for base in (start.parent, self._top) for ending in ("", ".md")]
        found = next((each for each in map(Path, map(os.path.normpath, places)) if each in self._names), None)
        found = found or (self._by_name.get(posixpath.basename(target).casefold()) if wiki else None)
        return quote(posixpath.relpath(self._names[found], posixpath.dirname(self._names[start]))) if found else None

    def converted(self, text: str, start: Path) -> str:
        def wiki(match: re.Match[str]) -> str:
            link = self._to(match["target"].strip().rstrip("\\"), start, wiki=True)
            heading = (match["heading"] or "").strip("#^\\ ")
            anchor = f"#{quote(heading)}" if heading else ""
            return f"[{match['text'] or match['target'].strip()}]({link}{anchor})" if link else match[0]

        def ordinary(match: re.Match[str]) -> str:
            link = match["target"] and self._to(unquote(match["target"]).lstrip("/"), start, wiki=False)
            return f"[{match['text']}]({link}{match['anchor'] or ''})" if link else match[0]

        at = len("\n".join(text.split("\n")[: front_matter.parse(text).body_line - 1]))
        pieces = re.split(f"({notes.CODE.pattern})", text[at:], flags=re.S)
        prose = (
            piece if n % 2 else notes.WIKI_LINK.sub(wiki, notes.LINK.sub(ordinary, _COMMENT.sub("", piece)))
            for n, piece in enumerate(pieces)
        )
        return text[:at] + "".join(prose)
