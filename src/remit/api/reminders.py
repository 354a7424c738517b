"""The reminders that have just fired: show them where the owner is, and mark them done or snooze them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from remit.api.triggers import host_for
from remit.core import events as ev
from remit.core import service_address
from remit.core.base import digest
from remit.core.errors import NotFoundError, UsageError
from remit.core.trust import Trust
from remit.engine.language.wording import Wording, read_wording
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.formats import forms
from remit.store.fs import own_writes, safe_open
from remit.store.fs.layout import real
from remit.store.journal.outbox import DESKTOP, TERMINAL
from remit.triggers import fired_reminders, own_files, reminder_wording, reminders, time_arguments
from remit.triggers.fired_reminders import FiredReminder
from remit.triggers.scheduler import Scheduler

RINGS_FOR = timedelta(hours=1)
BUTTON_VERBS = ("done", "snooze")


@dataclass(frozen=True)
class RingingReminder:
    """A reminder that has just fired, and that the owner has not answered."""

    run: str
    text: str
    time: datetime
    buttons: dict[str, str]  # by label: what to pass to `Reminders.press`


class Reminders:
    """The reminders that have just fired, as `Workspace.reminders`."""

    def __init__(self, runtime: Runner) -> None:
        self._runtime = runtime
        self._scheduler: Scheduler | None = None

    def _wording(self) -> Wording:
        return read_wording(self._runtime.layout, self._runtime.settings, self._runtime.marks)

    def ringing(self) -> list[RingingReminder]:
        """List the reminders of the last hour that are neither done nor snoozed, oldest first."""
        runtime = self._runtime
        now = runtime.clock()
        ringing = []
        for fired in reversed(fired_reminders.newest_first(runtime.marks)):
            run = None if fired.answered or now - fired.time > RINGS_FOR else runtime.records.find(fired.run)
            if run and run.answer:
                buttons = reminder_wording.build_buttons(self._wording(), run.id)
                ringing.append(RingingReminder(run.id, run.answer, fired.time, buttons))
        return ringing

    def mark_seen(self, run: str) -> None:
        """Take a reminder out of the notices that wait on this computer, since the owner has seen it."""
        messages = self._runtime.messages
        channels = (TERMINAL,) if self._is_served else (TERMINAL, DESKTOP)
        for channel in channels:
            for queued in messages.open(channel):
                if queued.key == run:
                    messages.close(queued)

    def press(self, button: str) -> str:
        """Carry out one of a reminder's buttons, and say what came of it."""
        runtime = self._runtime
        runtime.owner_only()
        known = {
            value: fired
            for fired in fired_reminders.newest_first(runtime.marks)
            if fired.run in button
            for value in reminder_wording.build_buttons(self._wording(), fired.run).values()
        }
        if button not in known:
            raise NotFoundError("That reminder is too old for its buttons. Ask for a new one.")
        fired = known[button]
        if button.startswith("done"):
            reply = reminder_wording.format_done(self._wording())
        elif fired.answered:
            raise UsageError("That reminder has been answered already.")
        else:
            reply = self._snooze(fired, timedelta(minutes=int(button.split()[-1])))
        fired_reminders.mark_answered(runtime.marks, fired)
        self.mark_seen(fired.run)
        return reply

    def _snooze(self, fired: FiredReminder, length: timedelta) -> str:
        """Set a one-off reminder with the same text, at the same trust."""
        runtime = self._runtime
        contract = runtime.records.get(fired.run).contract
        if contract.intent == ev.ERASED:
            raise NotFoundError("That reminder has been forgotten.")
        now = runtime.clock()
        until = runtime.settings.local(now + length).replace(microsecond=0)
        meta = {"at": time_arguments.format_moment(until), "timezone": runtime.settings.timezone, "remind": True}
        path = reminders.choose_path(real(runtime.layout.root / "triggers"), meta, contract.intent, contract.trust)
        data = forms.to_markdown(meta, contract.intent)
        if contract.trust < Trust.MEDIUM:
            runtime.journal.note(ev.Labelled(path=str(path), content=digest(data), by=fired.run), contract.trust, now)
            runtime.labels.catch_up()
        own_files.note_written(runtime.marks, path.stem, None, data)
        own_writes.leave_receipt(runtime.layout, path, digest(data))
        safe_open.write(path, data)
        return reminder_wording.format_snoozed(self._wording(), until)

    # Firing them without a service.

    @property
    def _is_served(self) -> bool:
        return self._runtime.leases.held(service_address.LEASE)

    @asynccontextmanager
    async def standing_in(self) -> AsyncIterator[None]:
        """Let `fire_due` stand in for the service, for the length of the block."""
        self._scheduler = scheduler = Scheduler(host_for(self._runtime, RunOptions()), only_reminders=True)
        try:
            yield
        finally:
            self._scheduler = None
            await scheduler.close()

    async def fire_due(self) -> None:
        """Fire the plain reminders that are due, unless a service does that."""
        if self._scheduler and not self._is_served:
            self._runtime.labels.catch_up()
            await self._scheduler.tick()
            await self._scheduler.settled()
