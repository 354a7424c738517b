"""The service's rounds: runs that were cut off, questions that the owner has not seen, and those that have expired."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from remit.core import events as ev
from remit.core.base import digest
from remit.core.events import Failure, Status
from remit.core.run import MOST_FRUITLESS, Run
from remit.engine.children.tree import abandon
from remit.engine.stop import failed
from remit.runtime.runner import Runner
from remit.service import notifications
from remit.store.fs import conflicted_copies
from remit.store.journal.firings import Firings
from remit.store.journal.leases import TakenError
from remit.store.journal.outbox import DESKTOP, OWNER, Message
from remit.triggers.proposed_actions import EXPIRED

STALE = timedelta(days=3)  # a request that was cut off so long ago is left to the owner
UNSEEN = timedelta(minutes=1)  # after which nobody seems to be at the terminal that asked
_SHUT_DOWN = "stopped by a shutdown"


class Recovery:
    def __init__(self, runtime: Runner) -> None:
        self._runtime, self._scanned = runtime, 0
        self._unstopped: set[str] = set()

    def note_shutdown(self, runs: list[str]) -> None:
        self._runtime.marks.set(_SHUT_DOWN, [*self._runtime.marks.get(_SHUT_DOWN, ()), *runs] or None)

    def interrupted(self) -> Iterator[Run]:
        """Those to carry on with. A trigger's own firing carries on with its run."""
        runtime, journal = self._runtime, self._runtime.journal
        self._scanned, found = journal.last()[0], {*self._unstopped, *journal.unstopped(self._scanned)}
        self._unstopped = {run for run in found if runtime.leases.held(run)}
        shut = [run for run in runtime.marks.get(_SHUT_DOWN, ()) if journal.status(run) is Status.CANCELLED]
        firings, cut_off = Firings(journal), {*found, *shut} - self._unstopped
        for firing in (each for each in firings.open() if each.run in cut_off):
            cut_off.discard(firings.update(replace(firing, outcome="running")).run or "")
        for name in cut_off:
            run = runtime.records.get(name)
            if (run.status is Status.INTERRUPTED or name in shut) and self._is_ours(run):
                yield run
        runtime.marks.set(_SHUT_DOWN, None)

    def _is_ours(self, run: Run) -> bool:
        runtime, contract = self._runtime, run.contract
        drives = [e.payload for e in runtime.journal.events(run.id) if isinstance(e.payload, ev.RunConfigured)]
        # A pool's workers, and a command whose work is code's, carry on with their own. A caller has hung up.
        theirs = contract.chore or contract.kind in ("upkeep", "mcp", "chat") or (drives and drives[-1].by_program)
        late = runtime.clock() - run.updated > STALE or runtime.journal.successor(run.id)
        return not (theirs or late or run.fruitless >= MOST_FRUITLESS or run.failure is Failure.REVOKED)

    def tidy(self, *, clock_is_steady: bool = True) -> None:
        """What cannot be taken back waits until the clock has been steady for a while."""
        runtime, now = self._runtime, self._runtime.clock()
        runtime.journal.check()
        runtime.ledger.follow_clock(now.timestamp())
        runtime.messages.follow_clock(now)
        if clock_is_steady:
            self._stop_expired(now)
            runtime.write_sheet()
            runtime.messages.prune(now)
        runtime.release_parked()
        runtime.clear_litter()
        self._report_copies(now)

    def _stop_expired(self, now: datetime) -> None:
        """A run of the owner's own keeps waiting after its question has expired, and asks again when it is resumed."""
        runtime = self._runtime
        for name in {each.run for each in runtime.records.approvals() if each.expires <= now}:
            if runtime.records.get(name).contract.kind not in (None, "upkeep") and not runtime.leases.held(name):
                with suppress(TakenError), runtime.leases.hold(name):
                    abandon(runtime.recorder(), [name], failed(Failure.CANCELLED, EXPIRED))

    def _report_copies(self, now: datetime) -> None:
        for path, text in conflicted_copies.in_workspace(self._runtime.layout):
            message = Message(text=text, about=path.name, verbatim=True)
            self._runtime.messages.post(OWNER, f"copy-{digest(os.fsencode(path))[:16]}", message, now)

    def look_again(self) -> None:
        """The clock has gone back, so a run that looked too old to carry on with may not be."""
        self._scanned = 0

    def announce(self) -> None:
        """Bring each waiting call to the owner's chats, once."""
        runtime, now, messages = self._runtime, self._runtime.clock(), self._runtime.messages
        chats = messages.chats()
        for approval in (each for each in runtime.records.approvals() if each.expires > now):
            for channel in (each for each in chats or [DESKTOP] if not messages.has(each, approval.id)):
                run = runtime.records.get(approval.run)
                if run.contract.kind or abs(now - run.updated) >= UNSEEN:
                    short = Message(text=f"Waiting for you: {approval.title or approval.tool}", about=approval.id)
                    messages.post(channel, approval.id, notifications.question(approval) if chats else short, now)
