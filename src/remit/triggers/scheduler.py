"""Decide which triggers are due, and run each trigger's firings one after another."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from remit.core.base import digest
from remit.core.events import Status
from remit.core.threads import in_thread
from remit.engine.recorder import new_id
from remit.store.fs.files import describe_error, version
from remit.store.journal.clock_changes import SLACK
from remit.store.journal.firings import Firing
from remit.store.journal.leases import LeaseTakenError
from remit.triggers import conditions, file_watch, own_files, pausing, reminder_wording, runner
from remit.triggers.cursors import Cursor, explain_too_late, load_cursor, save_cursor
from remit.triggers.definitions import Trigger, TriggerCache
from remit.triggers.host import HasMarks, TriggerHost
from remit.triggers.schedule import DueTimes

MAX_WAITING = 3  # runs of one timed trigger that wait for the owner
PAUSE_AFTER_FAILURE = timedelta(minutes=1)  # before a watch offers the same files again
REMOVAL_GRACE = timedelta(minutes=10)  # an editor or git may take a file away for a moment
_PAUSE_AFTER_OUTCOME = {"failed": PAUSE_AFTER_FAILURE, "capped": runner.PAUSE_WHILE_CAPPED}
_IDLE_RECHECK = timedelta(minutes=1)
_WORDING_RECHECK = timedelta(minutes=1)
_PAUSED_WATCH_RECHECK = timedelta(seconds=10)
_NEVER = datetime.max.replace(tzinfo=UTC)
_LONG_AGO = datetime(1970, 1, 2, tzinfo=UTC)


def upcoming_times(host: HasMarks, trigger: Trigger, now: datetime) -> Iterator[datetime]:
    """Yield a trigger's next times. A one-off time stays among them until it has been dealt with."""
    timing = trigger.timing
    if timing:
        cursor = load_cursor(host, trigger, now)
        yield from timing.after(cursor.upto if timing.once else max(now, cursor.upto), cursor.anchor)


def _lease_name(trigger_name: str) -> str:
    return f"trigger-{digest(trigger_name)[:12]}"


@contextmanager
def hold_lease(host: TriggerHost, name: str) -> Iterator[None]:
    """Hold a trigger's lease, or raise TakenError if it is running."""
    if host.leases.held(_lease_name(name)):
        raise LeaseTakenError(f"The trigger {name} is running now.")
    with host.leases.hold(_lease_name(name)):
        yield


@dataclass
class _TriggerState:
    """What the scheduler keeps in memory for one version of a trigger."""

    trigger: Trigger
    first_seen: datetime  # by this service
    next_check: datetime = _LONG_AGO  # nothing is due before this
    debouncer: file_watch.Debouncer = field(default_factory=file_watch.Debouncer)


class Scheduler:
    """Queues firings when they are due, and runs them.

    A workspace's one service has a scheduler. While there is none, an open chat has one for `only_reminders`.
    """

    def __init__(self, host: TriggerHost, *, only_reminders: bool = False) -> None:
        self._host = host
        self._only_reminders = only_reminders
        self.shelf = TriggerCache(host.layout)
        self._states: dict[str, _TriggerState] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._missing_since: dict[str, datetime] = {}  # for triggers that have open firings but no file
        self._closing = False
        self._last_tick = _LONG_AGO
        self._wording_checked = _LONG_AGO
        self._translating: asyncio.Task[None] | None = None

    async def tick(self) -> None:
        """Reload the triggers, queue what is due, and start or settle the open firings."""
        triggers = self.shelf.all(self._host.settings())
        if self._only_reminders:
            triggers = {name: trigger for name, trigger in triggers.items() if trigger.is_plain_reminder}
        now = self._host.clock()
        if now < self._last_tick - SLACK:  # the clock was set back, so all that was planned by it is void
            self._states = {}
            self._missing_since = {}
        self._last_tick = now
        self._states = {name: self._state_for(trigger, now) for name, trigger in triggers.items()}
        for state in self._states.values():
            if state.trigger.problem or now < state.next_check:
                continue
            try:
                await self._queue_if_due(state, now)
            except (OSError, ValueError, OverflowError) as error:  # one trigger must not stop the others
                state.next_check = now + PAUSE_AFTER_FAILURE
                self._report_problem(state.trigger, f"{state.trigger.path}: {describe_error(error)}")
        self._advance_open_firings(triggers, now)
        if any(trigger.heading.remind for trigger in triggers.values()):
            self._start_translating(now)

    def _start_translating(self, now: datetime) -> None:
        """Keep the reminders' phrases in the owner's language, in a task that no firing waits for."""
        is_busy = self._translating and not self._translating.done()
        if not (is_busy or self._closing) and abs(now - self._wording_checked) >= _WORDING_RECHECK:
            self._wording_checked = now
            self._translating = asyncio.create_task(reminder_wording.translate_ahead(self._host))

    async def settled(self) -> None:
        """Wait until every firing that has been started has stopped."""
        while self._tasks:
            await asyncio.wait(list(self._tasks.values()))

    async def close(self) -> None:
        """Cancel the running firings. They stay open, and the next service resumes them."""
        self._closing = True
        for task in self._tasks.values():
            task.cancel()
        if self._translating:
            self._translating.cancel()
            await asyncio.wait([self._translating])
        await self.settled()

    def _state_for(self, trigger: Trigger, now: datetime) -> _TriggerState:
        state = self._states.get(trigger.name)
        if state and state.trigger is trigger:
            return state
        for key in trigger.heading.commands:
            conditions.check_script_trust(self._host, trigger, key)  # pins the script now, before a run could touch it
        if trigger.problem and not trigger.shipped:
            self._report_problem(trigger, trigger.problem)
        return _TriggerState(trigger, now)

    def _report_problem(self, trigger: Trigger, problem: str) -> None:
        """Tell the owner, once for each version of the trigger's file."""
        message_key = f"problem-{digest(f'{trigger.name} {version(trigger.path)}')[:16]}"
        mark = f"told:{trigger.name}"
        if self._host.marks.get(mark) != message_key:
            self._host.tell(message_key, f"A trigger cannot run. {problem}", trigger.name)
            self._host.marks.set(mark, message_key)

    def _is_busy(self, trigger: Trigger) -> bool:
        """Return whether the trigger has an open firing that is not just waiting for the owner."""
        return any(
            firing.outcome != "waiting" or self._host.journal.status(firing.run or "") is not Status.WAITING
            for firing in self._host.firings.open(trigger.name)
        )

    async def _queue_if_due(self, state: _TriggerState, now: datetime) -> None:
        if state.trigger.timing:
            self._check_timed(state, now)
        elif state.trigger.heading.idle:
            self._check_idle(state, now)
        elif state.trigger.heading.watch and now.timestamp() >= state.debouncer.next_scan:
            await self._check_watched(state, now)

    def _check_timed(self, state: _TriggerState, now: datetime) -> None:
        """Record the times that have come. Firings and cursor share a transaction, so each time is recorded once."""
        host = self._host
        trigger = state.trigger
        timing = trigger.timing
        assert timing
        paused = pausing.is_paused(host, trigger)
        waits_for_resume = paused and timing.once
        with host.firings.transaction():
            cursor = load_cursor(host, trigger, now)
            due = None if waits_for_resume else timing.between(cursor.upto, now, cursor.anchor)
            if due:
                cursor = replace(cursor, upto=now, leapt=due.total > 1 or _is_late(due.last, now))
                if not paused:
                    self._record_due_times(trigger, cursor, due, now)
            if cursor.too_late and not paused:
                self._record_too_late(trigger, now)
            save_cursor(host, trigger, cursor)
        if waits_for_resume:
            return
        state.next_check = next(timing.after(cursor.upto, cursor.anchor), _NEVER)
        if state.next_check == _NEVER:
            self._remove_if_finished(trigger)
        if cursor.set_back:
            state.next_check = min(state.next_check, datetime.fromtimestamp(cursor.set_back.midpoint, UTC))

    def _record_due_times(self, trigger: Trigger, cursor: Cursor, due: DueTimes, now: datetime) -> None:
        """Queue the last of the due times, and record the others as missed."""
        firings = self._host.firings
        skips_last = trigger.heading.missed == "skip" and _is_late(due.last, now)
        missed = due.total if skips_last else due.total - 1
        if missed:
            detail = f"from {self._host.settings().local(due.first):%Y-%m-%d %H:%M}"
            firings.add(trigger.name, cursor.slot(due.first), now, "missed", count=missed, detail=detail)
        if skips_last:
            return
        if self._is_busy(trigger) or len(firings.open(trigger.name)) >= MAX_WAITING:
            overlap = firings.add(trigger.name, cursor.slot(due.last), now, "overlap")
            if overlap:
                firings.fold(overlap)
        else:
            firings.add(trigger.name, cursor.slot(due.last), now, given={"due": due.last.isoformat()})

    def _record_too_late(self, trigger: Trigger, now: datetime) -> None:
        slot = f"too late for {trigger.heading.at}"
        firing = self._host.firings.add(
            trigger.name, slot, now, "missed", detail="Its time had passed when it was saved."
        )
        if firing:
            request = " ".join((trigger.body or trigger.heading.script or "").split())[:200]
            text = f"The trigger {trigger.name} did not run: {request}\n{explain_too_late(trigger)}"
            self._host.tell(f"too-late-{firing.id}", text, trigger.name)

    def _check_idle(self, state: _TriggerState, now: datetime) -> None:
        """Queue a firing once after each spell of the owner's work."""
        host = self._host
        trigger = state.trigger
        idle_time = trigger.heading.idle
        assert idle_time
        state.next_check = now + min(idle_time, _IDLE_RECHECK)
        latest = host.journal.latest_request()
        if not latest:
            return
        run_id, last_active = latest
        if host.leases.held(run_id):
            return
        if last_active > now + SLACK:  # recorded by a clock that was ahead
            last_active = state.first_seen
        mark = f"idle:{trigger.name}"
        if now < last_active + idle_time:
            state.next_check = last_active + idle_time
        elif host.marks.get(mark) != run_id and not self._is_busy(trigger):
            with host.firings.transaction():
                host.marks.set(mark, run_id)
                if not pausing.is_paused(host, trigger):
                    host.firings.add(trigger.name, f"after {run_id}", now)

    async def _check_watched(self, state: _TriggerState, now: datetime) -> None:
        """Queue a firing for the watched files that have changed and are complete."""
        host = self._host
        trigger = state.trigger
        if pausing.is_paused(host, trigger) or self._is_busy(trigger):
            return
        changes = await self._find_ready_changes(state, now)
        if not changes:
            return
        pause_end = self._end_of_pause(trigger, now)
        if pause_end:
            state.next_check = min(pause_end, now + _PAUSED_WATCH_RECHECK)
            return
        inputs = [conditions.build_file_list(host, trigger, "changed files", list(changes))]
        host.firings.add(trigger.name, new_id(), now, given={"watched": changes, "pieces": inputs})

    async def _find_ready_changes(self, state: _TriggerState, now: datetime) -> file_watch.WatchChanges:
        """Return the changes to fire on. Changes that call for no firing are marked as handled."""
        trigger = state.trigger
        debouncer = state.debouncer
        handled = conditions.handled_files(self._host, trigger)["watched"]
        if not await in_thread(lambda: debouncer.rescan(handled, now.timestamp())):
            return {}
        known = handled.load()
        changes = await in_thread(lambda: file_watch.compare(known or {}, debouncer.stamps or {}))
        if known is None:  # the files that are there when a watch begins have not changed
            handled.update(changes)
            return {}
        own_writes = conditions.find_own_writes(self._host, trigger) if changes else {}
        changed = await in_thread(lambda: file_watch.select_real_changes(known, changes, own_writes))
        written = [path for path in changed if changes[path]]  # a deletion does not fire
        if not trigger.missing_folders:  # the files of a volume that is not mounted have not been deleted
            handled.update({path: entry for path, entry in changes.items() if path not in written})
        settle_seconds = trigger.heading.settle.total_seconds()
        ready = await in_thread(lambda: debouncer.select_ready(written, now.timestamp(), settle_seconds))
        return {path: changes[path] for path in ready[: conditions.MAX_LISTED_FILES]}

    def _end_of_pause(self, trigger: Trigger, now: datetime) -> datetime | None:
        """Return until when a watch rests after a failed or capped firing, or None if it need not."""
        firings = self._host.firings.of(trigger.name, 1)
        if not firings:
            return None
        last = firings[0]
        end = last.time + _PAUSE_AFTER_OUTCOME.get(last.outcome, timedelta())
        return end if last.time - SLACK <= now < end else None

    def _advance_open_firings(self, triggers: Mapping[str, Trigger], now: datetime) -> None:
        firings = self._host.firings.open()
        missing = {firing.trigger for firing in firings} - triggers.keys()
        self._missing_since = {name: self._missing_since.get(name, now) for name in missing}
        for firing in firings:
            name = firing.trigger
            if name in triggers:
                self._advance(triggers[name], firing)
            elif self._only_reminders:
                continue
            elif now - self._missing_since[name] >= REMOVAL_GRACE and name not in self._tasks:
                self._host.firings.update(replace(firing, outcome="stopped", detail="Its file was removed.", given={}))

    def _advance(self, trigger: Trigger, firing: Firing) -> None:
        name = firing.trigger
        if name in self._tasks or self._closing or trigger.problem:
            return
        if firing.outcome == "waiting":
            self._settle_if_ended(trigger, firing)
        elif self._may_run(trigger, firing) and not self._host.leases.held(_lease_name(name)):
            self._tasks[name] = asyncio.create_task(self._run_firings(trigger))
            self._tasks[name].add_done_callback(lambda _: self._tasks.pop(name))

    def _settle_if_ended(self, trigger: Trigger, firing: Firing) -> None:
        host = self._host
        run_id = firing.run or ""
        if host.journal.status(run_id) in (Status.WAITING, Status.RUNNING) or host.leases.held(run_id):
            return
        run = host.find(run_id)
        if run:
            runner.settle(host, trigger, firing, run)
            self._remove_if_finished(trigger)

    def _may_run(self, trigger: Trigger, firing: Firing) -> bool:
        if firing.outcome != "queued":
            return firing.outcome == "running"
        if runner.ASKED_IN in firing.given:
            return True
        delay = firing.given.get("not_before", 0) - self._host.clock().timestamp()
        is_delayed = 0 < delay <= runner.PAUSE_WHILE_CAPPED.total_seconds()  # a longer delay was set by a wrong clock
        return not is_delayed and not pausing.is_paused(self._host, trigger)

    async def _run_firings(self, trigger: Trigger) -> None:
        """Run a trigger's open firings in order, until one of them stays open."""
        host = self._host
        with suppress(LeaseTakenError), hold_lease(host, trigger.name):
            for firing in host.firings.open(trigger.name):
                state = self._states.get(trigger.name)
                is_current_version = state is not None and state.trigger is trigger
                if not is_current_version or not self._may_run(trigger, firing):
                    continue
                try:
                    result = await runner.run_firing(host, trigger, firing)
                except asyncio.CancelledError:
                    if not self._closing:  # the owner has stopped this run
                        runner.close(host, trigger, host.firings.get(firing.id), "stopped", "It was stopped.")
                    raise
                if result.outcome in ("running", "queued"):
                    return
                self._remove_if_finished(trigger)

    def _remove_if_finished(self, trigger: Trigger) -> None:
        """Tidy away a trigger that has no more times, unless its last firing went wrong."""
        host = self._host
        if not trigger.timing or host.firings.open(trigger.name):
            return
        if [firing.outcome for firing in host.firings.of(trigger.name, 1)] != ["done"]:
            return
        cursor = load_cursor(host, trigger, host.clock())
        if next(trigger.timing.after(cursor.upto, cursor.anchor), None) is None:
            with suppress(OSError):  # it then stays, and does no harm
                own_files.remove_finished(host.layout, host.marks, trigger)


def _is_late(due: datetime, now: datetime) -> bool:
    return (now - due).total_seconds() > runner.LATE_SECONDS
