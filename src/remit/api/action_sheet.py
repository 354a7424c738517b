"""The action sheet: actions that runs propose, for the owner to tick in actions.md."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Unpack

from remit.api.run_options import Options
from remit.core.errors import UsageError
from remit.core.run import Run
from remit.engine.calls import action_sheet_guard
from remit.engine.calls.approvals import Answer
from remit.runtime.runner import Runner
from remit.store.formats import action_sheet
from remit.store.fs.layout import SHEET
from remit.store.journal.outbox import OWNER, Message
from remit.triggers import action_sheet_writer, proposed_actions
from remit.triggers.proposed_actions import ProposedAction

Resume = Callable[[str, dict[str, Answer], Options], Awaitable[Run]]


class Actions:
    def __init__(self, runtime: Runner, resume: Resume) -> None:
        self._runtime = runtime
        self._resume = resume
        self.path = runtime.layout.root / SHEET

    def all(self, days: float = 7) -> list[ProposedAction]:
        """List the open actions, and those settled in the last `days`. Oldest first."""
        now = self._runtime.clock()
        return proposed_actions.list_since(self._runtime.journal, now - timedelta(days), now)

    def write(self) -> None:
        """Update actions.md, keeping the owner's marks and notes."""
        runtime = self._runtime
        action_sheet_writer.write(runtime.layout, runtime.journal, runtime.settings.local(runtime.clock()))

    def marked(self) -> list[tuple[ProposedAction, bool]] | None:
        """List the open actions that the owner ticked (True) or dashed (False).

        Return None while a tool is running that could have made a mark.
        """
        runtime = self._runtime
        now = runtime.clock()
        runtime.recover()
        marks = action_sheet_guard.read_owners_marks(runtime.layout, runtime.journal, runtime.leases, now)
        if marks is None:
            return None
        marked = {
            action.asked.id: action
            for action in proposed_actions.list_waiting(runtime.journal, now)
            if action.asked and action.asked.id in marks
        }
        # Find them all before the file is rewritten, which would make the others look untouched.
        altered = {
            approval: action
            for approval, action in marked.items()
            if marks[approval] and not action_sheet_writer.is_as_written(runtime.layout, action)
        }
        action_sheet.unmark(runtime.layout, altered)
        runtime.write_sheet()
        for approval, action in altered.items():
            text = f"Not done: {action.title}\nIts text had been changed in {SHEET}, and is as it was again."
            text += " To change a mail, edit its draft in outbox/."
            message = Message(text=text, about=SHEET, verbatim=True, trust=action.trust)
            runtime.messages.post(OWNER, f"altered-{approval}-{now}", message, now)
        return [(action, marks[approval]) for approval, action in marked.items() if approval not in altered]

    async def answer(self, action: ProposedAction, approved: bool, **options: Unpack[Options]) -> Run:
        assert action.asked
        return await self._resume(action.run, {action.asked.id: Answer(approved)}, options)

    async def run(self, **options: Unpack[Options]) -> list[Run]:
        """Run the ticked actions, and skip the dashed ones. The service does this by itself."""
        self._runtime.owner_only()
        marked = self.marked()
        if marked is None:
            raise UsageError("A run's command or tool is at work, and could have made a mark. Try again when it ends.")
        return [await self.answer(action, approved, **options) for action, approved in marked]
