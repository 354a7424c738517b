"""The interface of the throw-away workspace in which cases run."""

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
        """Open a throw-away copy of this workspace."""

    async def arrange(self, files: Mapping[Path, bytes | None]) -> bool:
        """Reset the workspace, then put in these files, whose paths are relative. Return whether anything changed."""

    async def attempt(self, contract: Contract, trying: EvalMode) -> Run: ...

    async def run_on_worker(self, payer: RunContext, rollout: Rollout) -> CaseEvaluated | None:
        """Have a worker run the case in a copy of this workspace. Return None if no worker is available."""

    def searcher(self, folder: Path) -> Searcher: ...


OpenTrial = Callable[[], AbstractAsyncContextManager[Trial]]
