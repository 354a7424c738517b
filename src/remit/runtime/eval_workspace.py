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
from remit.runtime.distributed.dispatch import Dispatcher
from remit.runtime.run_lookup import RunLookup
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.config.environment import environ
from remit.store.config.settings import Hooks, Settings
from remit.store.definitions import skills
from remit.store.fs.cache import cache_folder
from remit.store.fs.files import stamp
from remit.store.fs.layout import CONTROL, SHEET, STATE, STEERING, Layout, real

LARGEST = 10_000_000  # bytes of a file that is copied
_LEFT_OUT = {*map(Path, (*CONTROL, SHEET, "inbox", "outbox")), report.FOLDER}
_NEVER = {".git", STATE, "node_modules", ".venv", "__pycache__"}


def _gives_answers(path: Path, cases: Collection[bytes]) -> bool:
    """A copy of a file of cases, or the results of `remit eval --junit`."""
    if (suffix := path.suffix.lower()) == ".xml":
        return bool(re.search(rb'<testsuite [^>]*name="(skill|agent):', path.read_bytes()[:1000]))
    return suffix in SUFFIXES and path.stat().st_size in map(len, cases) and path.read_bytes() in cases


def _copied(runtime: Runner) -> Iterator[Path]:
    """Not the cases, which a run must not look its answer up in; nor what is below MEDIUM, whose labels stay behind."""
    root = runtime.layout.root
    runtime.labels.catch_up()
    low = {path for path, _ in runtime.labels.low((root,), {})}
    files = [
        path
        for path in _files(root)
        if path.is_file() and path.stat().st_size <= LARGEST and low.isdisjoint((real(path), *path.parents))
    ]
    hidden = {path for path in files if _steers(path.relative_to(root)) and skills.is_about_cases(path)}
    cases = {path.read_bytes() for path in hidden}
    return (path.relative_to(root) for path in files if path not in hidden and not _gives_answers(path, cases))


def _steers(name: Path) -> bool:
    return name.parts[0] in (*STEERING, ".claude", ".agents")


def _files(root: Path) -> Iterator[Path]:
    """Links are followed only among the files that steer."""
    for top, folders, names in os.walk(root, followlinks=True):
        here = Path(top).relative_to(root)
        wanted = {e for e in (*folders, *names) if here / e not in _LEFT_OUT and len(here.parts) < 12}
        wanted = {e for e in wanted if e not in _NEVER and (_steers(here / e) or not Path(top, e).is_symlink())}
        folders[:] = wanted.intersection(folders)
        yield from (Path(top, name) for name in wanted.intersection(names))


class EvalWorkspace(Runner):
    def __init__(self, root: Path, source: Runner, terms: RunOptions) -> None:
        super().__init__(Layout(root), source.tools)
        self._source, self._terms, self.trying = source, terms, EvalMode()
        self.clock, self.model_registry, self.servers = source.clock, source.model_registry, source.servers
        self.ledger, self.leases = source.ledger, source.leases
        self.records = RunLookup(self.journal, self.leases)
        self.origin = source.layout.root  # of its files
        self.workers: Dispatcher | None = None  # if they can reach it
        self._originals: set[Path] = set()
        self._stamps: dict[Path, str] = {}  # of the files that are as they were copied
        self._arranged: Mapping[Path, bytes | None] | None = None  # unless a run may have changed something since

    @property
    def settings(self) -> Settings:
        """The owner's hooks act on the real world."""
        return self._source.settings.model_copy(update={"hooks": Hooks()})

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with self._source.connected():
            yield

    def nested(self) -> AbstractAsyncContextManager["EvalWorkspace"]:
        return trial_of(self, self._terms)

    async def arrange(self, files: Mapping[Path, bytes | None]) -> bool:
        if needed := files != self._arranged:
            await in_thread(lambda: self._arrange(files))
            self._arranged = dict(files)
        return needed

    def _arrange(self, files: Mapping[Path, bytes | None]) -> None:
        root = self.layout.root
        places = []
        for top, folders, names in os.walk(root):
            folders[:] = [name for name in folders if name != STATE]
            places += [Path(top, name) for name in (*names, *folders)]
        for path in reversed(places):
            if path.is_dir() and not path.is_symlink():
                with suppress(OSError):  # it is not empty
                    path.rmdir()
            elif self._stamps.get(path.relative_to(root)) != stamp(path.lstat()):
                path.unlink()
        self._stamps = {name: mark for name, mark in self._stamps.items() if (root / name).exists()}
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

    async def elsewhere(self, payer: RunContext, rollout: Rollout) -> CaseEvaluated | None:
        if not self.workers:
            return None
        model = self._terms.model if isinstance(self._terms.model, str) else environ().get("REMIT_MODEL")
        order = eval_jobs.EvalJob(
            payer=payer.run.id, jobs=payer.fan_out, snapshot=self.layout.root, model=model, rollout=rollout
        )
        return await eval_jobs.placed(self.workers, self._source.marks, order, payer.listener)

    async def attempt(self, contract: Contract, trying: EvalMode) -> Run:
        self.trying, arranged, self._arranged = trying, self._arranged, None
        self.recover()
        run = await self.start(contract, None, self._terms)
        self._arranged = None if run.attempts or run.children else arranged
        return run


@asynccontextmanager
async def trial_of(source: Runner, terms: RunOptions, origin: Path | None = None) -> AsyncIterator[EvalWorkspace]:
    """It is kept in the cache, or where workers can copy it: that copy's `origin`.

    One that a killed process left behind is removed by the next.
    """
    portable = isinstance(terms.model or "", str) and not source.tools
    workers = (
        source.handover if source.handover and portable and await source.handover.reaches(source.layout.root) else None
    )
    real_one = source
    while isinstance(real_one, EvalWorkspace):
        real_one = real_one._source
    place = real(cache_folder() / "trials" / digest(str(real_one.layout.root))[:8])
    place = source.layout.state / "trials" if workers else place
    place.mkdir(parents=True, exist_ok=True, mode=0o700)
    for left in (each for each in place.iterdir() if not source.leases.held(f"trial-{each.name}")):
        shutil.rmtree(left, ignore_errors=True)
    with source.leases.hold(f"trial-{(name := new_id()[:6])}"), ExitStack() as afterwards:
        afterwards.callback(shutil.rmtree, place / name, ignore_errors=True)
        afterwards.callback((trial := EvalWorkspace(place / name, source, terms)).close)
        trial.workers, trial.origin = workers, origin or trial.origin
        trial._originals = await in_thread(
            lambda: {e.relative_to(origin) for e in _files(origin)} if origin else set(_copied(source))
        )
        await trial.arrange({})
        async with source.connected():
            yield trial
