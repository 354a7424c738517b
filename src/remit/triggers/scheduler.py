"""Decide what is due, and have each trigger's firings carried out one after another."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial

from remit.core.base import digest
from remit.core.events import Status
from remit.core.threads import in_thread
from remit.engine.recorder import new_id
from remit.store.fs.files import describe, version
from remit.store.journal.clock_changes import SLACK
from remit.store.journal.firings import Firing
from remit.store.journal.leases import TakenError
from remit.triggers import conditions, file_watch, pausing
from remit.triggers import runner as firings
from remit.triggers.cursors import Cursor, cursor_of, explain_too_late, keep_cursor
from remit.triggers.definitions import Trigger, TriggerCache
from remit.triggers.host import Host

MOST_WAITING = 3  # runs of one timed trigger that wait for the owner
PAUSE_AFTER_FAILURE = timedelta(minutes=1)  # before a watch offers the same files again
REALLY_GONE = timedelta(minutes=10)  # an editor or git takes a file away for a moment
_NEVER, _EVER = datetime.max.replace(tzinfo=UTC), datetime(1970, 1, 2, tzinfo=UTC)


def coming(host: Host, trigger: Trigger, now: datetime) -> Iterator[datetime]:
    """Its next times. One moment stays among them until it has been dealt with."""
    if timing := trigger.timing:
        cursor = cursor_of(host, trigger, now)
        yield from timing.after(cursor.upto if timing.once else max(now, cursor.upto), cursor.anchor)


def lease_of(name: str) -> str:
    return f"trigger-{digest(name)[:12]}"


@contextmanager
def leased(host: Host, name: str) -> Iterator[None]:
    if host.leases.held(lease_of(name)):
        raise TakenError(f"The trigger {name} is running now.")
    with host.leases.hold(lease_of(name)):
        yield


@dataclass
class _Known:
    """What is worked out once for each version of a trigger."""

    trigger: Trigger
    since: datetime  # when this service first saw it
    next: datetime = _EVER  # nothing is due before this
    settling: file_watch.Settling = field(default_factory=file_watch.Settling)


class Scheduler:
    """Only the one service of a workspace has one."""

    def __init__(self, host: Host) -> None:
        self._host, self.shelf = host, TriggerCache(host.layout)
        self._known: dict[str, _Known] = {}
        self._working: dict[str, asyncio.Task[None]] = {}
        self._gone: dict[str, datetime] = {}  # since when the file of one with open firings has been missing
        self._closing = False
        self._last_tick = _EVER

    async def tick(self) -> None:
        host = self._host
        triggers, now = self.shelf.all(host.settings()), host.clock()
        if now < self._last_tick - SLACK:  # the clock was set back, so all that was planned by it is void
            self._known, self._gone = {}, {}
        self._last_tick = now
        self._known = {name: self._current(trigger, now) for name, trigger in triggers.items()}
        for known in (each for each in self._known.values() if not each.trigger.problem and now >= each.next):
            try:
                await self._consider(known, now)
            except (OSError, ValueError, OverflowError) as error:  # one must not stop the others
                known.next = now + PAUSE_AFTER_FAILURE
                self._complain(known.trigger, f"{known.trigger.path}: {describe(error)}")
        opened = host.firings.open()
        self._gone = {e.trigger: self._gone.get(e.trigger, now) for e in opened if e.trigger not in triggers}
        for firing in opened:
            if trigger := triggers.get(firing.trigger):
                self._attend(trigger, firing)
            elif now - self._gone[firing.trigger] >= REALLY_GONE and firing.trigger not in self._working:
                host.firings.update(replace(firing, outcome="stopped", detail="Its file was removed.", given={}))

    async def _consider(self, known: _Known, now: datetime) -> None:
        if known.trigger.timing:
            self._timed(known, now)
        elif known.trigger.heading.idle:
            self._idle(known, now)
        elif known.trigger.heading.watch and now.timestamp() >= known.settling.next_look:
            await self._watched(known, now)

    def _complain(self, trigger: Trigger, problem: str) -> None:
        """Once for each version of its file."""
        key = f"problem-{digest(f'{trigger.name} {version(trigger.path)}')[:16]}"
        if self._host.marks.get(mark := f"told:{trigger.name}") != key:
            self._host.tell(key, f"A trigger cannot run. {problem}", trigger.name)
            self._host.marks.set(mark, key)

    async def settled(self) -> None:
        """Wait until all that has been started has stopped."""
        while self._working:
            await asyncio.wait(list(self._working.values()))

    async def close(self) -> None:
        """What is cut off stays open, and the next service carries on with it."""
        self._closing = True
        for task in self._working.values():
            task.cancel()
        await self.settled()

    def _current(self, trigger: Trigger, now: datetime) -> _Known:
        if (known := self._known.get(trigger.name)) and known.trigger is trigger:
            return known
        host = self._host
        for key in trigger.commands:
            conditions.unconfirmed(host, trigger, key)  # now, before a run could touch its script
        if trigger.problem and not trigger.shipped:
            self._complain(trigger, trigger.problem)
        return _Known(trigger, now)

    def _busy(self, trigger: Trigger) -> bool:
        return any(
            each.outcome != "waiting" or self._host.journal.status(each.run or "") is not Status.WAITING
            for each in self._host.firings.open(trigger.name)
        )

    def _timed(self, known: _Known, now: datetime) -> None:
        """The rows and the cursor are one transaction, so no time is recorded twice or not at all."""
        host, trigger = self._host, known.trigger
        timing = trigger.timing
        assert timing
        paused = pausing.is_paused(host, trigger)
        with host.firings.transaction():
            cursor = cursor_of(host, trigger, now)
            due = None if paused and timing.once else timing.between(cursor.upto, now, cursor.anchor)
            if due:
                count, _, last = due
                cursor = replace(cursor, upto=now, leapt=count > 1 or (now - last).total_seconds() > firings.LATE)
                if not paused:
                    self._record(trigger, cursor, *due)
            if cursor.too_late and not paused:
                self._record_too_late(trigger, now)
            keep_cursor(host, trigger, cursor)
        if paused and timing.once:
            return
        known.next = next(timing.after(cursor.upto, cursor.anchor), _NEVER)
        if cursor.set_back:
            known.next = min(known.next, datetime.fromtimestamp(cursor.set_back.midpoint, UTC))

    def _record_too_late(self, trigger: Trigger, now: datetime) -> None:
        host, slot = self._host, f"too late for {trigger.heading.at}"
        detail = "Its time had passed when it was saved."
        if row := host.firings.add(trigger.name, slot, now, "missed", detail=detail):
            about = " ".join((trigger.body or trigger.heading.script or "").split())[:200]
            text = f"The trigger {trigger.name} did not run: {about}\n{explain_too_late(trigger)}"
            host.tell(f"too-late-{row.id}", text, trigger.name)

    def _record(self, trigger: Trigger, cursor: Cursor, count: int, first: datetime, last: datetime) -> None:
        now = cursor.upto
        add, local = partial(self._host.firings.add, trigger.name), self._host.settings().local
        skipped = trigger.heading.missed == "skip" and (now - last).total_seconds() > firings.LATE
        if missed := count - (not skipped):
            add(cursor.slot(first), now, "missed", count=missed, detail=f"from {local(first):%Y-%m-%d %H:%M}")
        if skipped:
            return
        if self._busy(trigger) or len(self._host.firings.open(trigger.name)) >= MOST_WAITING:
            if row := add(cursor.slot(last), now, "overlap"):
                self._host.firings.fold(row)
        else:
            add(cursor.slot(last), now, given={"due": last.isoformat()})

    def _idle(self, known: _Known, now: datetime) -> None:
        """Once after each spell of the owner's work."""
        host, trigger = self._host, known.trigger
        quiet = trigger.heading.idle
        assert quiet
        known.next = now + min(quiet, timedelta(minutes=1))
        if not (latest := host.journal.latest_request()) or host.leases.held(latest[0]):
            return
        last_active = known.since if latest[1] > now + SLACK else latest[1]
        if now < last_active + quiet:
            known.next = last_active + quiet
        elif host.marks.get(mark := f"idle:{trigger.name}") != latest[0] and not self._busy(trigger):
            with host.firings.transaction():
                host.marks.set(mark, latest[0])
                if not pausing.is_paused(host, trigger):
                    host.firings.add(trigger.name, f"after {latest[0]}", now)

    async def _watched(self, known: _Known, now: datetime) -> None:
        host, trigger, settling, time = self._host, known.trigger, known.settling, now.timestamp()
        seen = conditions.seen_by(host, trigger)["watched"]
        if (
            pausing.is_paused(host, trigger)
            or self._busy(trigger)
            or not await in_thread(lambda: settling.look(seen, time))
        ):
            return None
        if (handled := seen.known()) is None:  # what is there when it begins is not news
            return seen.take(await in_thread(lambda: file_watch.differences({}, settling.stamps or {})))
        delta = await in_thread(lambda: file_watch.differences(handled, settling.stamps or {}))
        own = conditions.own_writes(host, trigger) if delta else {}
        fresh = [path for path in await in_thread(lambda: file_watch.news(handled, delta, own)) if delta[path]]
        if not trigger.absent:  # as a volume is while it is not mounted
            seen.take({path: entry for path, entry in delta.items() if path not in fresh})
        ready = await in_thread(lambda: settling.ready(fresh, time, trigger.heading.settle.total_seconds()))
        for last in host.firings.of(trigger.name, 1) if ready else ():
            rest = {"failed": PAUSE_AFTER_FAILURE, "capped": firings.PAUSE_WHILE_CAPPED}.get(last.outcome, timedelta())
            if last.time - SLACK <= now < last.time + rest:
                known.next = min(last.time + rest, now + timedelta(seconds=10))
                return None
        if ready := ready[: conditions.MOST_NAMED]:
            pieces = [conditions.files_piece(host, trigger, "changed files", ready)]
            host.firings.add(
                trigger.name, new_id(), now, given={"watched": {p: delta[p] for p in ready}, "pieces": pieces}
            )
        return None

    def _attend(self, trigger: Trigger, firing: Firing) -> None:
        host, name = self._host, firing.trigger
        if name in self._working or self._closing or trigger.problem:
            return
        if firing.outcome == "waiting":
            ended = host.journal.status(firing.run or "") not in (Status.WAITING, Status.RUNNING)
            if ended and not host.leases.held(firing.run or "") and (run := host.find(firing.run or "")):
                firings.settle(host, trigger, firing, run)
        elif self._may_go(trigger, firing) and not host.leases.held(lease_of(name)):
            self._working[name] = task = asyncio.create_task(self._work_through(trigger))
            task.add_done_callback(lambda _: self._working.pop(name))

    def _may_go(self, trigger: Trigger, firing: Firing) -> bool:
        if firing.outcome != "queued":
            return firing.outcome == "running"
        wait = firing.given.get("not_before", 0) - self._host.clock().timestamp()
        is_waiting = 0 < wait <= firings.PAUSE_WHILE_CAPPED.total_seconds()  # a longer one was set by a wrong clock
        return not is_waiting and not pausing.is_paused(self._host, trigger)

    async def _work_through(self, trigger: Trigger) -> None:
        host = self._host
        with suppress(TakenError), leased(host, trigger.name):
            for firing in host.firings.open(trigger.name):
                known = self._known.get(trigger.name)
                if not (known and known.trigger is trigger and self._may_go(trigger, firing)):
                    continue
                try:
                    if (await firings.carry_out(host, trigger, firing)).outcome in ("running", "queued"):
                        return
                except asyncio.CancelledError:
                    if not self._closing:  # the owner has stopped this run
                        firings.close(host, trigger, host.firings.get(firing.id), "stopped", "It was stopped.")
                    raise
