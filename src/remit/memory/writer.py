"""The one way into `memory/`: log first, then write the files, and finish that after a crash."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.base import digest
from remit.core.checks import as_list
from remit.core.errors import RemitError, StorageError
from remit.core.patch import edits_between
from remit.core.trust import Trust
from remit.engine.recorder import Recorder
from remit.engine.stores import Stores
from remit.store.formats import front_matter, notes
from remit.store.formats.encoding import decode
from remit.store.formats.merge import lines_of, rebased
from remit.store.fs import control_files, own_writes, safe_open
from remit.store.fs.commit_marker import CommitMarker
from remit.store.fs.layout import real
from remit.store.journal.journal import Journal
from remit.store.undo.snapshot import state_of

BY_EVIDENCE = "evidence"


@dataclass(frozen=True)
class Note:
    """As it is on the disk at this moment."""

    name: str
    path: Path
    data: bytes
    text: str
    parsed: front_matter.Parsed
    card: notes.Card

    def links(self, key: str) -> list[str]:
        """The notes that a key of its front matter names, by their paths in the workspace."""
        return [notes.resolved(self.name, str(each)) for each in as_list(self.parsed.meta.get(key))]

    def with_keys(self, changes: Mapping[str, object]) -> bytes:
        """In its own encoding and line ends."""
        return self.saying(
            notes.with_keys(self.text, ({} if self.parsed.meta.get("type") else {"type": "Note"}) | dict(changes))
        )

    def saying(self, text: str) -> bytes:
        return rebased(edits_between(lines_of(self.data), text.split("\n")), self.data, self.data)


class MemoryWriter:
    checks_claims = True  # only the lab turns this off, to measure what the commit protocol is worth

    def __init__(self, stores: Stores, journal: Journal) -> None:
        self.stores, self.journal, self.layout = stores, journal, stores.layout
        state = stores.layout.state
        self._marker = CommitMarker(state / "remembering", state / "memory.lock", self._apply_plan)

    def note(self, name: str) -> Note | None:
        with suppress(OSError, RemitError):
            path = real(self.layout.root / name)
            text = decode(data := safe_open.read(path), path)
            return Note(name, path, data, text, parsed := front_matter.parse(text), notes.card(name, parsed))
        return None

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Nothing may be awaited inside."""
        with self._marker.locked():
            yield

    def recover(self) -> None:
        self._marker.recover()

    def change(
        self,
        recorder: Recorder,
        files: Mapping[Path, tuple[bytes | None, bytes]],
        why: str,
        *facts: ev.Payload,
        gone: Sequence[Note] = (),
        log: tuple[Path, str] | None = None,
    ) -> None:
        """Each file as it was and as it should be. All of it happens or none; call it when `alone`."""
        patches, trust = self.stores.patches, recorder.run.trust
        drafts = [
            patches.drafted(recorder, real(path), *sides, trust, why, automatic=True)
            for path, sides in files.items()
            if sides[0] != sides[1]
        ]
        left = {
            "patches": [each.id for each in drafts],
            "gone": [(str(each.path), self.stores.history.keep(each.data)) for each in gone],
            "log": log and (str(log[0]), log[1]),
        }
        self._marker.begin(left)
        if drafts or facts:
            recorder.record(*drafts, *facts, durable=True)
        self._marker.finish()

    def _apply_plan(self, left: dict[str, Any]) -> None:
        patches = self.stores.patches
        logged = bool(left["patches"]) and self.journal.latest("proposed", "id", left["patches"][0])
        for name in left["patches"] if logged else ():
            try:
                if patches.get(name).status == "pending":
                    patches.accept(name, BY_EVIDENCE)
            except StorageError:
                raise
            except RemitError as error:  # the owner has edited those very lines since
                patches.reject(name, str(error))
        for name, version in left["gone"] if logged else ():
            if state_of(Path(name)) == version:
                safe_open.remove(Path(name))
        if logged and left["log"]:
            self.log(Path(left["log"][0]), left["log"][1])

    def log_of(self, now: datetime) -> Path:
        return self.layout.memory / "log" / f"{now:%Y}" / f"{now.date()}.md"

    def log(self, path: Path, line: str) -> None:
        """By appending, so that an edit of the same moment is not lost."""
        before = path.read_bytes() if path.exists() else b""
        head = f"---\ntype: Log\ntitle: {path.stem}\n---\n{notes.GENERATED}\n\n" * (not before)
        if (added := f"{head}{line}\n".encode()) not in before:
            path.parent.mkdir(parents=True, exist_ok=True)
            own_writes.leave(self.layout, path, digest(before + added))
            with path.open("ab") as file:
                file.write(added)

    def write(self, path: Path, data: bytes) -> None:
        """For what is no claim: an index, an ingested document, or the owner's own change."""
        own_writes.leave(self.layout, path := real(path), digest(data))
        control_files.save(self.layout.state, path, data)

    def label(self, path: Path, content: bytes | None, trust: Trust, source: str, recorder: Recorder) -> None:
        """Before the file is written. It covers all of the file, whatever is done to it."""
        labelled = ev.Labelled(
            path=str(real(path)), content=digest(content) if content else None, source=source, by=recorder.run.id
        )
        recorder.record(labelled, trust=trust)
