"""The one way to write into `memory/`: log first, then write the files, and finish that after a crash."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.base import digest
from remit.core.checks import as_list
from remit.core.errors import RemitError, StorageError
from remit.core.patch import edits_between
from remit.core.trust import Trust
from remit.engine.changes.steering_patches import BY_EVIDENCE
from remit.engine.file_change_stores import Stores
from remit.engine.recorder import Recorder
from remit.store.formats import front_matter, notes
from remit.store.formats.encoding import decode
from remit.store.formats.merge import lines_of, rebase_edits
from remit.store.fs import control_files, own_writes, safe_open
from remit.store.fs.commit_marker import CommitMarker
from remit.store.fs.layout import real
from remit.store.journal.journal import Journal
from remit.store.undo.snapshot import state_of


@dataclass(frozen=True)
class Note:
    """A note as it is on disk at this moment."""

    name: str
    path: Path
    data: bytes
    text: str
    parsed: front_matter.ParsedMarkdown
    card: notes.NoteCard

    @property
    def sources(self) -> list[dict[str, Any]]:
        return list_sources(self.parsed)

    def links(self, key: str) -> list[str]:
        """Return the notes that a key of the front matter names, by their paths in the workspace."""
        return [notes.resolve_link(self.name, str(link)) for link in as_list(self.parsed.meta.get(key))]

    def with_keys(self, changes: Mapping[str, object]) -> bytes:
        """Return the file's content with these front matter keys changed, and a type if it had none."""
        if not self.parsed.meta.get("type"):
            changes = {"type": "Note", **changes}
        return self.with_text(notes.with_keys(self.text, dict(changes)))

    def with_text(self, text: str) -> bytes:
        """Return a new text as the file's content, in the file's own encoding and line ends."""
        return rebase_edits(edits_between(lines_of(self.data), text.split("\n")), self.data, self.data)


def list_sources(parsed: front_matter.ParsedMarkdown) -> list[dict[str, Any]]:
    """Return the well-formed items under `sources` in a note's front matter."""
    return [source for source in as_list(parsed.meta.get("sources")) if isinstance(source, dict)]


class MemoryWriter:
    checks_claims = True  # only the lab turns this off, to measure what the commit protocol is worth

    def __init__(self, stores: Stores, journal: Journal, today: Callable[[], date]) -> None:
        self._today = today
        self.stores = stores
        self.journal = journal
        self.layout = stores.layout
        state = stores.layout.state
        self._marker = CommitMarker(state / "remembering", state / "memory.lock", self._apply_plan)

    def note(self, name: str) -> Note | None:
        """Read a note by its path in the workspace. Return None if it is missing or unreadable."""
        with suppress(OSError, RemitError):
            path = real(self.layout.root / name)
            data = safe_open.read(path)
            text = decode(data, path)
            parsed = front_matter.parse(text)
            card = notes.build_card(name, parsed)
            if card.until:
                card = replace(card, state=card.state_on(self._today()))
            return Note(name, path, data, text, parsed, card)
        return None

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Hold the memory lock, after finishing any interrupted commit. Nothing may be awaited inside."""
        with self._marker.locked():
            yield

    def recover(self) -> None:
        """Finish a commit that a crash interrupted."""
        self._marker.recover()

    def commit_files(
        self,
        recorder: Recorder,
        files: Mapping[Path, tuple[bytes | None, bytes]],
        reason: str,
        *events: ev.Payload,
        deleted: Sequence[Note] = (),
        log: tuple[Path, str] | None = None,
    ) -> None:
        """Record the events and change the files, all or nothing. Call this under the lock.

        `files` gives each file as it was and as it should be. `log` is a log's path and a line to add to it.
        """
        drafts = [
            self.stores.patches.draft_patch(
                recorder, real(path), before, after, recorder.run.trust, reason, automatic=True
            )
            for path, (before, after) in files.items()
            if before != after
        ]
        plan = {
            "patches": [draft.id for draft in drafts],
            "gone": [(str(note.path), self.stores.history.keep(note.data)) for note in deleted],
            "log": (str(log[0]), log[1]) if log else None,
        }
        self._marker.begin(plan)
        if drafts or events:
            recorder.record(*drafts, *events, durable=True)
        self._marker.finish()

    def _apply_plan(self, plan: dict[str, Any]) -> None:
        """Do what the marker file lists, if the commit got as far as the journal."""
        patch_ids = plan["patches"]
        if patch_ids and self.journal.latest("proposed", "id", patch_ids[0]):
            for patch_id in patch_ids:
                self._apply_patch(patch_id)
            for path, version in plan["gone"]:
                if state_of(Path(path)) == version:
                    safe_open.remove(Path(path))
            if plan["log"]:
                log_path, line = plan["log"]
                self.append_log(Path(log_path), line)

    def _apply_patch(self, patch_id: str) -> None:
        patches = self.stores.patches
        try:
            if patches.get(patch_id).status == "pending":
                patches.accept(patch_id, BY_EVIDENCE)
        except StorageError:
            raise
        except RemitError as error:  # the owner has edited those very lines since
            patches.reject(patch_id, str(error))

    def log_path(self, now: datetime) -> Path:
        return self.layout.memory / "log" / f"{now:%Y}" / f"{now.date()}.md"

    def append_log(self, path: Path, line: str) -> None:
        """Add a line to a day's log, unless it is there. Appending loses no edit made at the same moment."""
        before = path.read_bytes() if path.exists() else b""
        header = "" if before else f"---\ntype: Log\ntitle: {path.stem}\n---\n{notes.GENERATED}\n\n"
        added = f"{header}{line}\n".encode()
        if added in before:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        own_writes.leave_receipt(self.layout, path, digest(before + added))
        with path.open("ab") as file:
            file.write(added)

    def write(self, path: Path, data: bytes) -> None:
        """Write a file that is not a claim: an index, an ingested document, or the owner's own change."""
        path = real(path)
        own_writes.leave_receipt(self.layout, path, digest(data))
        control_files.save(self.layout.state, path, data)

    def label(self, path: Path, content: bytes | None, trust: Trust, source: str, recorder: Recorder) -> None:
        """Give a file a trust label, before it is written. The label covers the whole file, however it is edited."""
        labelled = ev.Labelled(
            path=str(real(path)), content=digest(content) if content else None, source=source, by=recorder.run.id
        )
        recorder.record(labelled, trust=trust)
