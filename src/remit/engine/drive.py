"""Everything that one process needs while it drives one run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from remit.core.artifact import Artifact
from remit.core.live import Listener
from remit.core.model import Model
from remit.core.policy import Action
from remit.core.run import Run
from remit.core.tool import Effect
from remit.core.trust import Trust
from remit.engine.commands import Commands
from remit.engine.patches import Patches
from remit.engine.recorder import Recorder
from remit.engine.toolbox import Toolbox
from remit.guard import actions, gate
from remit.guard.budget import Rung
from remit.guard.hooks import Hooks
from remit.guard.labels import Labels
from remit.search.finder import Finder
from remit.search.items import Item
from remit.store.history import History
from remit.store.layout import Layout
from remit.store.leases import Leases
from remit.store.ledger import Ledger
from remit.store.settings import Settings

LARGEST_OUTPUT = 24_000  # bytes


@dataclass
class Drive:
    recorder: Recorder
    settings: Settings
    layout: Layout
    model: Model
    model_for: Callable[[Artifact, Rung], Model]  # for an agent of this run
    toolbox: Toolbox
    finder: Finder
    commands: Commands
    hooks: Hooks
    history: History
    labels: Labels
    patches: Patches
    ledger: Ledger
    leases: Leases
    rung: Rung
    ancestors: tuple[Run, ...] = ()  # the runs that this one's spending also counts against
    window: int = 0  # known once the model is ready

    @property
    def run(self) -> Run:
        return self.recorder.run

    @property
    def listener(self) -> Listener:
        return self.recorder.listener

    @property
    def folder(self) -> Path:
        return Path(self.run.contract.folder)

    @property
    def lineage(self) -> list[tuple[str, str]]:
        return [(run.id, run.contract.agent) for run in (self.run, *self.ancestors)]

    @property
    def allowance(self) -> int:
        """The bytes of one output that the model is shown: about a sixth of its window."""
        return min(LARGEST_OUTPUT, self.window * 2 // 3)

    def may_read(self, path: Path) -> bool:
        action = actions.describe("read", Effect.READ, {"path": str(path)}, self.layout, self.folder)
        return gate.decide(action, self.run.rules, self.run.trust).verdict == "allow"

    def may_offer(self, item: Item) -> bool:
        """Not a tool or skill that is denied outright, nor a file that the run would have to ask for."""
        tool, arguments = (item.name, {}) if item.kind == "tool" else ("use", {"name": item.name})
        action = Action(tool=tool, effect=Effect.NONE, arguments=arguments)
        denied = (
            gate.decide(action, [rule for rule in self.run.rules if not rule.when], self.run.trust).verdict == "deny"
        )
        return not (denied and item.kind in ("tool", "skill")) and (
            item.kind == "tool" or self.may_read(Path(item.path))
        )

    def trust_of(self, path: Path, excerpt: str | None = None) -> Trust:
        return self.labels.of(path, excerpt).trust
