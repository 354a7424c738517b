"""The service's regular checks: find runs that were cut off, and announce or expire the approvals that wait."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from remit.api import cards
from remit.core import events as ev
from remit.core.base import digest
from remit.core.events import Failure, Status
from remit.core.run import MAX_RESUMES_WITHOUT_PROGRESS, Run
from remit.engine.children.tree import abandon
from remit.engine.stop import failed
from remit.runtime.runner import Runner
from remit.service import notifications
from remit.store.fs import conflicted_copies
from remit.store.journal.firings import Firings
from remit.store.journal.leases import LeaseTakenError
from remit.store.journal.outbox import DESKTOP, OWNER, Message
from remit.triggers.proposed_actions import EXPIRED

STALE = timedelta(days=3)  # a request that was cut off so long ago is left to the owner
UNSEEN = timedelta(minutes=1)  # after which nobody seems to be at the terminal that asked
_SHUT_DOWN = "stopped by a shutdown"


class Recovery:
    def __init__(self, runtime: Runner) -> None:
        self._runtime = runtime
        self._scanned = 0  # the number of the last event that was looked at
        self._unstopped: set[str] = set()

    def note_shutdown(self, runs: list[str]) -> None:
        """Remember the runs that a shutdown stops, so that the next service resumes them."""
        self._runtime.marks.set(_SHUT_DOWN, [*self._runtime.marks.get(_SHUT_DOWN, ()), *runs] or None)

    def interrupted(self) -> Iterator[Run]:
        """Yield the runs to resume. A trigger's run is left to its firing, which is marked to run again."""
        runtime = self._runtime
        journal = runtime.journal
        last_event = journal.last()[0]
        unstopped = {*self._unstopped, *journal.unfinished_runs(self._scanned)}
        self._scanned = last_event
        self._unstopped = {run for run in unstopped if runtime.leases.held(run)}
        shut_down = [run for run in runtime.marks.get(_SHUT_DOWN, ()) if journal.status(run) is Status.CANCELLED]
        cut_off = {*unstopped, *shut_down} - self._unstopped
        firings = Firings(journal)
        for firing in firings.open():
            if firing.run in cut_off:
                cut_off.discard(firings.update(replace(firing, outcome="running")).run or "")
        for name in cut_off:
            run = runtime.records.get(name)
            if (run.status is Status.INTERRUPTED or name in shut_down) and self._should_resume(run):
                yield run
        runtime.marks.set(_SHUT_DOWN, None)

    def _should_resume(self, run: Run) -> bool:
        runtime = self._runtime
        payloads = (event.payload for event in runtime.journal.events(run.id))
        configs = [payload for payload in payloads if isinstance(payload, ev.RunConfigured)]
        needs_its_program = configs and configs[-1].by_program
        # Task workers and built-in jobs resume their own runs. An MCP or chat caller has hung up.
        if run.contract.chore or run.contract.kind in ("upkeep", "mcp", "chat") or needs_its_program:
            return False
        if runtime.clock() - run.updated > STALE or runtime.journal.successor(run.id):
            return False
        return run.resumes_without_progress < MAX_RESUMES_WITHOUT_PROGRESS and run.failure is not Failure.REVOKED

    def tidy(self, *, clock_is_steady: bool = True) -> None:
        """Clean up. Whatever cannot be taken back waits until the clock has been steady for a while."""
        runtime = self._runtime
        now = runtime.clock()
        runtime.journal.check()
        runtime.ledger.follow_clock(now.timestamp())
        runtime.messages.follow_clock(now)
        if clock_is_steady:
            self._stop_expired(now)
            runtime.write_sheet()
            runtime.messages.prune(now)
        runtime.close_stale_shells()
        runtime.remove_leftovers()
        self._report_conflicted_copies(now)

    def _stop_expired(self, now: datetime) -> None:
        """End runs whose approval has expired. The owner's own keep waiting, and ask again when resumed."""
        runtime = self._runtime
        for name in {approval.run for approval in runtime.records.approvals() if approval.expires <= now}:
            if runtime.records.get(name).contract.kind not in (None, "upkeep") and not runtime.leases.held(name):
                with suppress(LeaseTakenError), runtime.leases.hold(name):
                    abandon(runtime.recorder(), [name], failed(Failure.CANCELLED, EXPIRED))

    def _report_conflicted_copies(self, now: datetime) -> None:
        for path, text in conflicted_copies.in_workspace(self._runtime.layout):
            message = Message(text=text, about=path.name, verbatim=True, is_notice=True)
            self._runtime.messages.post(OWNER, f"copy-{digest(os.fsencode(path))[:16]}", message, now)

    def rescan(self) -> None:
        """Look at every run again. The clock has gone back, so one that looked too old to resume may not be."""
        self._scanned = 0

    def announce(self) -> None:
        """Send each waiting approval to the owner's chats once, or to the desktop if there are none."""
        runtime = self._runtime
        now = runtime.clock()
        chats = runtime.messages.chats()
        for approval in runtime.records.approvals():
            if approval.expires <= now:
                continue
            for channel in chats or [DESKTOP]:
                if runtime.messages.has(channel, approval.id):
                    continue
                run = runtime.records.get(approval.run)
                if run.contract.kind or abs(now - run.updated) >= UNSEEN:
                    message = notifications.approval_message(approval, is_news=bool(run.contract.kind))
                    if not chats:
                        short = f"Waiting for you: {approval.title or approval.tool}"
                        message = message.model_copy(update={"text": short, "verbatim": False, "buttons": {}})
                    runtime.messages.post(channel, approval.id, message, now)
        self._announce_patches(chats, now)

    def _announce_patches(self, chats: list[str], now: datetime) -> None:
        """Send the patches of triggers to the chats. A run that the owner started asks where they started it."""
        runtime = self._runtime
        for proposal in runtime.patches.pending() if chats else ():
            unsent = [chat for chat in chats if not runtime.messages.has(chat, proposal.id)]
            if not unsent or now - proposal.time > STALE:
                continue
            top = runtime.records.top_of(proposal.run)
            started = runtime.journal.started(top)
            if started and started.contract.trigger and runtime.journal.status(top) is not Status.RUNNING:
                message = notifications.card_message(cards.patch_card(runtime, proposal), is_news=True)
                for chat in unsent:
                    runtime.messages.post(chat, proposal.id, message, now)
