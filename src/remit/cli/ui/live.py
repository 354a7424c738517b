"""Draw a run as it goes: the answer on standard output, everything else on standard error."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from types import TracebackType
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from remit.cli.ui import work_view
from remit.cli.ui.terminal import INTERRUPTED, console, print_json, print_plain, remote, safe, say
from remit.core import events as ev
from remit.core.checks import CLAIMS
from remit.core.events import Event, Failure, Status
from remit.core.formatting import one_line
from remit.core.policy import DOWNLOAD
from remit.core.run import Run
from remit.core.updates import CommandOutput, Delta, Notice, Progress, Update
from remit.core.view import Call
from remit.engine.calls.checklist_tool import CHECKLIST
from remit.engine.calls.refusals import REJECTED
from remit.engine.calls.toolbox import ACCEPT
from remit.present import to_json, wording
from remit.store.fs.files import size_text

MOST_SOURCES = 8
EXIT_STATUS = {Status.DONE: 0, Status.WAITING: 3, Status.HALTED: 4, Status.CANCELLED: INTERRUPTED}
_MARKS = {"ok": ("✓", "green"), "error": ("✗", "red")}


class Display:
    """A listener. While it is open, the last lines of a terminal show what is going on."""

    def __init__(self, *, json: bool = False, diff_of: Callable[[ev.Changed], str] | None = None) -> None:
        """With `diff_of`, a terminal also shows each command's output and each edit's diff."""
        self._json, self._handed = json, bool(remote.get())
        self._out, self._err = console(), console(stderr=True)
        self._streaming = not json and self._out.is_interactive and self._err.is_interactive
        self._work = work_view.WorkView(diff_of) if diff_of and self._err.is_interactive else None
        self._live: Live | None = None
        self._shown: RenderableType | None = None  # by that
        self._text = ""  # streamed, and not yet printed for good
        self._answered = False
        self._calls: dict[tuple[str, str], Call] = {}
        self._running: dict[tuple[str, str], str] = {}
        self._tenths: dict[str, int] = {}
        self._below: dict[str, str] = {}  # what starts each line of a child
        self.run: str | None = None  # the one at the top

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.rest()

    def know(self, run: Run) -> None:
        """A resumed run has calls that were made before this display was there."""
        inner = [each for each in run.inner.values() if each.call.name not in (ACCEPT.name, DOWNLOAD)]  # just answered
        self._calls |= {(run.id, each.call.id): each.call for each in (*run.open_attempts, *inner)}
        if run.parent:
            self._below[run.id] = f"{self._indent(run.parent)}  {run.contract.agent} {run.id[:4]}: "
        else:
            self.run = run.id

    def _indent(self, run: str) -> str:
        return " " * (len(start := self._below.get(run, "")) - len(start.lstrip()))

    def __call__(self, update: Update) -> None:
        match update:
            case Delta() if self._streaming:
                self._stream(update.text)
            case Notice():
                if update.restart:
                    self._text = ""
                    self.rest()
                self.note(update.text, "yellow")
            case Progress():
                self._progress(update)
            case CommandOutput() if self._work:
                self._work.add_output(update.call, update.text)
                self._busy(self._doing())
            case Event():
                self._event(update)

    def note(self, text: str | Text, style: str = "dim") -> None:
        """Print a line for good.

        The live lines go meanwhile: if their height changed just then, they would erase it.
        """
        shown = self._shown
        self.rest()
        self._err.print(Text(safe(text), style) if isinstance(text, str) else text, soft_wrap=not self._err.is_terminal)
        if shown:
            self._show(shown)

    def _event(self, event: Event) -> None:
        run, payload = event.run, event.payload
        start, key = self._below.get(run, ""), (run, getattr(payload, "call", ""))
        match payload:
            case ev.RunConfigured():
                self._busy(self._doing())
            case ev.Replied():
                self._calls |= {(run, call.id): call for call in payload.calls}
                if not start and self._streaming:
                    self._flush()
                    self._answered = not payload.calls
                elif not start and payload.calls and payload.text.strip():
                    self.note(payload.text.strip())
            case ev.InnerCallMade() if payload.by == "script":
                self._busy(
                    f"{start}script: {wording.call_line(Call(id='', name=payload.name, arguments=payload.arguments))}"
                )
            case ev.InnerCallMade() if payload.by == "check":
                self._busy(f"{start}checking: {payload.arguments.get('command')}")
            case ev.InnerCallMade() if payload.by == "owner":
                self._busy(str(payload.arguments.get("command")))
            case ev.Changed() if self._work:
                self._work.add_change(payload)
            case ev.ChecklistSet() if not start:
                for line in work_view.checklist(payload.items):
                    self.note(line)
            case ev.ApprovalAnswered() if payload.arguments is not None and (call := self._calls.get(key)):
                edited = call.arguments | {"arguments": payload.arguments} if call.name == "use" else payload.arguments
                self._calls[key] = call.model_copy(update={"arguments": edited})
            case ev.PatchProposed() if not payload.automatic and self._running:
                self.note(f"{start}The next edit is only patch {payload.id}. Nothing changes until it is accepted.")
            case ev.CallStarted() if call := self._calls.get(key):
                self._running[key] = start.lstrip() + wording.call_line(call)
                self._busy(self._doing())
            case ev.Finished() if call := self._calls.get(key):
                self._running.pop(key, None)
                below = list(self._work.finish(payload.call, succeeded=payload.outcome == "ok")) if self._work else []
                self._busy(self._doing())
                if payload.outcome == "ok" and CHECKLIST.name in (call.name, call.arguments.get("name")):
                    return
                said = wording.call_line(call)
                if payload.outcome != "ok":
                    said += f": {_why_it_failed(payload.text, output_is_shown=bool(below))}"
                self._marked(run, payload.outcome, said)
                for line in below:
                    self.note(line)
            case ev.Finished() if self._work:  # of a check, a script or the owner
                list(self._work.finish(payload.call, succeeded=False))
            case ev.Checked() if payload.moment != "end" and not (payload.passed and payload.check == str(CLAIMS)):
                why = f": {one_line(payload.detail.strip().rsplit(chr(10), 2)[-2:][0], 120)}" * (not payload.passed)
                self._marked(run, "ok" if payload.passed else "error", f"check: {one_line(payload.check, 70)}{why}")
            case ev.Remembered() if payload.outcome in ("unverified", "disputed") and payload.note:
                self.note(f"{start}That is {payload.outcome}. To decide: `remit memory why {payload.id}`", "yellow")
            case ev.Remembered() if payload.outcome == "superseding" and self._running:
                self.note(f"{start}That replaces what was remembered before: `remit memory history {payload.id}`")
            case ev.Routed() if payload.route != "direct":
                self.note(f"{start}{wording.route_line(payload)}")
            case ev.Concluded() if not start:
                self._answered = False
            case ev.Compacted() if not start:
                self.note(
                    "Summarised earlier steps to make room." if payload.dropped else "Cleared old output to make room."
                )
            case ev.Stopped():
                self._running = {key: line for key, line in self._running.items() if key[0] != run}
                if start:
                    said = f"{payload.status}" + f": {one_line(payload.reason, 120)}" * bool(payload.reason)
                    self._marked(run, {Status.DONE: "ok", Status.WAITING: ""}.get(payload.status, "error"), said)
                else:
                    self._flush()
                    self.rest()

    def _doing(self) -> str:
        """The newest first, since a child's call is what its parent's is waiting for."""
        return ", ".join(reversed(self._running.values())) or "thinking"

    def _marked(self, run: str, outcome: str, text: str) -> None:
        mark, colour = _MARKS.get(outcome, ("-", "yellow"))
        self.note(
            Text.assemble(
                (f"{self._indent(run)}{mark} ", colour), (safe(self._below.get(run, "").lstrip()) + text, "dim")
            )
        )

    def _stream(self, text: str) -> None:
        from remit.cli.ui.markdown import Tail, split_finished

        self._text += text
        finished, self._text = split_finished(self._text) if "\n" in text else ("", self._text)
        if finished:
            self._print(finished, "")
        self._show(Tail(self._text))

    def _flush(self) -> None:
        text, self._text = self._text, ""
        if text.strip():
            self._print(text)
            self._busy("thinking")

    def _print(self, markdown: str, *more: str) -> None:
        """With the live lines gone: their redrawing on another thread could otherwise erase what is printed."""
        from remit.cli.ui.markdown import rendered

        self.rest()
        self._out.print(rendered(markdown), *more)

    def _progress(self, progress: Progress) -> None:
        amount = size_text if progress.in_bytes else "{:,}".format
        figures = f"{amount(progress.done)} of {amount(progress.total)}"
        if not self._err.is_interactive:
            if (tenth := 10 * progress.done // max(1, progress.total)) > self._tenths.get(progress.label, 0):
                self._tenths[progress.label] = tenth
                self.note(f"{progress.label}: {figures}")
        elif progress.done >= progress.total:
            self._busy("working")
        else:
            row = Table.grid(padding=(0, 1))
            row.add_row(Text(safe(progress.label)), ProgressBar(progress.total, progress.done, width=24), figures)
            self._show(row)

    def _busy(self, doing: str) -> None:
        if self._err.is_interactive:
            spinner = Spinner("dots", Text(one_line(doing, self._err.width - 4), "dim"), style="dim")
            self._show(Group(spinner, *self._work.live_lines()) if self._work else spinner)

    def _show(self, what: RenderableType) -> None:
        self._shown = what
        if self._live:
            self._live.update(what)
        else:
            self._live = Live(
                what,
                console=self._err,
                transient=True,
                refresh_per_second=12,
                redirect_stdout=False,
                redirect_stderr=not self._handed,
            )
            self._live.start()

    def rest(self) -> None:
        if self._live:
            self._live.update("")
            self._live.stop()
        self._live = self._shown = None

    def finish(
        self,
        run: Run,
        resume: str | None,
        *,
        asked_next: Collection[str] = (),
        print_result: Callable[[Run], None] | None = None,
    ) -> int:
        """Show how the run stands, and return the exit status. `asked_next` are patches that the caller asks about."""
        self.rest()
        if print_result:
            print_result(run)
        elif self._json:
            print_json(to_json.run(run))
        elif run.answer and not self._answered:
            (say if run.contract.output_schema else print_answer)(run.answer)
        cited = [each for each in run.sources if not each.startswith("run ") or each in run.given]
        ran_commands = any(attempt.call.name == "shell" for attempt in run.attempts)  # its answer rests on those
        if run.answer and cited and not ran_commands:
            more = f" and {len(cited) - MOST_SOURCES} more" * (len(cited) > MOST_SOURCES)
            self.note(f"Sources: {', '.join(map(_from_home, cited[:MOST_SOURCES]))}{more}")
        if run.reason and run.status is not Status.WAITING and run.failure is not Failure.CANCELLED:
            self.note(run.reason, "red" if run.status is Status.FAILED else "yellow")
        if run.staged and run.status in (Status.FAILED, Status.HALTED):
            self.note(f"Its writes are still staged. To take them as they are: `remit land {run.id}`")
        left = [each for each in run.patches if each not in asked_next]
        for patch in () if run.contract.chore else left:  # a chore says itself what became of them
            self.note(
                f"It proposed a change: `remit patches show {patch}`, then `remit patches accept {patch}`",
                "yellow",
            )
        if advice := resume and _next_move(run, resume):
            self.note(advice)
        if not (run.contract.command and run.status is Status.DONE and not (run.changes or run.jobs)):
            self.note(wording.closing_line(run))
        return EXIT_STATUS.get(run.status, 1)


def _why_it_failed(result: str, *, output_is_shown: bool) -> str:
    """Take the end of a result, without the advice that it has for the model."""
    if result.startswith(REJECTED):
        return "you said no"
    *earlier, last = result.strip().removeprefix("Error: ").split("\n")
    printed = [line for line in earlier if not (line.startswith("[") and line.endswith("]"))]
    return one_line(last if output_is_shown else " ".join([*printed[-1:], last]), 160)


def print_answer(text: str) -> None:
    if (out := console()).is_terminal:
        from remit.cli.ui.markdown import rendered

        out.print(rendered(text))
    else:
        print_plain(safe(text))


def _from_home(source: str) -> str:
    home = f"{Path.home()}{os.sep}"
    return f"~{os.sep}{source.removeprefix(home)}" if source.startswith(home) else source


def _next_move(run: Run, resume: str) -> str | None:
    if run.failure in (Failure.REVOKED, Failure.REFUSED) or ": command not found" in run.reason:
        return None
    if run.breaker in ("steps", "tokens", "usd", "minutes"):
        return f"Its work is kept. To go on: `{resume} --max-{run.breaker} N`, with a higher limit."
    if run.status in (Status.HALTED, Status.CANCELLED, Status.INTERRUPTED) or (
        run.status is Status.FAILED and (run.steps or run.children)
    ):
        return f"Its work is kept. To go on: `{resume}`."
    return None
