"""Keep watch over the working zone for as long as any command of a run is going."""

import json
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from remit.core.errors import StorageError
from remit.core.record import digest
from remit.core.trust import Trust
from remit.engine.reckoning import Reckoning, Stores
from remit.engine.recorder import Recorder
from remit.guard.confinement import Plan
from remit.store import snapshot
from remit.store.files import describe, stamp, write_atomically
from remit.store.settings import Sandbox
from remit.store.snapshot import Snapshot


class Watch:
    """Of one run's commands. While any runs, its state is on disk, so that a crash leaves the work for the next run."""

    def __init__(self, stores: Stores, folder: Path, settings: Sandbox, *, sandboxed: bool) -> None:
        self._stores, self._folder, self._sandboxed = stores, folder, sandboxed
        self.limits = settings.undo_files, settings.undo_mb * 10**6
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
        return snapshot.take(stores.layout, self._folder, stores.history, self.base, frozen, self.limits)

    def look(self) -> None:
        """Take the zone as it is now for the owner's doing. Blocks."""
        if not self.base.files:
            with suppress(OSError, ValueError, TypeError):
                self.base = Snapshot(**json.loads(self._cache.read_bytes()))
        self.base = self._take(None)
        if not self.base.complete and snapshot.shed_builds(self.base, self._folder):
            self.base = self._take(None)
        self._frozen = frozenset(self.base.guarded)

    def remember(self) -> None:
        """So that the next look reads only what has changed."""
        write_atomically(self._cache, json.dumps(vars(self.base)).encode(), durable=False)

    def noted(self, path: Path) -> None:
        """The runtime has written or removed this, and recorded it."""
        if self.active:
            self.base.files.pop(str(path), None)
            if version := snapshot.state_of(path):
                self.base.files[str(path)] = stamp(path.lstat()), version, path.lstat().st_mode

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
            self.remember()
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
        stores, trust, plans = (
            self._stores,
            min([recorder.run.trust, *self.active.values()]),
            list(self._plans.values()),
        )
        stores.labels.catch_up()
        found = Reckoning(stores, recorder, call, trust, plans, self.base, self._take(self._frozen), self._since, until)
        found.make()
        self.base = found.new
        stores.labels.catch_up()
        if self._marker and (found.changes or found.notes):
            self._save()
        if found.stuck:
            raise StorageError(f"A command left a file that must not stay. Remove it: {describe(found.stuck)}.")
        return found.notes


def _beat(marker: Path, stop: threading.Event) -> None:
    while not stop.wait(0.5):
        with suppress(OSError):
            os.utime(marker)
