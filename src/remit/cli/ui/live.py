"""Draw a run while it works: the answer on standard output, and everything else on standard error."""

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

from remit.cli import exit_status
from remit.cli.ui import work_view
from remit.cli.ui.terminal import console, print_json, print_plain, remote, say
from remit.core import events as ev
from remit.core.checks import CLAIMS
from remit.core.events import Event, Failure, Status
from remit.core.formatting import one_line, visible
from remit.core.run import Run
from remit.core.updates import CommandOutput, Delta, Notice, Progress, Update
from remit.core.view import Call
from remit.present import to_json, wording
from remit.present.text import format_size

MOST_SOURCES = 8

_MARKS = {"ok": ("✓", "green"), "error": ("✗", "red")}


class Display:
    """A listener that prints a run's progress. While it is open, the terminal's last lines show what is going on."""

    def __init__(self, *, json: bool = False, diff_of: Callable[[ev.Changed], str] | None = None) -> None:
        """Create the display. With `diff_of`, a terminal also shows each command's output and each edit's diff."""
        self._json = json
        self._is_remote = bool(remote.get())
        self._out = console()
        self._err = console(stderr=True)
        self._is_streaming = not json and self._out.is_interactive and self._err.is_interactive
        self._work = work_view.WorkView(diff_of) if diff_of and self._err.is_interactive else None
        self._live: Live | None = None
        self._shown: RenderableType | None = None  # in the live lines
        self._text = ""  # streamed, and not yet printed for good
        self._has_printed_answer = False
        self._calls: dict[tuple[str, str], Call] = {}
        self._running: dict[tuple[str, str], str] = {}
        self._reported_tenths: dict[str, int] = {}
        self._prefixes: dict[str, str] = {}  # what starts each line of a child
        self.run: str | None = None  # the one at the top

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.clear_live()

    def add_resumed(self, run: Run) -> None:
        """Learn of a resumed run, and of the calls that it made before this display existed."""
        inner = [state for state in run.inner.values() if not wording.is_only_a_question(state.call)]
        for state in (*run.open_calls, *inner):
            self._calls[run.id, state.call.id] = state.call
        if run.parent:
            self._prefixes[run.id] = f"{self._indent(run.parent)}  {run.contract.agent} {run.id[:4]}: "
        else:
            self.run = run.id

    def _indent(self, run: str) -> str:
        prefix = self._prefixes.get(run, "")
        return " " * (len(prefix) - len(prefix.lstrip()))

    def __call__(self, update: Update) -> None:
        match update:
            case Delta() if self._is_streaming:
                self._stream(update.text)
            case Notice():
                if update.restart:
                    self._text = ""
                    self.clear_live()
                self.note(update.text, "yellow")
            case Progress():
                self._draw_progress(update)
            case CommandOutput() if self._work:
                self._work.add_output(update.call, update.text)
                self._show_spinner(self._activity())
            case Event():
                self._draw_event(update)

    def note(self, text: str | Text, style: str = "dim") -> None:
        """Print a line that stays.

        The live lines are cleared meanwhile: if their height changed just then, they would erase it.
        """
        shown = self._shown
        self.clear_live()
        self._err.print(
            Text(visible(text), style) if isinstance(text, str) else text, soft_wrap=not self._err.is_terminal
        )
        if shown:
            self._show(shown)

    def _draw_event(self, event: Event) -> None:
        run = event.run
        payload = event.payload
        prefix = self._prefixes.get(run, "")
        is_top = not prefix
        key = (run, getattr(payload, "call", ""))
        match payload:
            case ev.RunConfigured():
                self._show_spinner(self._activity())
            case ev.Replied():
                self._calls |= {(run, call.id): call for call in payload.calls}
                if is_top and self._is_streaming:
                    self._flush()
                    self._has_printed_answer = not payload.calls
                elif is_top and payload.calls and payload.text.strip():
                    self.note(payload.text.strip())
            case ev.InnerCallMade() if payload.by == "script":
                self._show_spinner(
                    f"{prefix}script: {wording.call_line(Call(id='', name=payload.name, arguments=payload.arguments))}"
                )
            case ev.InnerCallMade() if payload.by == "check":
                self._show_spinner(f"{prefix}checking: {payload.arguments.get('command')}")
            case ev.InnerCallMade() if payload.by == "owner":
                self._show_spinner(str(payload.arguments.get("command")))
            case ev.Changed() if self._work:
                self._work.add_change(payload)
            case ev.ChecklistSet() if is_top:
                for line in work_view.checklist_lines(payload.items):
                    self.note(line)
            case ev.ApprovalAnswered() if payload.arguments is not None and (call := self._calls.get(key)):
                self._calls[key] = wording.with_arguments(call, payload.arguments)
            case ev.PatchProposed() if not payload.automatic and self._running:
                self.note(f"{prefix}This is only a proposal. Nothing changes until you accept it.")
            case ev.CallStarted() if call := self._calls.get(key):
                self._running[key] = prefix.lstrip() + wording.call_line(call)
                self._show_spinner(self._activity())
            case ev.Finished() if call := self._calls.get(key):
                self._running.pop(key, None)
                self._draw_result(run, call, payload)
            case ev.Finished() if self._work:  # of a check, a script or the owner
                list(self._work.finish(payload.call, succeeded=False))
            case ev.Checked() if payload.moment != "end" and not (payload.passed and payload.check == str(CLAIMS)):
                self._draw_check(run, payload)
            case ev.Remembered() if payload.outcome in ("unverified", "disputed") and payload.note:
                self.note(f"{prefix}That is {payload.outcome}. To decide: `remit memory why {payload.id}`", "yellow")
            case ev.Remembered() if payload.outcome == "superseding" and self._running:
                self.note(f"{prefix}That replaces what was remembered before: `remit memory history {payload.id}`")
            case ev.Routed() if payload.route != "direct":
                self.note(f"{prefix}{wording.route_line(payload)}")
            case ev.Concluded() if is_top:
                self._has_printed_answer = False
            case ev.Compacted() if is_top:
                self.note(
                    "Summarised earlier steps to make room." if payload.dropped else "Cleared old output to make room."
                )
            case ev.Stopped():
                self._draw_stop(run, payload)

    def _draw_result(self, run: str, call: Call, result: ev.Finished) -> None:
        succeeded = result.outcome == "ok"
        details = list(self._work.finish(result.call, succeeded=succeeded)) if self._work else []
        self._show_spinner(self._activity())
        if succeeded and wording.is_checklist(call):
            return
        text = wording.call_line(call)
        if not succeeded:
            text += f": {wording.failure_line(result.text, output_is_shown=bool(details))}"
        self._note_outcome(run, result.outcome, text)
        for line in details:
            self.note(line)

    def _draw_check(self, run: str, check: ev.Checked) -> None:
        text = f"check: {one_line(check.check, 70)}"
        if not check.passed:
            last_two_lines = check.detail.strip().split("\n")[-2:]
            text += f": {one_line(last_two_lines[0], 120)}"
        self._note_outcome(run, "ok" if check.passed else "error", text)

    def _draw_stop(self, run: str, stop: ev.Stopped) -> None:
        self._running = {key: line for key, line in self._running.items() if key[0] != run}
        if run in self._prefixes:
            text = f"{stop.status}: {one_line(stop.reason, 120)}" if stop.reason else f"{stop.status}"
            self._note_outcome(run, {Status.DONE: "ok", Status.WAITING: ""}.get(stop.status, "error"), text)
        else:
            self._flush()
            self.clear_live()

    def _activity(self) -> str:
        """List the running calls, newest first, since a parent's call is only waiting for its child's."""
        return ", ".join(reversed(self._running.values())) or "thinking"

    def _note_outcome(self, run: str, outcome: str, text: str) -> None:
        mark, colour = _MARKS.get(outcome, ("-", "yellow"))
        self.note(
            Text.assemble(
                (f"{self._indent(run)}{mark} ", colour), (visible(self._prefixes.get(run, "").lstrip()) + text, "dim")
            )
        )

    def _stream(self, text: str) -> None:
        from remit.cli.ui.markdown import Tail, split_finished

        self._text += text
        if "\n" in text:
            finished, self._text = split_finished(self._text)
            if finished:
                self._print(finished, "")
        self._show(Tail(self._text))

    def _flush(self) -> None:
        text = self._text
        self._text = ""
        if text.strip():
            self._print(text)
            self._show_spinner("thinking")

    def _print(self, markdown: str, *more: str) -> None:
        """Print Markdown. The live lines go first, since their redrawing on another thread could erase it."""
        from remit.cli.ui.markdown import render

        self.clear_live()
        self._out.print(render(markdown), *more)

    def _draw_progress(self, progress: Progress) -> None:
        amount = format_size if progress.in_bytes else "{:,}".format
        figures = f"{amount(progress.done)} of {amount(progress.total)}"
        if not self._err.is_interactive:
            tenth = 10 * progress.done // max(1, progress.total)
            if tenth > self._reported_tenths.get(progress.label, 0):
                self._reported_tenths[progress.label] = tenth
                self.note(f"{progress.label}: {figures}")
        elif progress.done >= progress.total:
            self._show_spinner("working")
        else:
            row = Table.grid(padding=(0, 1))
            row.add_row(Text(visible(progress.label)), ProgressBar(progress.total, progress.done, width=24), figures)
            self._show(row)

    def _show_spinner(self, doing: str) -> None:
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
                redirect_stderr=not self._is_remote,
            )
            self._live.start()

    def clear_live(self) -> None:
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
        """Show how the run ended, and return the exit status. `asked_next` are patches that the caller asks about."""
        self.clear_live()
        if print_result:
            print_result(run)
        elif self._json:
            print_json(to_json.run(run))
        elif run.answer and not self._has_printed_answer:
            if run.contract.output_schema:
                say(run.answer)
            else:
                print_answer(run.answer)
        self._note_sources(run)
        if run.reason and run.status is not Status.WAITING and run.failure is not Failure.CANCELLED:
            self.note(run.reason, "red" if run.status is Status.FAILED else "yellow")
        if run.staged and run.status in (Status.FAILED, Status.HALTED):
            self.note(f"Its writes are still staged. To apply them as they are: `remit land {run.id}`")
        if not run.contract.chore:  # a built-in job reports its own patches
            for patch in run.patches:
                if patch not in asked_next:
                    commands = f"`remit patches show {patch}`, then `remit patches accept {patch}`"
                    self.note(f"It proposed a change: {commands}", "yellow")
        advice = _resume_advice(run, resume) if resume else None
        if advice:
            self.note(advice)
        is_plain_command = run.contract.command and run.status is Status.DONE and not (run.changes or run.jobs)
        if not is_plain_command:
            self.note(wording.closing_line(run))
        return exit_status.for_run(run.status)

    def _note_sources(self, run: Run) -> None:
        cited = [source for source in run.sources if not source.startswith("run ") or source in run.given]
        ran_commands = any(state.call.name == "shell" for state in run.call_states)  # then its answer rests on those
        if run.answer and cited and not ran_commands:
            self.note(f"Sources: {wording.list_some(list(map(_shorten_home, cited)), MOST_SOURCES)}")


def print_answer(text: str) -> None:
    out = console()
    if out.is_terminal:
        from remit.cli.ui.markdown import render

        out.print(render(text))
    else:
        print_plain(visible(text))


def _shorten_home(source: str) -> str:
    home = f"{Path.home()}{os.sep}"
    return f"~{os.sep}{source.removeprefix(home)}" if source.startswith(home) else source


def _resume_advice(run: Run, resume: str) -> str | None:
    if run.failure in (Failure.REVOKED, Failure.REFUSED) or ": command not found" in run.reason:
        return None
    if run.breaker in ("steps", "tokens", "usd", "minutes"):
        return f"Its work is kept. To go on: `{resume} --max-{run.breaker} N`, with a higher limit."
    failed_midway = run.status is Status.FAILED and (run.steps or run.children)
    if failed_midway or run.status in (Status.HALTED, Status.CANCELLED, Status.INTERRUPTED):
        return f"Its work is kept. To go on: `{resume}`."
    return None
