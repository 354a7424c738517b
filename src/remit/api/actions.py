"""The action sheet."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Unpack

from remit.api.options import Options
from remit.core.errors import UsageError
from remit.core.run import Run
from remit.engine.calls import sheet_guard
from remit.engine.calls.approvals import Answer
from remit.runtime.runner import Runner
from remit.store.formats import action_sheet
from remit.store.fs.layout import SHEET
from remit.store.journal.outbox import OWNER, Message
from remit.triggers import action_sheet_writer, proposed_actions
from remit.triggers.proposed_actions import Action

Resume = Callable[[str, dict[str, Answer], Options], Awaitable[Run]]


class Actions:
    def __init__(self, runtime: Runner, resume: Resume) -> None:
        self._runtime, self._resume = runtime, resume
        self.path = runtime.layout.root / SHEET

    def all(self, days: float = 7) -> list[Action]:
        """Those that are open, and those that were settled in that many days. Oldest first."""
        now = self._runtime.clock()
        return proposed_actions.since(self._runtime.journal, now - timedelta(days), now)

    def write(self) -> None:
        """Bring the file up to date. The owner's marks and notes stay."""
        runtime = self._runtime
        action_sheet_writer.write(runtime.layout, runtime.journal, runtime.settings.local(runtime.clock()))

    def marked(self) -> list[tuple[Action, bool]] | None:
        """The open items that the owner has ticked (True) or dashed. None while a tool could have been the one."""
        runtime, now = self._runtime, self._runtime.clock()
        runtime.recover()
        if (marks := sheet_guard.owners_marks(runtime.layout, runtime.journal, runtime.leases, now)) is None:
            return None
        found = [
            (e, e.asked.id) for e in proposed_actions.waiting(runtime.journal, now) if e.asked and e.asked.id in marks
        ]
        # All of them before the file is mended, which would make the others look untouched.
        altered = {
            name: e for e, name in found if marks[name] and not action_sheet_writer.is_as_written(runtime.layout, e)
        }
        action_sheet.unmark(runtime.layout, altered)
        runtime.write_sheet()
        for name, action in altered.items():
            text = f"Not done: {action.title}\nIts text had been changed in {SHEET}, and is as it was again."
            told = Message(text=f"{text} To change a mail, edit its draft in outbox/.", about=SHEET, verbatim=True)
            runtime.messages.post(OWNER, f"altered-{name}-{now}", told, now)
        return [(action, marks[name]) for action, name in found if name not in altered]

    async def answer(self, action: Action, approved: bool, **options: Unpack[Options]) -> Run:
        assert action.asked
        return await self._resume(action.run, {action.asked.id: Answer(approved)}, options)

    async def run(self, **options: Unpack[Options]) -> list[Run]:
        """Do exactly what is ticked, and skip what is dashed. The service does this by itself."""
        self._runtime.owner_only()
        if (marked := self.marked()) is None:
            raise UsageError("A run's command or tool is at work, and could have made a mark. Try again when it ends.")
        return [await self.answer(action, approved, **options) for action, approved in marked]
