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
from remit.engine.children.tree import walk_runs
from remit.guard.breakers import Halt, check_limits
from remit.models.local.embedder import find_weights
from remit.store.fs.cache import cache_folder
from remit.store.fs.layout import Layout, real


def scratch_root() -> Path:
    """Return the folder that holds all the lab's throw-away workspaces."""
    return real(cache_folder() / "lab")


def absent_owner(asked: list[Approval]) -> list[Any]:
    """Answer approvals for an owner who is not there: accept work whose review has not settled, and deny the rest."""
    return [approval.tool == ACCEPT.name for approval in asked]


Guarantee = Literal["breakers", "commit protocol"]  # those that an experiment can do without


class CapsOnly(Breakers):
    """Halts a run only at its limits on steps and time."""

    watches_drift = False

    def check(self, run: Run) -> Halt | None:
        return check_limits(run)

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
        """Open the workspace without the `waived` guarantees. An `eager` one lists all its tools in every request."""
        super().__init__(path, model=model, tools=tools)
        waived = frozenset(waived)
        if "breakers" in waived:
            self._runtime.breakers = CapsOnly()
        self._runtime.memory_writer.checks_claims = "commit protocol" not in waived
        if eager:
            self._runtime.max_listed_tools = len(self._runtime.tools)

    def _layout(self, path: PathLike | None) -> Layout:
        root = Layout.select(path).root
        if scratch_root() not in root.parents:
            raise UsageError(f"{root} is not one of the lab's throw-away workspaces, which are in {scratch_root()}.")
        return Layout(root, alone=True)

    def close(self) -> None:
        self._runtime.close()

    async def ask(self, key: str, text: str, **arguments: Any) -> Run:
        """Run a request to its end, unattended. What was asked under that key before is not paid for again."""
        run = await self.run(text, key=key, approver=absent_owner, **arguments)
        if run.contract.chore and run.failure in (ev.Failure.CRASH, ev.Failure.CANCELLED):  # a chore never resumes
            return await self.ask(f"{key}'", text, **arguments)
        return await self.resume(run, approver=absent_owner) if run.status is ev.Status.WAITING else run

    async def warm(self) -> None:
        """Complete the index, so that no result depends on how far it had got. Nothing is downloaded."""
        if find_weights(self._runtime.settings.search.model):
            searcher = self._runtime.searcher(self.folder)
            await in_thread(lambda: searcher.complete(ignore))

    def run_tree(self, run: Run) -> list[Run]:
        """Return the run and its descendants, in the order in which they started."""
        return sorted(
            (member for member, _ in walk_runs(self._runtime.journal, [run.id])), key=lambda member: member.started
        )
