"""Draw the work itself on a terminal: a command's output, the diff of an edit, and the checklist."""

from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.text import Text

from remit.cli.ui.terminal import console
from remit.core import events as ev
from remit.core.formatting import visible

LIVE_LINES = 8  # of a command's output, while it runs
KEPT_LINES = 4  # and when it has ended
DIFF_LINES = 40
COMMAND_DIFFS = 3  # a command that changes more files, such as an install or a checkout, gets one line
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_BOXES = {"todo": ("☐", ""), "doing": ("▶", "bold"), "done": ("☑", "dim")}


def quoted_line(text: str, style: str = "dim") -> Text:
    line = Text.assemble(("  │ ", "dim"), (visible(text[:1000]).expandtabs(4), style))
    line.truncate(console(stderr=True).width, overflow="ellipsis")
    return line


def diff_style(line: str) -> str:
    return "bold" if line.startswith(("--- ", "+++ ")) else _DIFF_STYLES.get(line[:1], "")


def checklist_lines(items: tuple[ev.ChecklistItem, ...]) -> Iterator[Text]:
    for item in items:
        box, style = _BOXES[item.status]
        yield Text(f"  {box} {visible(item.text)}", style)


class WorkView:
    """Collects what each call prints and changes, until the call has ended."""

    def __init__(self, diff_of: Callable[[ev.Changed], str]) -> None:
        self._diff_of = diff_of
        self._output: dict[str, deque[str]] = {}  # by call
        self._changes: dict[str, list[ev.Changed]] = {}

    def add_output(self, call: str, text: str) -> None:
        self._output.setdefault(call, deque(maxlen=LIVE_LINES)).extend(text.split("\n"))

    def add_change(self, change: ev.Changed) -> None:
        if (change.before or change.after) and not change.ignored:
            self._changes.setdefault(change.call, []).append(change)

    def live_lines(self) -> list[Text]:
        return [quoted_line(line) for lines in self._output.values() for line in lines][-LIVE_LINES:]

    def finish(self, call: str, *, succeeded: bool) -> Iterator[Text]:
        """Yield the lines that stay on the screen below the call."""
        yield from map(quoted_line, list(self._output.pop(call, ()))[-KEPT_LINES:])
        changes = [change for change in self._changes.pop(call, ()) if succeeded or change.by_command]
        moved = {change.moved_from for change in changes if not change.before}  # each is told with its new place
        changes = [change for change in changes if change.after or change.path not in moved]
        changes = [change for change in changes if "/.git/" not in change.path]
        if len(changes) > COMMAND_DIFFS:
            names = ", ".join(visible(Path(change.path).name) for change in changes[:COMMAND_DIFFS])
            yield Text(f"  {len(changes):,} files changed: {names}, …", "dim")
            return
        for change in changes:
            lines = self._diff_of(change).split("\n")
            if lines[0].startswith("--- "):
                lines = [lines[1].removeprefix("+++ "), *lines[2:]] if change.by_command else lines[2:]
            limit = DIFF_LINES // 4 if change.by_command else DIFF_LINES
            yield from (quoted_line(line, diff_style(line)) for line in lines[:limit] if line)
            if len(lines) > limit:
                yield Text(f"  … {len(lines) - limit:,} more lines", "dim")
