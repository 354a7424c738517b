"""Compare two snapshots: record what commands did for undo, label it, and take out what was not theirs to do."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import ToolError
from remit.core.record import digest
from remit.core.trust import Trust
from remit.engine.labelling import label
from remit.engine.patches import Patches
from remit.engine.recorder import Recorder
from remit.guard import git_files
from remit.guard.confinement import Plan
from remit.guard.labels import Labels
from remit.store import exact, snapshot
from remit.store.files import shown, write_atomically
from remit.store.history import History
from remit.store.layout import CONTROL, Layout
from remit.store.snapshot import Entry, Snapshot


@dataclass(frozen=True)
class Stores:
    layout: Layout
    history: History
    labels: Labels
    patches: Patches


@dataclass
class Reckoning:
    stores: Stores
    recorder: Recorder
    call: str
    trust: Trust
    plans: Sequence[Plan]  # of the commands that ran
    old: Snapshot
    new: Snapshot  # it is corrected for what is taken out
    since: int
    until: int | None = None  # what changed after this is not the commands' doing
    changes: list[ev.Changed] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the model
    stuck: OSError | None = None  # why something could not be taken out

    def __post_init__(self) -> None:
        self._guarded = {*self.old.guarded, *self.new.guarded}
        self._present = {entry[1] for entry in self.old.files.values()}
        self._repositories: set[Path] = set()

    def make(self) -> None:
        for name in sorted({*self.old.files, *self.new.files}):
            was, now = self.old.files.get(name), self.new.files.get(name)
            same = was and now and (was[0] == now[0] or tuple(was[1:]) == now[1:])
            if not same and self._theirs(Path(name)):
                self._file(Path(name), was, now)
        self._folders()
        if self.trust < Trust.MEDIUM:
            rebuilt = [Path(name) for name in self.new.rebuildable if snapshot.changed_since(name, self.since)]
            for path in (*self._repositories, *rebuilt):  # these are labelled whole
                if self.stores.labels.of(path).trust > self.trust:
                    label(self.recorder, self.stores.labels, path, None, None, self.trust)
        if self.changes:
            self.recorder.record(*self.changes, trust=self.trust, durable=True)

    def _theirs(self, path: Path) -> bool:
        """What no command could write to is someone else's doing."""
        return any(plan.writable(path) for plan in self.plans) and not (self.until and _changed_at(path) > self.until)

    def _is_guarded(self, path: Path) -> bool:
        return not self._guarded.isdisjoint(map(str, (path, *path.parents)))

    def _file(self, path: Path, was: Entry | None, now: Entry | None) -> None:
        if self._is_guarded(path):
            try:
                if note := self._evict(path, was, now):
                    self.notes.append(note)
                    self.new.files.pop(str(path), None)
                    self.new.files |= {str(path): was} if was else {}
            except OSError as error:
                self.stuck = error
        elif ".git" in path.parts:
            if now and path.name != "index":  # which even `git status` rewrites
                self._repositories.add(Path(*path.parts[: path.parts.index(".git") + 1]))
            if was and git_files.destroys_history(path, deleted=not now):
                self._changed(path, was, now)
        else:
            self._changed(path, was, now)
            if now:
                before, after = (entry and self.stores.history.get(entry[1]) for entry in (was, now))
                trust, fresh = min(self.trust, self.stores.layout.trust(path)), now[1] not in self._present
                label(self.recorder, self.stores.labels, path, before, after, trust, new=fresh)

    def _folders(self) -> None:
        old, new = self.old, self.new
        for path in filter(
            self._theirs, map(Path, old.folders.keys() - {*new.folders, *new.rebuildable, *self._guarded})
        ):
            self._note(f"{path}{os.sep}", None, None, old.folders[str(path)], ())
        for path in filter(self._theirs, map(Path, sorted(new.folders.keys() - old.folders.keys(), reverse=True))):
            with suppress(OSError):
                if ".git" in path.parts or any(path.iterdir()):
                    continue
                if self._is_guarded(path):
                    path.rmdir()
                else:
                    self._note(f"{path}{os.sep}", None, None, None, (path, *path.parents))
        for path in filter(self._theirs, map(Path, {*old.rebuildable} - {*new.rebuildable, *new.folders})):
            if "cache" not in path.name:  # undo has nothing to restore, but it is named among the deletions
                self._note(str(path), digest(os.fsencode(path)), None, None, ())

    def _changed(self, path: Path, was: Entry | None, now: Entry | None) -> None:
        self._note(str(path), was and was[1], now and now[1], was and was[2], path.parents)

    def _note(self, path: str, before: str | None, after: str | None, mode: int | None, above: Sequence[Path]) -> None:
        made = tuple(takewhile(lambda folder: folder not in self.old.folders, map(str, above)))
        self.changes.append(
            ev.Changed(
                call=self.call, path=path, before=before, after=after, mode=mode, by_command=True, new_folders=made
            )
        )

    def _evict(self, path: Path, was: Entry | None, now: Entry | None) -> str | None:
        """Undo a change to a steering or control file. Its new content is kept, as a patch or in `.remit/removed`."""
        stores, recorder, trust = self.stores, self.recorder, self.trust
        name = shown(path, Path(recorder.run.contract.folder))
        before, after = (entry and stores.history.get(entry[1]) for entry in (was, now))
        if _harmless(path, after, new=not was) or (
            now and stores.patches.accepted_since(self.since / 1e9, path, now[1])
        ):
            return None
        if path.parent.exists():
            snapshot.open_up(path.parent, 0o700)
        if was and before is not None:
            snapshot.restore(path, before, was[2])
        elif now:
            exact.remove(path)
        if not after or after.startswith(snapshot.LINK):
            return f"The change to {name} was taken back: commands may not change steering or control files."
        with suppress(ToolError):
            if ".git" not in path.parts and not {*CONTROL} & {part.casefold() for part in path.parts}:
                hypothesis = f"A command wrote it, for the request: {recorder.run.contract.intent}"
                patch = stores.patches.propose(recorder, path, before, after, trust, hypothesis)
                return f"{name} steers later runs, so it was taken out, and is patch {patch} for the owner to accept."
        write_atomically(stores.layout.state / "removed" / f"{recorder.run.id}-{digest(after)[:6]}" / path.name, after)
        return f"{name} was taken out: commands may not change steering or control files."


def _harmless(path: Path, content: bytes | None, *, new: bool) -> bool:
    if content is not None and ".git" in path.parts[:-1]:
        return git_files.harmless(path, content)
    return new and content == b"" and path.name in CONTROL  # it stands in for missing settings


def _changed_at(path: Path) -> int:
    """For a file that is gone, when its folder last changed."""
    return next(place.lstat().st_ctime_ns for place in (path, *path.parents) if os.path.lexists(place))
