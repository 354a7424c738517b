"""The lab's throw-away workspace, which is the only one in which a guarantee can be switched off."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

from remit.api.workspace import PathLike, Workspace
from remit.core import events as ev
from remit.core.errors import UsageError
from remit.core.model import Model
from remit.core.run import Run
from remit.core.threads import in_thread
from remit.core.tool import Tool
from remit.core.updates import ignore
from remit.engine.breakers import Breakers
from remit.engine.calls.approvals import Approval
from remit.engine.calls.toolbox import ACCEPT
from remit.engine.children.tree import descend
from remit.guard.breakers import Halt, caps
from remit.models.local.embedder import weights_of
from remit.store.fs.cache import cache_folder
from remit.store.fs.layout import Layout, real


def grounds() -> Path:
    return real(cache_folder() / "lab")


def absent_owner(asked: list[Approval]) -> list[Any]:
    """Takes work whose review has not settled, and allows nothing."""
    return [each.tool == ACCEPT.name for each in asked]


Guarantee = Literal["breakers", "commit protocol"]  # those that an experiment can do without


class CapsOnly(Breakers):
    """Halts a run only at its limits on steps and time."""

    watches_drift = False

    def check(self, run: Run) -> Halt | None:
        return caps(run)

    def is_repeating(self, run: Run) -> bool:
        return False


class LabWorkspace(Workspace):
    def __init__(
        self,
        path: Path,
        model: Model,
        *,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        waived: Iterable[Guarantee] = (),
        eager: bool = False,
    ) -> None:
        """An `eager` one lists all its tools in every request."""
        super().__init__(path, model=model, tools=tools)
        waived = frozenset(waived)
        if "breakers" in waived:
            self._runtime.breakers = CapsOnly()
        self._runtime.keeper.checks_claims = "commit protocol" not in waived
        self._runtime.most_listed = len(self._runtime.tools) if eager else self._runtime.most_listed

    def _layout(self, path: PathLike | None) -> Layout:
        if grounds() not in (root := Layout.select(path).root).parents:
            raise UsageError(f"{root} is not one of the lab's throw-away workspaces, which are in {grounds()}.")
        return Layout(root, alone=True)

    def close(self) -> None:
        self._runtime.close()

    async def ask(self, key: str, text: str, **arguments: Any) -> Run:
        """To its end, with nobody there. What was asked under that key before is not paid for again."""
        run = await self.run(text, key=key, approver=absent_owner, **arguments)
        if run.contract.chore and run.failure in (ev.Failure.CRASH, ev.Failure.CANCELLED):  # which is never resumed
            return await self.ask(f"{key}'", text, **arguments)
        return await self.resume(run, approver=absent_owner) if run.status is ev.Status.WAITING else run

    async def warm(self) -> None:
        """Complete the index, so that no result depends on how far it had got. Nothing is downloaded."""
        if weights_of(self._runtime.settings.search.model):
            finder = self._runtime.finder(self.folder)
            await in_thread(lambda: finder.complete(ignore))

    def family(self, run: Run) -> list[Run]:
        """It and all below it, in the order in which they started."""
        return sorted((each for each, _ in descend(self._runtime.journal, [run.id])), key=lambda each: each.started)
