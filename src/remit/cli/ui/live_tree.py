"""Draw many runs at once: a tree of those that are working, and a line for each that ends."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from rich.console import Group
from rich.live import Live
from rich.text import Text

from remit.cli.ui import trees
from remit.cli.ui.terminal import console
from remit.core import events as ev
from remit.core.events import Event, Status
from remit.core.formatting import dollars, one_line
from remit.core.model import Usage
from remit.core.run import Run
from remit.core.updates import Notice, Progress, Update
from remit.present import wording


@dataclass
class _Branch:
    title: str
    parent: "_Branch | None" = None
    doing: str = "thinking"
    spent: Usage = field(default_factory=Usage)
    children: list["_Branch"] = field(default_factory=list)

    def label(self) -> Text:
        tokens = f"{self.spent.input_tokens + self.spent.output_tokens:,} tokens"
        return Text.assemble(
            (self.title, "bold"),
            (f" · {tokens} · {dollars(self.spent.cost_usd)} · {self.doing}", "dim"),
            no_wrap=True,
            overflow="ellipsis",
        )


class LiveTree:
    """A listener that keeps the tree up to date."""

    def __init__(self, get_run: Callable[[str], Run]) -> None:
        self._get_run = get_run
        self._top = _Branch("Tasks", doing="starting")
        self._out = console(stderr=True)
        self._branches: dict[str, _Branch] = {}
        self._live = Live(
            console=self._out, transient=True, refresh_per_second=8, redirect_stdout=False, get_renderable=self._render
        )

    @property
    def spent(self) -> Usage:
        return self._top.spent

    def __enter__(self) -> Self:
        if self._out.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._out.is_interactive:
            self._live.stop()

    def _render(self) -> Group:
        lines = list(trees.lines(self._top, _Branch.label, lambda branch: list(branch.children)))
        for line in lines:
            line.truncate(self._out.width, overflow="ellipsis")
        return Group(*lines)

    def _say(self, text: str, style: str) -> None:
        self._out.print(Text(one_line(text, 400), style), soft_wrap=True)

    def _add(self, run: Run) -> None:
        contract = run.contract
        parent = self._branches.get(run.parent or "", self._top)
        title = f"{Path(contract.origin[0]).stem} ({contract.agent})" if contract.origin else contract.agent
        branch = _Branch(one_line(title, 60), parent)
        parent.children.append(branch)
        self._branches[run.id] = branch

    def __call__(self, update: Update) -> None:
        match update:
            case Notice():
                self._say(update.text, "yellow")
            case Progress(label="Tasks"):
                self._top.doing = f"{update.done} of {update.total} done"
            case Event(payload=ev.RunConfigured()):
                self._add(self._get_run(update.run))
            case Event() if branch := self._branches.get(update.run):
                self._apply_event(branch, update)

    def _apply_event(self, branch: _Branch, event: Event) -> None:
        payload = event.payload
        match payload:
            case ev.Replied() | ev.SideCallMade():
                ancestor: _Branch | None = branch
                while ancestor:
                    ancestor.spent += payload.usage
                    ancestor = ancestor.parent
                calls = payload.calls if isinstance(payload, ev.Replied) else ()
                branch.doing = ", ".join(map(wording.call_line, calls)) or "checking"
            case ev.Finished():
                branch.doing = "thinking"
            case ev.Stopped() if branch.parent:
                branch.parent.children = [sibling for sibling in branch.parent.children if sibling is not branch]
                del self._branches[event.run]
                if branch.parent is self._top:
                    done = payload.status is Status.DONE
                    mark = "✓" if done else "✗"
                    self._say(
                        f"{mark} {branch.title} · {payload.status} · {dollars(branch.spent.cost_usd)} {payload.reason}",
                        "dim" if done else "yellow",
                    )
