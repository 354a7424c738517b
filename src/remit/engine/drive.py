"""Everything that one process needs while it drives one run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from remit.core.artifact import Artifact
from remit.core.live import Listener
from remit.core.model import Model
from remit.core.run import Run
from remit.core.tool import Effect
from remit.core.trust import Trust
from remit.engine.recorder import Recorder
from remit.engine.toolbox import Toolbox
from remit.guard import gate
from remit.search.finder import Finder
from remit.store.history import History
from remit.store.layout import Layout
from remit.store.settings import Settings

LARGEST_OUTPUT = 24_000  # bytes


@dataclass
class Drive:
    recorder: Recorder
    model: Model
    model_for: Callable[[Artifact], Model]  # for another agent of this run
    toolbox: Toolbox
    layout: Layout
    settings: Settings
    history: History
    finder: Finder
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
    def allowance(self) -> int:
        """The bytes of one output that the model is shown: about a sixth of its window."""
        return min(LARGEST_OUTPUT, self.window * 2 // 3)

    def may_read(self, path: Path) -> bool:
        action = gate.describe("read", Effect.READ, {"path": str(path)}, self.layout, self.folder)
        return gate.decide(action, self.run.rules, self.run.trust).verdict == "allow"

    def trust_of(self, path: Path) -> Trust:
        return self.layout.trust(path)
