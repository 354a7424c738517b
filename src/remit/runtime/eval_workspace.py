"""A throw-away copy of a workspace. It has its own files and journal, and the real one's models, rules and budget."""

import os
import re
import shutil
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from pathlib import Path

from remit.core.base import digest
from remit.core.contract import Contract
from remit.core.events import CaseEvaluated
from remit.core.run import Run
from remit.core.threads import in_thread
from remit.engine.eval_mode import EvalMode
from remit.engine.recorder import new_id
from remit.engine.run_context import RunContext
from remit.evolve import report
from remit.evolve.cases import SUFFIXES
from remit.evolve.rollout import Rollout
from remit.runtime.distributed import eval_jobs
from remit.runtime.distributed.worker_dispatch import Dispatcher
from remit.runtime.run_lookup import RunLookup
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.config.environment import environ
from remit.store.config.settings import Hooks, Settings
from remit.store.definitions import skills
from remit.store.fs.cache import cache_folder
from remit.store.fs.files import stamp
from remit.store.fs.layout import CONTROL, SHEET, STATE, STEERING, Layout, real

MAX_FILE_BYTES = 10_000_000  # of a file that is copied
MAX_DEPTH = 12  # of the folders that are copied, which also ends a cycle of links
_EXCLUDED_PATHS = {*map(Path, (*CONTROL, SHEET, "inbox", "outbox")), report.FOLDER}
_EXCLUDED_NAMES = {".git", STATE, "node_modules", ".venv", "__pycache__"}


class EvalWorkspace(Runner):
    """Runs the cases of an evaluation, and is put back to the original files between them."""

    def __init__(self, root: Path, source: Runner, options: RunOptions) -> None:
        super().__init__(Layout(root), source.tools)
        self._source = source
        self._options = options
        self.eval_mode = EvalMode()
        self.clock = source.clock
        self.model_registry = source.model_registry
        self.servers = source.servers
        self.ledger = source.ledger
        self.leases = source.leases
        self.records = RunLookup(self.journal, self.leases)
        self.origin = source.layout.root  # where its files are copied from
        self.workers: Dispatcher | None = None  # if they can reach it
        self._originals: set[Path] = set()
        self._stamps: dict[Path, str] = {}  # of the files that are as they were copied
        self._arranged: Mapping[Path, bytes | None] | None = None  # None if a run may have changed something since

    @property
    def settings(self) -> Settings:
        """The real settings without the owner's hooks, which act on the real world."""
        return self._source.settings.model_copy(update={"hooks": Hooks()})

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with self._source.connected():
            yield

    def nested(self) -> AbstractAsyncContextManager["EvalWorkspace"]:
        """Make a throw-away copy of this copy."""
        return open_eval_workspace(self, self._options)

    async def arrange(self, files: Mapping[Path, bytes | None]) -> bool:
        """Make the folder hold the original files, with `files` written over them; None removes one.

        Return whether anything had to be done.
        """
        if files == self._arranged:
            return False
        await in_thread(lambda: self._reset_files(files))
        self._arranged = dict(files)
        return True

    def _reset_files(self, files: Mapping[Path, bytes | None]) -> None:
        root = self.layout.root
        self._remove_changed_files()
        for name in self._originals - self._stamps.keys() - files.keys():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # the owner has deleted it meanwhile
                shutil.copy2(self.origin / name, root / name)
                self._stamps[name] = stamp((root / name).stat())
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).unlink(missing_ok=True)
            self._stamps.pop(name, None)
            if content is not None:
                (root / name).write_bytes(content)

    def _remove_changed_files(self) -> None:
        """Remove every file that is not as it was copied, and every empty folder."""
        root = self.layout.root
        paths = []
        for parent, folders, names in os.walk(root):
            folders[:] = [name for name in folders if name != STATE]
            paths += [Path(parent, name) for name in (*names, *folders)]
        for path in reversed(paths):
            if path.is_dir() and not path.is_symlink():
                with suppress(OSError):  # it is not empty
                    path.rmdir()
            elif self._stamps.get(path.relative_to(root)) != stamp(path.lstat()):
                path.unlink()
        self._stamps = {name: mark for name, mark in self._stamps.items() if (root / name).exists()}

    async def run_on_worker(self, payer: RunContext, rollout: Rollout) -> CaseEvaluated | None:
        """Have one of the cluster's workers run a case. Return None if it must be run here."""
        if not self.workers:
            return None
        model = self._options.model if isinstance(self._options.model, str) else environ().get("REMIT_MODEL")
        job = eval_jobs.EvalJob(
            payer=payer.run.id, jobs=payer.fan_out, snapshot=self.layout.root, model=model, rollout=rollout
        )
        return await eval_jobs.run_on_worker(self.workers, self._source.marks, job, payer.listener)

    async def attempt(self, contract: Contract, mode: EvalMode) -> Run:
        """Run one case here."""
        self.eval_mode = mode
        arranged = self._arranged
        self._arranged = None
        self.recover()
        run = await self.start(contract, None, self._options)
        if not run.call_states and not run.children:  # it cannot have changed a file
            self._arranged = arranged
        return run


@asynccontextmanager
async def open_eval_workspace(
    source: Runner, options: RunOptions, origin: Path | None = None
) -> AsyncIterator[EvalWorkspace]:
    """Make a throw-away copy of the workspace, and remove it afterwards.

    A worker passes as `origin` the copy that another process has made. A copy that a killed process left behind is
    removed when the next is made.
    """
    workers = await _find_workers(source, options)
    parent = source.layout.state / "trials" if workers else _cache_folder_for(source)
    parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    for folder in parent.iterdir():
        if not source.leases.held(f"trial-{folder.name}"):
            shutil.rmtree(folder, ignore_errors=True)
    name = new_id()[:6]
    with source.leases.hold(f"trial-{name}"), ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, parent / name, ignore_errors=True)
        workspace = EvalWorkspace(parent / name, source, options)
        cleanup.callback(workspace.close)
        workspace.workers = workers
        if origin:
            workspace.origin = origin
            workspace._originals = await in_thread(lambda: {path.relative_to(origin) for path in _walk(origin)})
        else:
            workspace._originals = await in_thread(lambda: _choose_files(source))
        await workspace.arrange({})
        async with source.connected():
            yield workspace


async def _find_workers(source: Runner, options: RunOptions) -> Dispatcher | None:
    """Return the cluster's workers, unless the cases need this process's model or tools, or its files."""
    is_portable = isinstance(options.model or "", str) and not source.tools
    if source.dispatcher and is_portable and await source.dispatcher.reaches(source.layout.root):
        return source.dispatcher
    return None


def _cache_folder_for(source: Runner) -> Path:
    while isinstance(source, EvalWorkspace):
        source = source._source
    return real(cache_folder() / "trials" / digest(str(source.layout.root))[:8])


def _choose_files(source: Runner) -> set[Path]:
    """Return the names of the files to copy.

    Left out are the cases, which a run must not look its answer up in, and tainted files, whose labels stay behind.
    """
    root = source.layout.root
    source.labels.catch_up()
    tainted = {path for path, _ in source.labels.low((root,), {})}
    files = [
        path
        for path in _walk(root)
        if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES and tainted.isdisjoint((real(path), *path.parents))
    ]
    case_files = {path for path in files if _is_steering(path.relative_to(root)) and skills.is_cases_file(path)}
    cases = {path.read_bytes() for path in case_files}
    return {path.relative_to(root) for path in files if path not in case_files and not _gives_answers(path, cases)}


def _gives_answers(path: Path, cases: Collection[bytes]) -> bool:
    """Return whether the file is a copy of a file of cases, or the results of `remit eval --junit`."""
    suffix = path.suffix.lower()
    if suffix == ".xml":
        return bool(re.search(rb'<testsuite [^>]*name="(skill|agent):', path.read_bytes()[:1000]))
    return suffix in SUFFIXES and path.stat().st_size in map(len, cases) and path.read_bytes() in cases


def _is_steering(name: Path) -> bool:
    return name.parts[0] in (*STEERING, ".claude", ".agents")


def _walk(root: Path) -> Iterator[Path]:
    """Yield the workspace's files that are not excluded."""
    for parent, folders, names in os.walk(root, followlinks=True):
        here = Path(parent).relative_to(root)
        folders[:] = [name for name in folders if _is_wanted(root, here / name)]
        yield from (Path(parent, name) for name in names if _is_wanted(root, here / name))


def _is_wanted(root: Path, name: Path) -> bool:
    if name in _EXCLUDED_PATHS or name.name in _EXCLUDED_NAMES or len(name.parts) > MAX_DEPTH:
        return False
    return _is_steering(name) or not (root / name).is_symlink()  # links are followed only among the steering files
