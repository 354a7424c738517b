"""Find out what commands did: record it for undo, label it, and take out what was not theirs to do."""

import json
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import psutil

from remit.core import events as ev
from remit.core.errors import StorageError, ToolError
from remit.core.record import digest
from remit.core.trust import Trust
from remit.engine.labelling import label
from remit.engine.patches import Patches
from remit.engine.recorder import Recorder
from remit.guard import git_files
from remit.guard.confinement import Plan
from remit.guard.labels import Labels
from remit.store import exact, snapshot
from remit.store.files import describe, shown, stamp, write_atomically
from remit.store.history import History
from remit.store.layout import CONTROL, Layout
from remit.store.settings import Sandbox
from remit.store.snapshot import Entry, Snapshot


@dataclass(frozen=True)
class Stores:
    layout: Layout
    history: History
    labels: Labels
    patches: Patches


class Watch:
    """Of one run's commands. While any runs, its state is on disk, so that a crash leaves the work for the next run."""

    def __init__(self, stores: Stores, folder: Path, settings: Sandbox, *, sandboxed: bool) -> None:
        self._stores, self._folder, self._sandboxed = stores, folder, sandboxed
        self._limits = settings.undo_files, settings.undo_mb * 10**6
        self._cache = stores.layout.state / "snapshots" / f"{digest(os.fsencode(folder))[:16]}.json"
        self.base = Snapshot()
        self.active: dict[str, Trust] = {}  # by call
        self._plans: dict[str, Plan] = {}
        self._frozen: frozenset[str] = frozenset()
        self._since = 0
        self._marker: Path | None = None
        self._beating = threading.Event()

    def _take(self, frozen: frozenset[str] | None) -> Snapshot:
        stores, frozen = self._stores, frozen if self._sandboxed else frozenset()
        return snapshot.take(stores.layout, self._folder, stores.history, self.base, frozen, self._limits)

    def look(self) -> None:
        """Take the zone as it is now for the owner's doing. Blocks."""
        if not self.base.files:
            with suppress(OSError, ValueError, TypeError):
                self.base = Snapshot(**json.loads(self._cache.read_bytes()))
        self.base = self._take(None)
        self._frozen = frozenset(self.base.guarded)

    def noted(self, path: Path, content: bytes) -> None:
        """A tool has written this, and recorded it."""
        if self.active:
            status = path.stat()
            self.base.files[str(path)] = stamp(status), digest(content), status.st_mode

    def open(self, recorder: Recorder, call: str, trust: Trust, plan: Plan | None) -> None:
        if not self.active:
            self._since = time.time_ns() - 20_000_000  # files' clocks are coarser than ours
            self._marker, self._beating = self._stores.layout.state / "watching" / recorder.run.id, threading.Event()
            threading.Thread(target=_beat, args=(self._marker, self._beating), daemon=True).start()
        self.active[call] = trust
        self._plans[call] = plan or Plan(self._folder, "unconfined", self._folder)
        self._save()

    def _save(self) -> None:
        assert self._marker
        state = {
            "active": self.active,
            "frozen": list(self._frozen),
            "since": self._since,
            "plans": {c: (p.reach, [(str(path), how) for path, how in p.ordered]) for c, p in self._plans.items()},
            "sandboxed": self._sandboxed,
        }
        write_atomically(
            self._marker,
            json.dumps(
                state | {"base": vars(self.base), "watcher": (os.getpid(), psutil.Process().create_time())}
            ).encode(),
            durable=False,
        )

    def close(self, recorder: Recorder, call: str) -> list[str]:
        notes = self.settle(recorder, call)
        del self.active[call], self._plans[call]
        if not self.active and self._marker:
            self._beating.set()
            write_atomically(self._cache, json.dumps(vars(self.base)).encode(), durable=False)
            self._marker.unlink(missing_ok=True)
        return notes

    @staticmethod
    def abandoned(marker: Path) -> bool:
        """A run that is parked holds no lease, and may still have a command in the background."""
        with suppress(ValueError, KeyError, TypeError, psutil.Error):
            pid, born = json.loads(marker.read_bytes())["watcher"]
            return bool(
                (watcher := psutil.Process(pid)).create_time() != born or watcher.status() == psutil.STATUS_ZOMBIE
            )
        return True

    def recover(self, recorder: Recorder, marker: Path) -> None:
        """After a crash. What changed after the last heartbeat is not the commands' doing."""
        with suppress(ValueError, KeyError, TypeError):
            state = json.loads(marker.read_bytes())
            self.base, self._frozen, self._since = Snapshot(**state["base"]), frozenset(state["frozen"]), state["since"]
            self.active, self._sandboxed = {c: Trust(level) for c, level in state["active"].items()}, state["sandboxed"]
            for call, (reach, access) in state["plans"].items():
                self._plans[call] = Plan(self._folder, reach, self._folder, {Path(path): how for path, how in access})
            self.settle(recorder, next(iter(self.active)), until=marker.stat().st_mtime_ns + 2 * 10**9)
        marker.unlink()

    def settle(self, recorder: Recorder, call: str, until: int | None = None) -> list[str]:
        """Returns what the model should be told."""
        old, new = self.base, self._take(self._frozen)
        trust, notes, changes = min([recorder.run.trust, *self.active.values()]), [], []
        guarded, folders = {*old.guarded, *new.guarded}, set(old.folders)
        stuck: OSError | None = None
        repositories: set[Path] = set()
        present = {entry[1] for entry in old.files.values()}
        self._stores.labels.catch_up()
        for name in sorted({*old.files, *new.files}):
            was, now = old.files.get(name), new.files.get(name)
            if (was and now and (was[0] == now[0] or tuple(was[1:]) == now[1:])) or (
                until and _changed_at(Path(name)) > until
            ):
                continue
            if not self._reached(path := Path(name)):
                continue
            if not guarded.isdisjoint((name, *map(str, path.parents))):
                try:
                    note = self._evict(recorder, path, was, now, trust)
                except OSError as error:
                    note, stuck = None, error
                if note:
                    notes.append(note)
                    new.files.pop(name, None)
                    new.files |= {name: was} if was else {}
            elif ".git" in path.parts:
                if now and path.name != "index":  # which even `git status` rewrites
                    repositories.add(Path(*path.parts[: path.parts.index(".git") + 1]))
                if was and git_files.destroys_history(path, deleted=not now):
                    changes.append(_change(call, path, was, now, folders))
            else:
                changes.append(_change(call, path, was, now, folders))
                if now:
                    before, after = (entry and self._stores.history.get(entry[1]) for entry in (was, now))
                    label(
                        recorder,
                        self._stores.labels,
                        path,
                        before,
                        after,
                        self._level(path, trust),
                        new=now[1] not in present,
                    )
        if trust < Trust.MEDIUM:
            rebuilt = [Path(name) for name in new.rebuildable if snapshot.changed_since(name, self._since)]
            for path in (*repositories, *rebuilt):  # these are labelled whole
                if self._stores.labels.of(path).trust > trust:
                    label(recorder, self._stores.labels, path, None, None, trust)
        for name in sorted(folders - {*new.folders, *new.rebuildable, *guarded}):
            if self._reached(Path(name)) and not (until and _changed_at(Path(name)) > until):
                mode = old.folders[name]
                changes.append(
                    ev.Changed(call=call, path=name + os.sep, before=None, after=None, mode=mode, by_command=True)
                )
        for path in (Path(name) for name in new.folders.keys() - folders if ".git" not in Path(name).parts):
            if self._reached(path) and path.exists() and not any(path.iterdir()):
                changes.append(
                    _change(call, path / "-", None, None, folders).model_copy(update={"path": f"{path}{os.sep}"})
                )
        for path in map(Path, {*old.rebuildable} - {*new.rebuildable, *new.folders}):
            if self._reached(path) and "cache" not in path.name:  # so that it is named among the deletions
                changes.append(_change(call, path, ("", digest(os.fsencode(path)), 0), None, folders))
        if changes:
            recorder.record(*changes, trust=trust, durable=True)
        for name in sorted(set(new.folders) - folders, reverse=True):
            if (
                ".git" not in Path(name).parts
                and not guarded.isdisjoint((name, *map(str, Path(name).parents)))
                and self._reached(Path(name))
            ):
                with suppress(OSError):
                    Path(name).rmdir()
        self.base = new
        self._stores.labels.catch_up()
        if self._marker and (changes or notes):
            self._save()
        if stuck:
            raise StorageError(
                f"A command left a steering or control file that cannot be taken out. Remove it: {describe(stuck)}."
            )
        return notes

    def _level(self, path: Path, trust: Trust) -> Trust:
        return min(trust, self._stores.layout.trust(path))

    def _reached(self, path: Path) -> bool:
        """What no command could write to is someone else's doing."""
        return any(plan.writable(path) for plan in self._plans.values())

    def _evict(self, recorder: Recorder, path: Path, was: Entry | None, now: Entry | None, trust: Trust) -> str | None:
        """Undo a change to a steering or control file. Its new content is kept, as a patch or in `.remit/removed`."""
        stores, name = self._stores, shown(path, self._folder)
        before, after = (entry and stores.history.get(entry[1]) for entry in (was, now))
        if _harmless(path, after, new=not was) or (
            now and stores.patches.accepted_since(self._since / 1e9, path, now[1])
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


def _change(call: str, path: Path, was: Entry | None, now: Entry | None, folders: set[str]) -> ev.Changed:
    return ev.Changed(
        call=call,
        path=str(path),
        before=was[1] if was else None,
        after=now[1] if now else None,
        mode=was[2] if was else None,
        by_command=True,
        new_folders=tuple(map(str, takewhile(lambda parent: str(parent) not in folders, path.parents))),
    )


def _changed_at(path: Path) -> int:
    """For a file that is gone, when its folder last changed."""
    return next(place.lstat().st_ctime_ns for place in (path, *path.parents) if os.path.lexists(place))


def _beat(marker: Path, stop: threading.Event) -> None:
    while not stop.wait(0.5):
        with suppress(OSError):
            os.utime(marker)
