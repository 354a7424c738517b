"""The action sheet."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Unpack

from remit.api.options import Options
from remit.api.runtime import Runtime
from remit.core.errors import UsageError
from remit.core.run import Run
from remit.engine import ticks
from remit.engine.approvals import Answer
from remit.store import sheet
from remit.store.layout import SHEET
from remit.store.messages import OWNER, Message
from remit.triggers import actions, checklist
from remit.triggers.actions import Action

Resume = Callable[[str, dict[str, Answer], Options], Awaitable[Run]]


class Actions:
    def __init__(self, runtime: Runtime, resume: Resume) -> None:
        self._runtime, self._resume = runtime, resume
        self.path = runtime.layout.root / SHEET

    def all(self, days: float = 7) -> list[Action]:
        """Those that are open, and those that were settled in that many days. Oldest first."""
        now = self._runtime.clock()
        return actions.since(self._runtime.journal, now - timedelta(days), now)

    def write(self) -> None:
        """Bring the file up to date. The owner's marks and notes stay."""
        runtime = self._runtime
        checklist.write(runtime.layout, runtime.journal, runtime.settings.local(runtime.clock()))

    def marked(self) -> list[tuple[Action, bool]] | None:
        """The open items that the owner has ticked (True) or dashed. None while a tool could have been the one."""
        runtime, now = self._runtime, self._runtime.clock()
        runtime.recover()
        if (marks := ticks.owners_marks(runtime.layout, runtime.journal, runtime.leases, now)) is None:
            return None
        found = []
        for action in actions.waiting(runtime.journal, now) if marks else ():
            asked = action.asked
            assert asked
            if marks.get(asked.id) and not checklist.is_as_written(runtime.layout, action):
                sheet.unmark(runtime.layout, [asked.id])
                runtime.write_sheet()
                text = (
                    f"An item in {SHEET} was not done, because its text had been changed there. It is as it was again."
                )
                text += " To change a mail, edit its draft in outbox/."
                runtime.messages.post(OWNER, f"altered-{asked.id}-{now}", Message(text=text, about=SHEET), now)
            elif asked.id in marks:
                found.append((action, marks[asked.id]))
        return found

    async def answer(self, action: Action, approved: bool, **options: Unpack[Options]) -> Run:
        assert action.asked
        return await self._resume(action.run, {action.asked.id: Answer(approved)}, options)

    async def run(self, **options: Unpack[Options]) -> list[Run]:
        """Do exactly what is ticked, and skip what is dashed. The service does this by itself."""
        self._runtime.owner_only()
        if (marked := self.marked()) is None:
            raise UsageError("A run's command or tool is at work, and could have made a mark. Try again when it ends.")
        return [await self.answer(action, approved, **options) for action, approved in marked]
