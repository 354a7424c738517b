"""What evaluation needs of a throw-away workspace. The API supplies one."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from remit.core.contract import Contract
from remit.core.events import CaseEvaluated
from remit.core.run import Run
from remit.engine.eval_mode import EvalMode
from remit.engine.run_context import RunContext
from remit.evolve.rollout import Rollout
from remit.search.searcher import Searcher
from remit.store.fs.layout import Layout


class Trial(Protocol):
    layout: Layout

    def nested(self) -> AbstractAsyncContextManager["Trial"]:
        """A throw-away copy of this one."""

    async def arrange(self, files: Mapping[Path, bytes | None]) -> bool:
        """Make it as it was when it was copied, but for these files, whose paths are relative. False if it was so."""

    async def attempt(self, contract: Contract, trying: EvalMode) -> Run: ...

    async def elsewhere(self, payer: RunContext, rollout: Rollout) -> CaseEvaluated | None:
        """Have a worker do it, in a copy of this one. None if there are none for it."""

    def finder(self, folder: Path) -> Searcher: ...


Opener = Callable[[], AbstractAsyncContextManager[Trial]]
